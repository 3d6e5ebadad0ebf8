"""A first guess at the law of a value, which real pairs then correct."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lf2i_lightning.calibrators.nulls.quantiles import KNOTS, QuantileTable
from lf2i_lightning.core.batching import in_chunks

# A guess is gross past this error in z, or if it holds this share of the pairs impossible.
_GROSS, _IMPOSSIBLE = 0.4, 0.005
# How many times its usual size a move by chance may be; and one that calls for no other guess.
_CHANCE, _SLIGHT = 2, 6


@dataclass(frozen=True)
class Guess:
    table: QuantileTable

    def scores(self, points: Tensor, values: Tensor) -> Tensor:
        """With ties scattered."""

        def of(rows: slice) -> Tensor:
            return self.table.spread_score(values[rows], points[rows].unbind(1))

        return in_chunks(of, len(values), 2**15)

    @staticmethod
    def rules_out(scores: Tensor) -> Tensor:
        """Beyond a table's last quantile, where no finite threshold on its scores holds them."""
        return scores >= KNOTS[-1] - 1e-3

    def trend(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The quantile at z = 1 on the table's scale, and its slope dQ/dz."""
        z = torch.tensor([[0.5], [1.5]]).double()
        low, high = self.table.scaled_quantile(z, points.unbind(1))
        return (low + high) / 2, (high - low).clamp(min=1e-3)


@dataclass(frozen=True)
class Move:
    """How far some `pairs` move a guess, as a mean `square` in z. Noise would give Σ δz² = γ."""

    pairs: int
    square: float
    #: γ, the number of weights that the pairs determine.
    determined: float
    #: The share of the pairs that the guess rules out.
    impossible: float

    @property
    def size(self) -> float:
        return self.pairs * self.square

    @property
    def is_gross(self) -> bool:
        return self.square > _GROSS**2 or self.impossible > _IMPOSSIBLE

    @property
    def is_chance(self) -> bool:
        return self.size < _CHANCE * self.determined and not self.is_gross

    @property
    def is_slight(self) -> bool:
        return self.size < _SLIGHT * self.determined and not self.is_gross

    @property
    def share(self) -> float:
        """That of the move which is kept."""
        return self.size / (self.size + self.determined)
