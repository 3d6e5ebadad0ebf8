"""Known per-object quantities, as axes of the unit cube."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.saveable import Saveable


class Conditions(Saveable):
    """`columns` of x, each with a monotone map `knots[i] = (values, unit)` onto [0, 1]."""

    def __init__(self, columns: Sequence[int], knots: Sequence[np.ndarray]) -> None:
        self.columns, self.knots = tuple(columns), knots

    @classmethod
    def spanning(cls, columns: Sequence[int], values: Tensor) -> "Conditions":
        """Smooth maps that draw in long tails. Ranks would put kinks into the law of T."""
        knots = []
        for column in values.numpy().T:
            least, low, centre, high, most = np.quantile(column, [0, 0.05, 0.5, 0.95, 1])
            scale = (high - low) / 2 or most - least or 1
            if least > 0 and most > 3 * least:  # a noise level, say: its logarithm, softened at 0
                centre, scale = 0, max(low, centre / 10) / 2
            ends = np.arcsinh((np.array([least, most]) - centre) / scale)
            points = centre + scale * np.sinh(np.linspace(*ends, 129))
            points[[0, -1]] = least, most
            knots.append(np.stack([points, np.linspace(0, 1, 129)]))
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
