"""The exact likelihood ratio of a counting experiment, which needs no estimator."""

import torch
from torch import Tensor

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space
from lf2i_lightning.protocols import Statistic


class PoissonRatio(Statistic):
    """max ℓ − ℓ(μ) for counts ~ Poisson(μ + background), the maximum being over μ ≥ 0.

    For n counts of mean k, T = n [k log(λ̂ / λ) − λ̂ + λ], with λ = μ + b and λ̂ = max(k, b).
    This is the ordering of Feldman and Cousins, and what ACORE estimates.
    """

    chi_squared_factor = 2.0
    score_cost, summary_cost = 0.02, 0.02

    def __init__(self, space: Space, background: float) -> None:
        if len(space.names) != 1 or space.categories or not min(space.lower[0], background) >= 0:
            raise InputError(
                "The Poisson likelihood ratio needs one parameter, a signal, and neither it nor "
                f"the background may be negative; got {space} and {background}: choose another."
            )
        self.background = background

    def summarize(self, x: Tensor) -> Tensor:
        """The mean count, and the number of counts."""
        counts = x.reshape(len(x), x.shape[1:].numel())
        mean = counts.mean(1).where((counts >= 0).all(1), torch.nan)
        return torch.stack([mean, torch.full_like(mean, counts.shape[1])], 1)

    def score(self, summary: Tensor, theta: Tensor) -> Tensor:
        mean, size = summary.unbind(-1)
        best, rate = mean.clamp(min=self.background), theta[..., 0] + self.background
        # The floor keeps T finite where a count is seen and none is expected.
        ratio = torch.xlogy(mean, best / rate.clamp(min=1e-300))
        return size * (ratio - best + rate)

    def estimate(self, summary: Tensor) -> Tensor:
        return (summary[:, :1] - self.background).clamp(min=0)
