"""The ACORE statistic (Dalmasso et al., arXiv:2002.10399)."""

from torch import Tensor

from lf2i_lightning.networks.quadrature import nothing_fixed
from lf2i_lightning.statistics.likelihood_ratio import LikelihoodRatio


class ACORE(LikelihoodRatio):
    """T = max ℓ − max_ν ℓ(θ, ν): the log likelihood ratio, with nuisances ν profiled (h-ACORE).

    A summary is max ℓ, the best fit of all parameters, and what ℓ reads of x.
    """

    chi_squared_factor = 2.0
    integrates = False

    @property
    def kept(self) -> int:
        return 1 + len(self.space.names)

    def reduce_all(self, data: Tensor) -> Tensor:
        return self.reduced(0, data, nothing_fixed())

    def reduce_nuisances(self, data: Tensor, theta: Tensor) -> Tensor:
        return self.reduced(1, data, theta)[..., 0]

    def score(self, summary: Tensor, theta: Tensor) -> Tensor:
        return super().score(summary, theta).clamp(min=0)

    def estimate(self, summary: Tensor) -> Tensor:
        return summary[:, 1 : self.kept][:, self.space.columns(self.space.interest)]
