"""The Waldo statistic (Masserano et al., arXiv:2205.15680)."""

from typing import Any

import torch
from torch import Tensor

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.neural import MomentEstimator
from lf2i_lightning.estimators.user_models import as_moments, call_model
from lf2i_lightning.networks import gaussian
from lf2i_lightning.protocols import Statistic
from lf2i_lightning.statistics.requirements import require, space_of


class Waldo(Statistic):
    """T = (m − θ)ᵀ V⁻¹ (m − θ), with m = E[θ | x] and V = Cov[θ | x] from `estimator.moments`.

    A summary is m and V in the unit cube, as a packed Gaussian `(N, p(p + 3)/2)`.
    """

    chi_squared_factor = 1.0
    free_summary = True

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
        self._lower = torch.tensor(tested.lower)
        self._range = torch.tensor(tested.upper - tested.lower)
        self.score_cost = 0.01 * len(self._columns) ** 1.5
        self.summary_cost = getattr(estimator, "summary_cost", 2.0) + 0.3

    def summarize(self, x: Tensor) -> Tensor:
        if self._direct:
            packed = self.estimator.evaluate(self.estimator.unit_moments, x)
            return gaussian.leading(packed, len(self._columns)).double()
        mean, covariance = self._moments(x)
        covariance = covariance / self._range / self._range[:, None]
        # A variance of zero, or a singular covariance, is a very sharp one.
        jitter = torch.diag_embed(1e-10 * covariance.diagonal(0, 1, 2) + 1e-24)
        return gaussian.pack((mean - self._lower) / self._range, covariance + jitter)

    def score(self, summary: Tensor, theta: Tensor) -> Tensor:
        return gaussian.whiten(summary, (theta - self._lower) / self._range).square().sum(-1)

    def estimate(self, summary: Tensor) -> Tensor:
        return self._lower + gaussian.unpack(summary)[0].clamp(0, 1) * self._range

    def _moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, covariance = as_moments(call_model(self.estimator, "moments", x), len(x))
        if mean.shape[1] <= max(self._columns):
            raise InputError(
                f"The mean must cover {list(self.space.interest)}; it is {mean.shape[1]} wide."
            )
        return mean[:, self._columns], covariance[:, self._columns][:, :, self._columns]
