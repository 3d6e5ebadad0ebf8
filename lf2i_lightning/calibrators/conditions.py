"""Known per-object quantities, as axes of the unit cube."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.core.warps import warp_for


class Conditions(Saveable):
    """`columns` of x, each with a monotone map `knots[i] = (values, unit)` onto [0, 1]."""

    def __init__(self, columns: Sequence[int], knots: Sequence[np.ndarray]) -> None:
        self.columns, self.knots = tuple(columns), knots

    @classmethod
    def spanning(cls, columns: Sequence[int], values: Tensor) -> "Conditions":
        knots = [warp_for(column, column.min(), column.max()) for column in values.numpy().T]
        return cls(columns, knots)

    def __len__(self) -> int:
        return len(self.columns)

    def to_unit(self, values: Tensor) -> Tensor:
        return self._map(values, 0, 1)

    def from_unit(self, unit: Tensor) -> Tensor:
        return self._map(unit, 1, 0)

    def within_range(self, values: Tensor) -> np.ndarray:
        lower, upper = np.array([knots[0, [0, -1]] for knots in self.knots]).reshape(-1, 2).T
        return (abs(values.numpy() - (lower + upper) / 2) <= 0.51 * (upper - lower)).all(1)

    def _map(self, values: Tensor, source: int, target: int) -> Tensor:
        mapped = np.empty(values.shape)
        for i, knots in enumerate(self.knots):
            mapped[:, i] = np.interp(values[:, i].numpy(), knots[source], knots[target])
        return torch.from_numpy(mapped)
