"""The posterior-density statistic, as in frequentist-Bayes (FreB) sets."""

from typing import Any

import torch
from torch import Tensor

from lf2i_lightning.core.designs import sobol
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.density import PosteriorDensity
from lf2i_lightning.estimators.user_models import call_on_pairs, raw_summary
from lf2i_lightning.protocols import Statistic
from lf2i_lightning.statistics.requirements import require, space_of

#: T where the density is zero.
_IMPOSSIBLE = 1e30


class Posterior(Statistic):
    """T = −log p(θ | x), from `estimator.log_prob`, with nuisances marginalised.

    Its sets may be disjoint, and are the smallest on average under the training prior. A summary
    is our estimator's own, or else x itself.
    """

    takes_events = True

    def __init__(self, estimator: Any, space: Space | None = None) -> None:
        require(estimator, "log_prob", "posterior")
        self.estimator, self.space = estimator, space_of(estimator, space)
        modelled = getattr(estimator, "space", self.space).interest
        if set(modelled) != set(self.space.interest):
            raise InputError(
                f"The estimator gives the density of {list(modelled)}: test those, or build it on "
                f"a space with interest={list(self.space.interest)}."
            )
        self._columns = [self.space.interest.index(name) for name in modelled]
        self.score_cost = getattr(estimator, "score_cost", 1.0)
        self.has_draws = isinstance(estimator, PosteriorDensity)
        self.summary_cost = (
            estimator.summary_cost if isinstance(estimator, PosteriorDensity) else 0.02
        )

    def summarize(self, x: Tensor) -> Tensor:
        if isinstance(self.estimator, PosteriorDensity):
            return self.estimator.summarize(x)
        return raw_summary(x)

    def score(self, summary: Tensor, theta: Tensor) -> Tensor:
        theta = theta[..., self._columns]
        if isinstance(self.estimator, PosteriorDensity):
            return -self.estimator.log_density(summary, theta)
        return (-call_on_pairs(self.estimator, "log_prob", summary, theta)).clamp(max=_IMPOSSIBLE)

    def likely(self, summary: Tensor, count: int) -> Tensor:
        noise = torch.special.ndtri(torch.from_numpy(sobol(count, len(self.estimator.order), 0)))
        draws = self.estimator.transport(summary.float(), noise[None].float())
        return draws[..., torch.tensor(self._columns).argsort()].double()
