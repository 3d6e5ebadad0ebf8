"""A regression of θ's mean and full covariance on x."""

from collections.abc import Sequence

from torch import Tensor, nn

from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.neural import MomentEstimator, held_inside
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
        self.build(embedding, len(self.order), 0, self.choose_width(width), depth)

    def fit_scales(self, unit: Tensor, x: Batch) -> None:
        self.backbone.encoder.fit(x)  # type: ignore[arg-type]
        self.backbone.fit_baseline(x, unit)

    def loss(self, theta: Tensor, x: Batch) -> Tensor:
        packed = self.backbone(self.shaped(x))[0]
        return self.moment_loss(packed, self.to_unit(theta[:, self.order]).float())

    def unit_moments(self, x: Batch) -> Tensor:
        return held_inside(self.backbone(x)[0])
