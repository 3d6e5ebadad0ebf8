"""The posterior from a catalogue in which some labels are wrong."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.density import PosteriorDensity
from lf2i_lightning.estimators.mixture import MixtureFactor
from lf2i_lightning.estimators.neural import require_positive
from lf2i_lightning.networks import gaussian


class RobustMixture(PosteriorDensity):
    """A few Gaussians q(θ | x), trained as (1 − ε) q(θ | x) + ε p(θ) for a share ε of `outliers`.

    So a label that has nothing to do with its x gives q no long tail, which every set would follow.
    At each θ, q ranks x just as the whole mixture does, and calibration still counts every label.
    """

    #: p(θ), as a packed Gaussian.
    unrelated: Tensor

    def __init__(
        self,
        space: Space,
        shape: Sequence[int],
        n: Sequence[int] | None = None,
        missing: Sequence[int] = (),
        embedding: nn.Module | None = None,
        width: int | None = None,
        depth: int = 3,
        components: int = 3,
        outliers: float = 0.02,
        dropout: float | None = None,
    ) -> None:
        super().__init__(space, shape, n, missing)
        require_positive(components=components)
        if not (isinstance(outliers, float) and 0 < outliers < 1):
            raise InputError(f"outliers must be a share between 0 and 1; got {outliers!r}.")
        self.dropout, self.outliers = dropout, outliers
        wide = self.choose_width(width)
        self.assemble(embedding, wide, depth, partial(MixtureFactor, width=wide, count=components))
        self.register_buffer("unrelated", torch.zeros_like(self.backbone.base))

    def fit_scales(self, unit: Tensor, x: Any) -> None:
        super().fit_scales(unit, x)
        z = self.clip.inverse(unit[:, self.continuous])[0].double()
        self.unrelated.copy_(gaussian.pack(z.mean(0), gaussian.covariance(z - z.mean(0))))

    def mean_loss(self, losses: Tensor, z: Tensor) -> Tensor:
        wrong = gaussian.negative_log_prob(self.unrelated, z) + math.log(math.prod(self.counts))
        right, wrong = math.log1p(-self.outliers) - losses, math.log(self.outliers) - wrong
        return -torch.logaddexp(right, wrong).mean()
