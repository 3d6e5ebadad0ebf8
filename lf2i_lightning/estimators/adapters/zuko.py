"""A trained zuko flow."""

from typing import Any

import torch
import zuko
from torch import Tensor

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.adapters.generative import (
    GenerativeAdapter,
    even_times,
    seeded_rows,
    with_divergence,
)
from lf2i_lightning.estimators.neural import require_positive
from lf2i_lightning.networks.ode import transport


class ZukoFlow(GenerativeAdapter):
    """A conditional flow or mixture for which `model(x)` is the law of θ, in physical units.

    A continuous flow is solved in `solver_steps` fixed steps. `interest_only` says that the model
    leaves the nuisances out.
    """

    def __init__(
        self,
        model: Any,
        space: Space,
        draws: int = 64,
        solver_steps: int = 16,
        interest_only: bool = False,
    ) -> None:
        if not isinstance(model, torch.nn.Module):
            raise InputError(f"The model must be a zuko flow, a torch module; got {model!r}.")
        require_positive(solver_steps=solver_steps)
        continuous = any(isinstance(m, zuko.flows.FFJTransform) for m in model.modules())
        size = len(space.interest if interest_only else space.names)
        super().__init__(model, space, model, size, draws, 2 * solver_steps if continuous else 1)
        self.solver_steps = solver_steps

    def push(self, noise: Tensor, x: Tensor) -> Tensor:
        law = self._law(x)
        if not isinstance(law, zuko.distributions.NormalizingFlow):
            return seeded_rows(lambda row: self._law(row).sample(noise.shape[1:2]), noise, x)
        return invert(law, noise, self.solver_steps)

    def density(self, theta: Tensor, x: Tensor) -> Tensor:
        law = self._law(x)
        if not isinstance(law, zuko.distributions.NormalizingFlow):
            return law.log_prob(theta)
        total = theta.new_zeros(len(theta))
        for part in _parts(law.transform):
            if isinstance(part, zuko.transforms.FreeFormJacobianTransform):
                times = even_times(part.t0, part.t1, self.solver_steps)
                theta, growth = transport(with_divergence(part.f), theta, times, volume=True)
            else:
                theta, growth = part.call_and_ladj(theta)
            total = total + growth.reshape(len(theta), -1).sum(1)
        return total + law.base.log_prob(theta)

    def _law(self, x: Tensor) -> Any:
        law = self.model(x if x.ndim > 1 else x[:, None])
        if law.event_shape != (self.size,):
            raise InputError(
                f"The flow has {law.event_shape.numel()} features, for the parameters "
                f"{list(self.modelled(self.size))}: fix the space, or set interest_only."
            )
        return law


def invert(law: Any, noise: Tensor, steps: int) -> Tensor:
    """Standard normal `(N, count, p)` through a zuko `NormalizingFlow` with batch shape `(N,)`."""
    point = law.base.base_dist.icdf(torch.special.ndtr(noise.transpose(0, 1)).clamp(1e-7, 1 - 1e-7))
    for part in reversed(_parts(law.transform)):
        if isinstance(part, zuko.transforms.FreeFormJacobianTransform):
            times = even_times(part.t1, part.t0, steps)
            point = transport(with_divergence(part.f), point, times)[0]
        else:
            point = part.inv(point)
    return point.transpose(0, 1)


def _parts(transform: Any) -> list[Any]:
    if isinstance(transform, zuko.transforms.ComposedTransform):
        return [part for inner in transform.transforms for part in _parts(inner)]
    return [transform]
