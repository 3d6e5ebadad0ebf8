"""What the statistics built on log odds share."""

import copy
import math
from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.neural import cost_of
from lf2i_lightning.estimators.odds import Odds
from lf2i_lightning.estimators.profiles import LearnedReduction
from lf2i_lightning.estimators.user_models import call_on_grid, raw_summary
from lf2i_lightning.networks.quadrature import Quadrature
from lf2i_lightning.protocols import Statistic
from lf2i_lightning.statistics.requirements import require, space_of


class LikelihoodRatio(Statistic):
    """T = (ℓ reduced over all parameters) − (ℓ at θ reduced over the nuisances).

    ℓ(θ) = Σᵢ o(xᵢ; θ), from `estimator.log_odds`. For an estimator of your own, x with three or
    more axes holds datasets, unless the estimator has a `shape`, that of one observation.
    """

    #: Whether the reduction is an integral, which costs more than a maximum.
    integrates: bool
    takes_events = True

    def __init__(self, estimator: Any, space: Space | None = None) -> None:
        require(estimator, "log_odds", type(self).__name__.lower())
        self.estimator, self.space = estimator, space_of(estimator, space)
        self.all_parameters = Quadrature(self.space, self.space.names)
        self.nuisances = Quadrature(self.space, self.space.nuisances, self.space.interest)
        self._ours = isinstance(estimator, Odds)
        #: The dataset size, where `for_shape` has told it.
        self._size: float | None = None

    @property
    def summary_cost(self) -> float:  # type: ignore[override]
        once = self.estimator.summary_cost if self._ours else self._costs[0]
        return once + self._cost(self.all_parameters, 0)

    @property
    def score_cost(self) -> float:  # type: ignore[override]
        return self._cost(self.nuisances, 1) if self.space.nuisances else self._costs[0] + 0.05

    @property
    def _costs(self) -> tuple[float, float]:
        """Of one height at a θ that many rows share, and at a row's own."""
        if self._ours:
            return 0.01, 2 * cost_of(self.estimator.tower) + 0.2
        return (getattr(self.estimator, "score_cost", 0.2),) * 2

    def _cost(self, search: Quadrature, number: int) -> float:
        if self.learned(number, self._size):
            return self._costs[1] + 2
        return search.cost(*self._costs, self.integrates)

    def learned(self, number: int, size: float | None) -> LearnedReduction | None:
        """The odds' reduction over all parameters (0) or the nuisances (1), if it may stand in."""
        if not (self._ours and self.space.nuisances and self.estimator.space == self.space):
            return None
        if size is not None and size not in self.estimator.n:
            return None
        trusted = self.estimator.summits[number].trusted[int(self.integrates)]
        return self.estimator.reductions()[number] if trusted else None

    def reduced(self, number: int, data: Tensor, theta: Tensor) -> Tensor:
        """ℓ over all parameters (0) or the nuisances (1), as a `Quadrature` gives it."""
        if learned := self.learned(number, float(data[0, 0, -1])):
            return (learned.log_mean if self.integrates else learned.maximum)(data, theta)
        search = (self.all_parameters, self.nuisances)[number]
        reduce = search.log_mean if self.integrates else search.maximum
        return reduce(self.log_likelihood, data, theta)

    def for_shape(self, shape: tuple[int, ...]) -> "LikelihoodRatio":
        if not self._ours or self.estimator.pooling is not None:
            return self
        sized = copy.copy(self)
        sized._size = math.prod(shape) / math.prod(self.estimator.shape)
        return sized

    @abstractmethod
    def reduce_all(self, data: Tensor) -> Tensor:
        """`(N, 1, k)` to `(N, 1, j)`: the first term of T, then anything else worth keeping."""

    @abstractmethod
    def reduce_nuisances(self, data: Tensor, theta: Tensor) -> Tensor:
        """The second term of T, `(A, B)`."""

    @property
    def kept(self) -> int:
        """The j of `reduce_all`."""
        return 1

    def summarize(self, x: Tensor) -> Tensor:
        data = self.estimator.summarize(x) if self._ours else raw_summary(x)
        if not len(data):
            return torch.nn.functional.pad(data, (self.kept, 0))
        return torch.cat([self.reduce_all(data[:, None])[:, 0], data], 1)

    def score(self, summary: Tensor, theta: Tensor) -> Tensor:
        data = summary[..., self.kept :]
        if not (summary.numel() and theta.numel()):
            return summary[..., 0] + theta[..., 0]
        if self.space.nuisances:
            return summary[..., 0] - self.reduce_nuisances(data, theta)
        ordered = theta[..., [self.space.interest.index(name) for name in self.space.names]]
        return summary[..., 0] - self.log_likelihood(data, ordered[:, :, None])[..., 0].clamp(
            min=-1e30
        )

    def log_likelihood(self, data: Tensor, theta: Tensor) -> Tensor:
        if self._ours:
            return self.estimator.log_likelihood(data, theta)
        axes = len(getattr(self.estimator, "shape", (1,)))
        return call_on_grid(self.estimator, "log_odds", data, theta, axes)
