"""How thin a table's labels are at each point."""

from torch import Tensor, nn

from lf2i_lightning.core.saveable import Saveable


class LabelDensity(nn.Module, Saveable):
    """log(1 + depth / 2), where depth is how far −log p(u) exceeds its `typical` value.

    An estimator learns the shape of its labels, so T rises steeply across their edge: too steeply
    for a few pairs to fit as a function of θ. Against this it rises smoothly, and much alike all
    round the edge. p is a mixture of Gaussians, with lower-triangular `whiteners`. Below
    `least`, too few labels lie to tell whether the rise goes on, and log p is held there.
    """

    def __init__(
        self, weights: Tensor, means: Tensor, whiteners: Tensor, typical: float, least: float
    ) -> None:
        super().__init__()
        self.means, self.whiteners, self.typical, self.least = means, whiteners, typical, least
        self._log_heights = weights.log() + whiteners.diagonal(dim1=1, dim2=2).log().sum(1)

    def log_prob(self, points: Tensor) -> Tensor:
        white = self.whiteners @ (points[:, : self.means.shape[1]].T - self.means[..., None])
        return (self._log_heights[:, None] - white.square().sum(1) / 2).logsumexp(0)

    def forward(self, points: Tensor) -> Tensor:
        depth = nn.functional.softplus(self.typical - self.log_prob(points).clamp(min=self.least))
        return 3 * (depth[:, None] / 2).log1p() - 1
