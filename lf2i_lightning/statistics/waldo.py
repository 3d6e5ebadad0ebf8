"""The Waldo statistic (Masserano et al., arXiv:2205.15680)."""

from typing import Any

import torch
from torch import Tensor

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import Events
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.base import axes_of
from lf2i_lightning.estimators.batches import map_rows
from lf2i_lightning.estimators.neural import MomentEstimator
from lf2i_lightning.estimators.user_models import as_moments, call_model
from lf2i_lightning.networks import circles, gaussian
from lf2i_lightning.protocols import Statistic
from lf2i_lightning.statistics.requirements import require, space_of


class Waldo(Statistic):
    """T = (m − θ)ᵀ V⁻¹ (m − θ), with m = E[θ | x] and V = Cov[θ | x] from `estimator.moments`.

    With our estimators, θ is on the axes that they learned on. A periodic m − θ goes the short way
    round. A summary is m and V in the unit cube, as a packed Gaussian `(N, p(p + 3)/2)`.
    """

    chi_squared_factor = 1.0
    takes_events = True
    unimodal = True

    def __init__(self, estimator: Any, space: Space | None = None) -> None:
        require(estimator, "moments", "waldo")
        self.estimator, self.space = estimator, space_of(estimator, space)
        tested = self.space.of_interest
        if tested.categories:
            raise InputError(
                f"Waldo needs a mean, which the categorical {list(tested.categories)} lacks: use "
                "statistic=posterior with estimator=flow or flow_matching."
            )
        own = getattr(estimator, "space", self.space)
        self._columns = [(*own.interest, *own.nuisances).index(name) for name in tested.names]
        self._direct = isinstance(estimator, MomentEstimator) and own == self.space
        self._periodic = tested.columns(tested.periodic)
        self.free_summary = not self._periodic
        self._axes = axes_of(estimator, self.space)
        self.score_cost = 0.01 * len(self._columns) ** 1.5
        self.summary_cost = getattr(estimator, "summary_cost", 2.0) + 0.3

    def summarize(self, x: Any) -> Tensor:
        if self._direct:
            packed = self.estimator.evaluate(self.estimator.unit_moments, x)
            return gaussian.leading(packed, len(self._columns)).double()
        if isinstance(x, Events):
            return map_rows(self.summarize, x, len(x))
        mean, covariance = self._axes.moments_in_cube(*self._moments(x), self._columns)
        # A variance of zero, or a singular covariance, is a very sharp one.
        jitter = torch.diag_embed(1e-10 * covariance.diagonal(0, 1, 2) + 1e-24)
        return gaussian.pack(mean, covariance + jitter)

    def score(self, summary: Tensor, theta: Tensor) -> Tensor:
        unit = self._axes.to_unit(theta, self._columns)
        unit = circles.nearest_turn(unit, self._periodic, gaussian.unpack(summary)[0])
        return gaussian.whiten(summary, unit).square().sum(-1)

    def estimate(self, summary: Tensor) -> Tensor:
        return self._axes.from_unit(gaussian.unpack(summary)[0], self._columns, rounded=True)

    def _moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, covariance = as_moments(call_model(self.estimator, "moments", x), len(x))
        if mean.shape[1] <= max(self._columns):
            raise InputError(
                f"The mean must cover {list(self.space.interest)}; it is {mean.shape[1]} wide."
            )
        return mean[:, self._columns], covariance[:, self._columns][:, :, self._columns]
