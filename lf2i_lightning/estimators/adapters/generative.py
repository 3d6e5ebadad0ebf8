"""A trained posterior as a deterministic estimator."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lf2i_lightning.core.designs import sobol
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.adapters.base import Adapter
from lf2i_lightning.estimators.base import frozen
from lf2i_lightning.estimators.batches import split_moments
from lf2i_lightning.estimators.neural import paired_rows, require_positive
from lf2i_lightning.estimators.user_models import call_on_grid, raw_summary
from lf2i_lightning.networks import circles
from lf2i_lightning.networks.ode import VectorField
from lf2i_lightning.networks.quadrature import Quadrature

_ROWS = 8192


class GenerativeAdapter(Adapter, ABC):
    """Moments come from `draws` fixed points of noise, the same for every x, so they never vary.

    The density is the model's own, with nuisances integrated out. `network` holds the weights,
    `size` counts the parameters, and `passes` the runs of the network for one draw.
    """

    def __init__(
        self, model: Any, space: Space, network: nn.Module, size: int, draws: int, passes: int
    ) -> None:
        super().__init__(model, space)
        if space.categories:
            raise InputError(f"{type(self).__name__} takes continuous parameters only.")
        require_positive(draws=draws)
        self.network, self.size, self._order = network, size, self.interest_first(size)
        names = self.modelled(size)
        box = space.box(names)
        self._lower, self._upper = torch.tensor(np.stack([box.lower, box.upper])[:, self._order])
        self._periodic = torch.tensor([names[i] in space.periodic for i in self._order])
        self._free = Quadrature(box, [n for n in names if n in space.nuisances], space.interest)
        self._noise = _even_noise(max(draws, 4 * size), size)
        self.sample_cost = passes * (3 + sum(p.numel() for p in network.parameters()) / 10_000)
        self.summary_cost = len(self._noise) * self.sample_cost
        self.score_cost = self.sample_cost * (1 + size * (passes > 1))
        if self._free.size:
            self.score_cost = self._free.cost(self.score_cost, self.score_cost, integral=True)

    @abstractmethod
    def push(self, noise: Tensor, x: Tensor) -> Tensor:
        """Standard normal `(N, count, size)` to θ, for x `(N, ...)`."""

    @abstractmethod
    def density(self, theta: Tensor, x: Tensor) -> Tensor:
        """The model's log density `(N,)` of θ `(N, size)`."""

    def moments(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """Posterior mean `(N, p)` and covariance `(N, p, p)`, parameters of interest first."""

        def of_chunk(x: Tensor) -> Tensor:
            theta = self._draw(self._noise.expand(len(x), -1, -1), x)
            theta = self._in_one_turn(theta)
            # Truncate softly, so that moments are continuous in x and exist whatever leaks out.
            inside = torch.minimum(theta - self._lower, self._upper - theta)
            weights = (20 * inside / (theta.std(1, keepdim=True) + 1e-300)).sigmoid()
            weights = weights.where(~self._periodic, 1).prod(2, keepdim=True) + 0.02
            weights, theta = (
                weights / weights.sum(1, True),
                theta.where(self._periodic, theta.clamp(self._lower, self._upper)),
            )
            mean = (weights * theta).sum(1, keepdim=True)
            floor = torch.diag((1e-6 * (self._upper - self._lower)).square())
            return torch.cat([mean, (theta - mean).mT @ (weights * (theta - mean)) + floor], 1)

        return split_moments(self.evaluate(of_chunk, x, _ROWS // len(self._noise)))

    def sample(self, x: Any, count: int, seed: int = 0) -> np.ndarray:
        """`(N, count, p)`, interest first. They are the model's own, inside the bounds or not."""
        require_positive(count=count)
        generator = torch.Generator().manual_seed(seed)

        def of_chunk(x: Tensor) -> Tensor:
            return self._draw(torch.randn(len(x), count, self.size, generator=generator), x)

        return self.evaluate(of_chunk, x, _ROWS // count).numpy()

    def log_prob(self, theta: Any, x: Any) -> np.ndarray:
        """log p(θ | x), `(N,)`, for the parameters of interest."""
        tested = torch.tensor(self.space.of_interest.as_theta(theta))
        tested, summary = paired_rows(tested, self.evaluate(raw_summary, x))

        def log_joint(summary: Tensor, theta: Tensor) -> Tensor:
            joint = call_on_grid(self, "_joint", summary, theta, None)
            return joint + self._free.log_volume(theta)

        return self._free.log_mean(log_joint, summary, tested)[:, 0].numpy()

    def _in_one_turn(self, theta: Tensor) -> Tensor:
        """Draws `(N, count, p)`, each periodic one within half a period of their circular mean."""
        period, places = self._upper - self._lower, self._periodic.nonzero()[:, 0].tolist()
        if not places:
            return theta
        unit = (theta - self._lower) / period
        cos, sin = circles.on_circle(unit).mean(1, keepdim=True).chunk(2, -1)
        centre = sin.atan2(cos) / math.tau % 1
        return self._lower + period * circles.nearest_turn(unit, places, centre)

    def _joint(self, theta: Tensor, x: Tensor) -> Tensor:
        parts = zip(self._cast(theta).split(_ROWS), self._cast(x).split(_ROWS), strict=True)
        with frozen(self.network):
            return torch.cat([self.density(*part) for part in parts])

    def _draw(self, noise: Tensor, x: Tensor) -> Tensor:
        if not len(x):
            return noise.double()
        with frozen(self.network):
            return self.push(self._cast(noise), self._cast(x)).cpu().double()[..., self._order]

    def _cast(self, value: Tensor) -> Tensor:
        return value.to(next(self.network.parameters()))


def seeded_rows(sample: Callable[[Tensor], Tensor], noise: Tensor, x: Tensor) -> Tensor:
    """`push` for a model that draws its own noise: `sample` each row, seeded by that row's."""
    draws = []
    for row, seed in zip(x, (noise[:, 0, 0].abs() * 1e6).long().tolist(), strict=True):
        with seeded(seed):
            draws.append(sample(row[None]).reshape(noise.shape[1:]))
    return torch.stack(draws)


def with_divergence(velocity: Callable[[Tensor, Tensor], Tensor]) -> VectorField:
    """`velocity(time, point)` as a field, its exact divergence by automatic differentiation."""

    def field(time: float, point: Tensor, wanted: bool) -> tuple[Tensor, Tensor | None]:
        if not wanted:
            return velocity(point.new_tensor(time), point), None
        with torch.inference_mode(False), torch.enable_grad():
            point = point.clone().requires_grad_()
            moved = velocity(point.new_tensor(time), point)
            terms = [
                torch.autograd.grad(moved[..., axis].sum(), point, retain_graph=True)[0][..., axis]
                for axis in range(point.shape[-1])
            ]
        return moved.detach(), torch.stack(terms).sum(0)

    return field


def even_times(start: float, end: float, steps: int) -> Sequence[float]:
    return np.linspace(float(start), float(end), steps + 1).tolist()


def _even_noise(count: int, size: int) -> Tensor:
    """Mirrored normal points whose covariance is the identity: exact for any Gaussian."""
    half = torch.special.ndtri(torch.from_numpy(sobol(-(-count // 2), size, 0)))
    noise = torch.cat([half, -half])
    return noise @ torch.linalg.cholesky(noise.T @ noise / len(noise)).inverse().T
