"""The posterior as a continuous flow."""

from collections.abc import Sequence

from torch import nn

from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.density import PosteriorDensity
from lf2i_lightning.estimators.neural import require_positive
from lf2i_lightning.networks.velocity import FlowMatchingFactor


class FlowMatching(PosteriorDensity):
    """Conditional flow matching. Draws and densities take `solver_steps` midpoint steps."""

    def __init__(
        self,
        space: Space,
        shape: Sequence[int],
        n: Sequence[int] | None = None,
        missing: Sequence[int] = (),
        embedding: nn.Module | None = None,
        width: int | None = None,
        depth: int = 3,
        solver_steps: int = 5,
        dropout: float | None = None,
    ) -> None:
        super().__init__(space, shape, n, missing)
        self.dropout = dropout
        require_positive(solver_steps=solver_steps)
        wide = self.choose_width(width)

        def factor(size: int, context: int) -> FlowMatchingFactor:
            return FlowMatchingFactor(
                size, context, wide if size > 1 else -(-wide // 2), depth, solver_steps
            )

        self.assemble(embedding, wide, depth, factor)

    @property
    def steps(self) -> int:
        # A further 600 steps gain nothing on one mode, and 2% on two.
        return 400 if self._is_simple else super().steps
