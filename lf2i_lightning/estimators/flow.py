"""The posterior as a normalizing flow."""

from collections.abc import Sequence

from torch import nn

from lf2i_lightning.estimators.density import Density
from lf2i_lightning.estimators.neural import require_positive
from lf2i_lightning.networks.factors import Splines
from lf2i_lightning.space import Space


class Flow(Density):
    """zuko's spline flows, trained by maximum likelihood. Densities are exact and cheap.

    Each flow has `transforms` splines of `bins` bins: by default 3, or 2 for a lone parameter.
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
        bins: int = 8,
    ) -> None:
        super().__init__(space, shape, n, missing)
        require_positive(transforms=transforms, bins=bins)
        wide = self.choose_width(width)

        def factor(size: int, context: int) -> Splines:
            return Splines(size, context, wide, transforms or min(size + 1, 3), bins)

        self.assemble(embedding, wide, depth, factor)
