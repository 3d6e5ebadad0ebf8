"""What the posterior density estimators share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lf2i_lightning.core.pairs import Pairs, as_observations, take
from lf2i_lightning.estimators.base import frozen
from lf2i_lightning.estimators.batches import subsample
from lf2i_lightning.estimators.neural import (
    SPEED,
    MomentEstimator,
    cost_of,
    paired_rows,
    require_positive,
)
from lf2i_lightning.networks import gaussian
from lf2i_lightning.networks.backbone import adjust, unexplained, zero_outputs
from lf2i_lightning.networks.encoders import Batch
from lf2i_lightning.networks.factors import CategoricalFactor, Factor, joined
from lf2i_lightning.networks.fitting import descend, perceptron
from lf2i_lightning.networks.soft_clip import SoftClip
from lf2i_lightning.networks.tiling import tiled

_TILE = 4096
# The moments are distilled from this many observations, draws for each, and steps.
_ROWS, _DRAWS, _STEPS = 8_000, 16, 400


class PosteriorDensity(MomentEstimator):
    """p(θ | x) on the space, as a Gaussian reshaped by a chain of factors.

    A soft clip maps the continuous parameters to unbounded z, and the backbone's Gaussian whitens
    z into r. The factors model, in turn, the categories of interest, the r of interest, and then
    the nuisances' likewise, so leaving the last ones out marginalises the nuisances exactly.
    """

    def assemble(
        self,
        embedding: nn.Module | None,
        width: int,
        depth: int,
        factor: Callable[..., Factor],
        spare: int = 0,
    ) -> None:
        """Build the networks; `factor(size, context)` makes one for continuous coordinates.

        The context ends in `spare` further columns.
        """
        context = inputs = max(width // 2, 2) + 2 * len(self.axes.periodic) + spare
        self.build(embedding, len(self.continuous), context, width, depth)
        self.clip = SoftClip(len(self.continuous))
        self.places: list[list[int]] = []
        factors: list[Factor] = []
        tested, size = len(self.space.interest), len(self.order)
        for part in (range(tested), range(tested, size)):
            for place in (place for place in self.labels if place in part):
                factors.append(
                    CategoricalFactor(self.counts[self.labels.index(place)], inputs, width)
                )
                self.places.append([place])
                inputs += factors[-1].width
            if places := [place for place in self.continuous if place in part]:
                factors.append(factor(len(places), inputs))
                self.places.append(places)
                inputs += len(places)
        #: How many of the factors are those of the parameters of interest.
        self.marginal = sum(places[0] < tested for places in self.places)
        self.factors: Any = nn.ModuleList(factors)
        #: If there is one, it gives log max p(nuisances | θ, x), up to a term in x.
        self.nuisance_peak: nn.Module | None = None
        self.distilled = perceptron(context, width, width, gaussian.packed_width(size))
        zero_outputs(self.distilled[-1])
        self.distilled.requires_grad_(False)

    @property
    def score_cost(self) -> float:
        """Rough microseconds for one density, once x is summarised."""
        peak = 0 if self.nuisance_peak is None else 0.1 + cost_of(self.nuisance_peak)
        return 0.1 + peak + sum(factor.work for factor in self.factors[: self.marginal]) / SPEED

    @property
    def sample_cost(self) -> float:
        return 0.1 + sum(factor.work for factor in self.factors) / SPEED

    @property
    def _is_simple(self) -> bool:
        """Whether the problem is small, and each factor has one coordinate."""
        return self._is_small and self.n is None and all(len(each) == 1 for each in self.places)

    def fit_scales(self, unit: Tensor, x: Any) -> None:
        unit = unit[:, self.continuous]
        self.backbone.fit_baseline(x, unit)
        encoder = self.backbone.encoder
        regressors = encoder(x)[1] if encoder.regressors else unit[:, :0]
        self.clip.fit(unit, self.backbone.spread, lambda rows, y: unexplained(regressors[rows], y))
        self.backbone.fit_baseline(x, self.clip.inverse(unit)[0])

    def loss(self, theta: Tensor, x: Batch) -> Tensor:
        packed, context, unit, misdirection = self.supervised(theta, x, self.continuous)
        # Labels go nearer the faces than densities are read, so the pile-up there isn't seen.
        z = self.clip.inverse(unit[:, self.continuous], nearer=0.02)[0].float()
        residuals = gaussian.whiten(packed, z)
        loss = residuals.square().sum(1) / 2 + gaussian.unpack(packed)[1].sum(1)
        # The Gaussian keeps to z's own moments: the factors don't pull on it.
        values = self._values(unit, residuals.detach())
        for factor, places in zip(self.factors, self.places, strict=True):
            loss = loss + factor.loss(values[:, places], context)
            context = joined(context, factor.encode(values[:, places]))
        return self.mean_loss(loss, z) + misdirection

    def mean_loss(self, losses: Tensor, z: Tensor) -> Tensor:
        """Of a batch, from each row's −log density and its z."""
        return losses.mean()

    def finish(self, training: Pairs, validation: Pairs) -> None:
        """Distil the moments from the density's own draws, so that they cost one small network."""
        rows = subsample(len(training), _ROWS)
        summary = self.summarize(take(as_observations(training.x), rows)).to(self.device)
        draws = _DRAWS * min(8, _ROWS // len(rows))
        noise = _stratified(len(rows), draws, len(self.order)).to(self.device)
        with frozen(self):
            unit = tiled(self._draw, summary[:, None], noise, _TILE).float()
            (rough, spread), context = self._rough(summary), self._split(summary)[1]

        def loss(batch: Tensor) -> Tensor:
            packed = adjust(rough[batch], spread[batch], self.distilled(context[batch]))
            return self.moment_loss(packed[:, None], unit[batch])

        self.distilled.requires_grad_(True)
        steps = _STEPS * (1 + len(self.order) // 3)
        descend(self.distilled.parameters(), loss, len(rows), steps, rate=5e-3, batch=256)
        self.distilled.requires_grad_(False).zero_grad()

    def summarize(self, x: Any) -> Tensor:
        """All that the density reads of x, `(N, k)`."""
        return self.evaluate(self._summary, x)

    def log_density(self, summary: Tensor, theta: Tensor) -> Tensor:
        """log p(θ of interest | x) from `(A, B, k)` and `(A, B, p)`, which broadcast."""
        with frozen(self):
            return tiled(partial(self._log_density, True), summary.float(), theta, _TILE)

    def log_likelihood(self, summary: Tensor, theta: Tensor) -> Tensor:
        """The same as a density on the unit cube, where the default prior is flat, and with the
        nuisances at their peak if that is learned. It may lack a term in x."""
        with frozen(self):
            return tiled(partial(self._log_density, False), summary.float(), theta, _TILE)

    def log_prob(self, theta: Any, x: Any) -> np.ndarray:
        """log p(θ | x), `(N,)`, for the parameters of interest; −inf outside the bounds."""
        tested = self.space.of_interest
        theta = tested.as_theta(theta)
        rows, summary = paired_rows(torch.tensor(theta), self.summarize(x))
        bounds = tested.box(tested.names)
        return np.where(bounds.holds(theta), self.log_density(summary, rows)[:, 0].numpy(), -np.inf)

    def sample(self, x: Any, count: int, seed: int = 0) -> np.ndarray:
        """`(N, count, all parameters)`, those of interest first, every row with its own noise."""
        theta = self.sample_in_box(x, count, seed)
        ordered = self.space.select([self.space.names[column] for column in self.order])
        return ordered.nearest(theta.reshape(-1, len(self.order))).reshape(theta.shape)

    def sample_in_box(self, x: Any, count: int, seed: int = 0) -> np.ndarray:
        """The density's own draws, which may spill over a constraint's border."""
        require_positive(count=count)
        summary, generator = self.summarize(x), torch.Generator().manual_seed(seed)
        noise = torch.randn(len(summary), count, len(self.order), generator=generator)
        if not len(summary):
            return noise.double().numpy()
        return self.transport(summary, noise).numpy()

    def transport(self, summary: Tensor, noise: Tensor) -> Tensor:
        """Standard normal `noise` `(N or 1, count, all parameters or those of interest)` as θ."""

        def physical(summary: Tensor, noise: Tensor) -> Tensor:
            summary = summary.to(self.device)
            unit = self._draw(summary, noise.to(self.device))
            unit = self.turned(unit, self._split(summary)[1], back=True)
            theta = self.axes.from_unit(unit, rounded=True)
            labels = [place for place in self.labels if place < unit.shape[-1]]
            theta[..., labels] = theta[..., labels].round()
            return theta.cpu()

        with frozen(self):
            return tiled(physical, summary[:, None], noise.expand(len(summary), -1, -1), _TILE)

    def unit_moments(self, x: Batch) -> Tensor:
        summary = self._summary(x)
        context = self._split(summary)[1]
        return self.held_inside(adjust(*self._rough(summary), self.distilled(context)), context)

    def _summary(self, x: Batch) -> Tensor:
        return torch.cat(self.backbone(x), 1)

    def _split(self, summary: Tensor) -> tuple[Tensor, ...]:
        return summary.split(self.backbone.split, -1)

    def _values(self, unit: Tensor, residuals: Tensor) -> Tensor:
        """What the factors model: r at the continuous places, and the index at the others."""
        if not self.labels:
            return residuals
        size = unit.shape[-1]
        values = (unit * self.axes.slopes(unit)).float().expand(*residuals.shape[:-1], size).clone()
        values[..., self.continuous[: residuals.shape[-1]]] = residuals
        return values

    def _log_density(self, physical: bool, summary: Tensor, theta: Tensor) -> Tensor:
        packed, context = self._split(summary.to(self.device))
        unit = self.to_unit(theta.to(self.device))
        continuous = [place for place in self.continuous if place < unit.shape[-1]]
        stretch = self.axes.slopes(unit)[..., continuous].log() if physical else 0
        unit, profiled = self.turned(unit, context), not physical and self.nuisance_peak is not None
        packed = gaussian.leading(packed, len(continuous))
        z, log_slope = self.clip.inverse(unit[..., continuous])
        values = self._values(unit, gaussian.whiten(packed, z.float()).clamp(-1e6, 1e6))
        total = (log_slope - stretch).sum(-1)
        total = total - gaussian.unpack(packed)[1].sum(-1)
        for number, places in enumerate(self.places[: self.marginal]):
            total = total + self.factors[number].log_prob(values[..., places], context)
            if number + 1 < self.marginal or profiled:
                context = joined(context, self.factors[number].encode(values[..., places]))
        if profiled and self.nuisance_peak is not None:
            total = total + self.nuisance_peak(context)[..., 0]
        return total.cpu()

    def _draw(self, summary: Tensor, noise: Tensor) -> Tensor:
        """Points of the turned cube from summaries `(N, 1, k)` and noise `(N, count, p)`."""
        packed, context = self._split(summary)
        values, size = torch.empty_like(noise), noise.shape[-1]
        needed = [places for places in self.places if places[0] < size]
        for factor, places in zip(self.factors, needed, strict=False):
            values[..., places] = factor.draw(noise[..., places], context)
            if places is not needed[-1]:
                context = joined(context, factor.encode(values[..., places]))
        continuous = [place for place in self.continuous if place < size]
        labels, packed = (
            self.labels[: size - len(continuous)],
            gaussian.leading(packed, len(continuous)),
        )
        offsets = values[..., continuous] @ gaussian.cholesky(packed[:, 0]).mT
        unit = values.double()
        unit[..., labels] /= unit.new_tensor(self.counts[: len(labels)]) - 1
        unit[..., continuous] = self.clip(gaussian.unpack(packed)[0] + offsets)
        return unit

    def _rough(self, summary: Tensor) -> tuple[Tensor, Tensor]:
        """The backbone's Gaussian carried into the cube, and its sd, for `distilled` to adjust."""
        packed = self._split(summary)[0]
        mean, log_scale, slopes = gaussian.unpack(packed)
        sd = gaussian.cholesky(packed).norm(dim=-1)
        centre = self.clip.hold(mean)
        below, above = self.clip(centre - sd), self.clip(centre + sd)
        own = ((above - below) / 2).clamp(min=1e-12).float()
        middle, spread = summary.new_full((2, len(summary), len(self.order)), 0.5)
        middle[:, self.continuous], spread[:, self.continuous] = ((above + below) / 2).float(), own
        scales, stretch = spread.log(), own / sd
        scales[:, self.continuous] = log_scale + stretch.log()
        rows, columns = gaussian.below_diagonal(len(self.continuous), self.device)
        every_row, every_column = gaussian.below_diagonal(len(self.order), self.device)
        places = torch.tensor(self.continuous, dtype=torch.long, device=self.device)
        tilts = summary.new_zeros(len(summary), len(every_row))
        kept = torch.isin(every_row, places) & torch.isin(every_column, places)
        tilts[:, kept] = slopes * stretch[:, rows] / stretch[:, columns]
        return torch.cat([middle, scales, tilts], 1), spread


def _stratified(rows: int, draws: int, size: int) -> Tensor:
    """Standard normal `(rows, draws, size)`: for each row, a Latin hypercube of mirrored pairs."""
    half = (rows, draws // 2, size)
    levels = (torch.rand(half).argsort(1) + torch.rand(half)) / draws
    noise = torch.special.ndtri(levels.clamp(min=1e-6)) * (2 * torch.randint(2, half) - 1)
    return torch.cat([noise, -noise], 1)
