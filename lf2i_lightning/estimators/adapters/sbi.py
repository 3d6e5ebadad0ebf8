"""A trained posterior from the sbi package, which is never imported here."""

from typing import Any, cast

from torch import Tensor

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.adapters.generative import (
    GenerativeAdapter,
    even_times,
    seeded_rows,
    with_divergence,
)
from lf2i_lightning.estimators.adapters.zuko import invert
from lf2i_lightning.estimators.neural import require_positive
from lf2i_lightning.networks.factors import log_normal
from lf2i_lightning.networks.ode import VectorField, transport


class SbiPosterior(GenerativeAdapter):
    """The posterior of NPE, FMPE or NPSE, or its network if that can be no likelihood.

    Flow matching and diffusion follow their ODE in `solver_steps` fixed steps (12 and 40), with
    16 `draws`; other models have 64. Mass outside the prior is not renormalised.
    """

    def __init__(
        self, model: Any, space: Space, draws: int | None = None, solver_steps: int | None = None
    ) -> None:
        network = getattr(model, "posterior_estimator", model)
        network = getattr(model, "vector_field_estimator", network)
        is_density = hasattr(network, "log_prob") or hasattr(network, "ode_fn")
        if not (is_density and hasattr(network, "condition_shape")):
            raise InputError(
                f"A {type(model).__name__} holds no network for θ given x: "
                "pass the posterior of sbi's NPE, FMPE or NPSE."
            )
        if network is model and self._may_be_a_likelihood(network, space):
            raise InputError(
                f"This {type(model).__name__} could be a likelihood, of x given θ: sbi's networks "
                "don't say. If it is from NPE, pass build_posterior() or DirectPosterior(network, "
                "prior). For a likelihood, offer its log_prob as log_odds(theta, x) to lf.ACORE."
            )
        require_positive(solver_steps=solver_steps)
        self.net = cast(Any, network)
        self.continuous = hasattr(network, "ode_fn")
        solver_steps = solver_steps or (12 if "FlowMatching" in type(network).__name__ else 40)
        usual, passes = (16, 2 * solver_steps) if self.continuous else (64, 1)
        size = self.net.input_shape.numel()
        super().__init__(model, space, network, size, usual if draws is None else draws, passes)
        if self.continuous:
            self._times = even_times(self.net.t_min, self.net.t_max, solver_steps)
        self.solver_steps = solver_steps

    def push(self, noise: Tensor, x: Tensor) -> Tensor:
        x, flow, count = self._conditions(x), self.net.net, noise.shape[1]
        if self.continuous:
            start = self.net.mean_base + self.net.std_base * noise.flatten(0, 1)
            end = transport(self._field(x.repeat_interleave(count, 0)), start, self._times[::-1])[0]
            return (self.net.from_z(end) if self._standardised else end).reshape(noise.shape)
        if type(self.net).__name__ == "ZukoFlow":
            return invert(flow(self.net.embedding_net(x)), noise, self.solver_steps)
        if type(getattr(flow, "_distribution", None)).__name__ == "StandardNormal":
            context = self.net.embedding_net(x).repeat_interleave(count, 0)
            return flow._transform.inverse(noise.flatten(0, 1), context)[0].reshape(noise.shape)
        return seeded_rows(lambda row: self.net.sample((count,), condition=row), noise, x)

    def density(self, theta: Tensor, x: Tensor) -> Tensor:
        x = self._conditions(x)
        if not self.continuous:
            return self.net.log_prob(theta[None], condition=x)[0]
        start = self.net.to_z(theta) if self._standardised else theta
        end, growth = transport(self._field(x), start, self._times, volume=True)
        sd = self.net.std_base.expand_as(end)
        total = log_normal((end - self.net.mean_base) / sd) - sd.log().sum(1) + growth
        return total - self.net.log_abs_det() if self._standardised else total

    def _may_be_a_likelihood(self, network: Any, space: Space) -> bool:
        # Of sbi's vector fields, only the Simformer's masked ones model anything but θ.
        if hasattr(network, "ode_fn") and "Masked" not in type(network).__name__:
            return False
        return network.condition_shape.numel() in (len(space.names), len(space.interest))

    @property
    def _standardised(self) -> bool:
        return getattr(self.net, "compose_enabled", False)

    def _field(self, x: Tensor) -> VectorField:
        return with_divergence(lambda time, point: self.net.ode_fn(point, x, time))

    def _conditions(self, x: Tensor) -> Tensor:
        shape = self.net.condition_shape
        if x.shape[1:].numel() != shape.numel():
            raise InputError(
                f"The posterior was trained on x of shape {tuple(shape)}; got {tuple(x.shape[1:])}."
            )
        return x.reshape(len(x), *shape)
