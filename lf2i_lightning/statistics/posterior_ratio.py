"""The posterior's density against its peak: under a flat prior, the likelihood ratio."""

from typing import Any

import torch
from torch import Tensor

from lf2i_lightning.core.designs import sobol
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.density import PosteriorDensity
from lf2i_lightning.statistics.posterior import Posterior


class PosteriorRatio(Posterior):
    """T = log max p(· | x) − log p(θ | x), on the estimator's axes.

    Its sets have the posterior's shapes. But the height of the peak is taken out, so T's law hardly
    depends on θ or the nuisances, and no θ pays for short sets elsewhere. For a normal posterior it
    is half of Waldo. The peak is the best of a few fixed draws, so T may be a little under 0.

    Nuisances are profiled by a compressed mixture, and marginalised by other estimators.
    A summary is the first term, and then the estimator's own.
    """

    chi_squared_factor = 2.0

    def __init__(self, estimator: Any, space: Space | None = None) -> None:
        if not isinstance(estimator, PosteriorDensity):
            raise InputError(
                "statistic=posterior_ratio finds the peak of one of our own densities: use "
                "estimator=compressed_mixture, mixture, flow or flow_matching."
            )
        super().__init__(estimator, space)
        size = len(self._columns)
        count = 8 * min(size, 3)
        noise = torch.special.ndtri(torch.from_numpy(sobol(count, size, 0))).float()
        # In many dimensions no draw comes near a peak, unless it is held to a line through it.
        noise[: count // 2, 1:] = 0
        self._noise = noise[None]
        self.summary_cost += count * (self.score_cost + 1.5 * size)

    def summarize(self, x: Tensor) -> Tensor:
        summary = super().summarize(x)
        if not len(summary):
            return torch.nn.functional.pad(summary, (1, 0))
        draws = self.estimator.transport(summary, self._noise)
        heights = self.estimator.log_likelihood(summary[:, None], draws)
        return torch.cat([heights.amax(1, keepdim=True), summary], 1)

    def score(self, summary: Tensor, theta: Tensor) -> Tensor:
        theta = theta[..., self._columns]
        return summary[..., 0] - self.estimator.log_likelihood(summary[..., 1:], theta)

    def likely(self, summary: Tensor, count: int) -> Tensor:
        return super().likely(summary[:, 1:], count)

    def likely_log_density(self, summary: Tensor, theta: Tensor) -> Tensor:
        return -super().score(summary[..., 1:], theta)
