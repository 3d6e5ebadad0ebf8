"""The ACORE statistic (Dalmasso et al., arXiv:2002.10399)."""

from torch import Tensor

from lf2i_lightning.networks.quadrature import everywhere
from lf2i_lightning.statistics.likelihood import LikelihoodRatio


class ACORE(LikelihoodRatio):
    """T = max ℓ − ℓ(θ), the log likelihood ratio. Nuisances are profiled (h-ACORE)."""

    chi_squared_factor = 2.0
    integrates = False

    @property
    def kept(self) -> int:
        return 1 + len(self.space.names)

    def reduce_whole(self, data: Tensor) -> Tensor:
        return self.whole.maximum(self.surface, data, everywhere())

    def reduce_nuisances(self, data: Tensor, theta: Tensor) -> Tensor:
        return self.nuisances.maximum(self.surface, data, theta)[..., 0]

    def score(self, summary: Tensor, theta: Tensor) -> Tensor:
        return super().score(summary, theta).clamp(min=0)

    def estimate(self, summary: Tensor) -> Tensor:
        return summary[:, 1 : self.kept][:, self.space.columns(self.space.interest)]
