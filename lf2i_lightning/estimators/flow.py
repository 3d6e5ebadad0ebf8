"""The posterior as a normalizing flow."""

from collections.abc import Sequence

from torch import nn

from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.density import PosteriorDensity
from lf2i_lightning.estimators.neural import require_positive
from lf2i_lightning.networks.factors import SplineFactor


class Flow(PosteriorDensity):
    """zuko's spline flows, trained by maximum likelihood. Densities are exact and cheap.

    Each flow has `transforms` splines of `bins` bins: 3 of 8, or for a lone parameter 1 of 16.
    """

    def __init__(
        self,
        space: Space,
        shape: Sequence[int],
        n: Sequence[int] | None = None,
        missing: Sequence[int] = (),
        embedding: nn.Module | None = None,
        width: int | None = None,
        depth: int = 3,
        transforms: int | None = None,
        bins: int | None = None,
        dropout: float | None = None,
    ) -> None:
        super().__init__(space, shape, n, missing)
        self.dropout = dropout
        require_positive(transforms=transforms, bins=bins)
        wide = self.choose_width(width)

        def factor(size: int, context: int) -> SplineFactor:
            usual = (1, 16) if size == 1 else (3, 8)
            return SplineFactor(size, context, wide, transforms or usual[0], bins or usual[1])

        self.assemble(embedding, wide, depth, factor)

    @property
    def steps(self) -> int:
        # The spline of a lone parameter learns quickly; a further 700 steps gain it 0 to 2%.
        return 340 if self._is_simple else super().steps
