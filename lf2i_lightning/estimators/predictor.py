"""A regression of θ's mean and full covariance on x."""

from collections.abc import Sequence

from torch import Tensor, nn

from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.neural import MomentEstimator
from lf2i_lightning.networks.encoders import Batch


class Predictor(MomentEstimator):
    """E[θ | x] and Cov[θ | x], which minimise a Gaussian's loss whatever the posterior's shape."""

    def __init__(
        self,
        space: Space,
        shape: Sequence[int],
        n: Sequence[int] | None = None,
        missing: Sequence[int] = (),
        embedding: nn.Module | None = None,
        width: int | None = None,
        depth: int = 3,
        dropout: float | None = None,
    ) -> None:
        super().__init__(space, shape, n, missing)
        self.dropout = dropout
        self.build(
            embedding, len(self.order), 2 * len(space.periodic), self.choose_width(width), depth
        )

    def fit_scales(self, unit: Tensor, x: Batch) -> None:
        self.backbone.fit_baseline(x, unit)

    def loss(self, theta: Tensor, x: Batch) -> Tensor:
        packed, _, unit, misdirection = self.supervised(theta, x, range(len(self.order)))
        return self.moment_loss(packed, unit.float()) + misdirection

    def unit_moments(self, x: Batch) -> Tensor:
        return self.held_inside(*self.backbone(x))
