"""The part of the space around one observation's sets, and the test's outcome across it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lf2i_lightning.core.designs import lattice, place, sobol
from lf2i_lightning.inference.procedure import Procedure
from lf2i_lightning.inference.sets import ConfidenceSets
from lf2i_lightning.statistics.summaries import rows_per_chunk

_MARGIN = 0.25
_SEARCH_POINTS = 512


class Window:
    """`x` is one observation, and row `row` of each of `sets` is its set at a level."""

    def __init__(
        self, procedure: Procedure, x: Any, sets: Sequence[ConfidenceSets], row: int = 0
    ) -> None:
        self.procedure, self.x, self.row = procedure, procedure.observe(x), row
        self.space = procedure.space.of_interest
        self.sets = sorted(sets, key=lambda one: one.level)
        lower, upper = self.sets[-1].lower[row], self.sets[-1].upper[row]
        margin = _MARGIN * np.maximum(upper - lower, 1e-3 * (self.space.upper - self.space.lower))
        # An empty set has NaN limits, and gets the whole space.
        self.lower = np.fmax(lower - margin, self.space.lower)
        self.upper = np.fmin(upper + margin, self.space.upper)

    def axis(self, column: int, points: int) -> np.ndarray:
        name = self.space.names[column]
        if name in self.space.categories:
            return np.arange(len(self.space.categories[name]), dtype=np.float64)
        return np.linspace(self.lower[column], self.upper[column], points)

    def centre(self) -> np.ndarray:
        """The estimate or, where the space does not hold it, the least rejected θ."""
        estimate = self.sets[0].estimate[self.row]
        if self.space.holds(estimate[None])[0]:
            return estimate
        theta = place(self.space, sobol(_SEARCH_POINTS, len(estimate), 0))
        return theta[np.nan_to_num(self._at(theta)[0], nan=np.inf).argmin()]

    def over(self, axes: dict[int, np.ndarray]) -> np.ndarray:
        """The statistic, then each level's critical value, on the lattice of `axes` by column.

        Other parameters stay at the centre. Outside the space, all are NaN.
        """
        points = lattice(list(axes.values()))
        theta = np.tile(self.centre(), (len(points), 1))
        theta[:, list(axes)] = points
        return self._at(theta).reshape(-1, *map(len, axes.values()))

    def _at(self, theta: np.ndarray) -> np.ndarray:
        values = np.full((1 + len(self.sets), len(theta)), np.nan)
        held = np.flatnonzero(self.space.holds(theta))
        size = rows_per_chunk(self.x.parts[0][2].summary.shape[1])
        for inside in np.split(held, range(size, len(held), size)) if len(held) else ():
            values[0, inside] = self.procedure.statistic(self.x, theta[inside])
            for number, one in enumerate(self.sets, 1):
                values[number, inside] = self.procedure.critical_value(
                    self.x, theta[inside], one.level
                )
        return values
