"""The part of the space around one observation's sets, and the test's outcome across it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lf2i_lightning.core.designs import lattice, place, sobol
from lf2i_lightning.core.space import Space
from lf2i_lightning.inference.procedure import Procedure
from lf2i_lightning.inference.sets import ConfidenceSets
from lf2i_lightning.statistics.summaries import rows_per_chunk

_MARGIN = 0.25
_SEARCH_POINTS, _LISTED = 512, 30


def limits_around(sets: ConfidenceSets, row: int, margin: float) -> tuple[np.ndarray, np.ndarray]:
    """A set's limits, wider by the share `margin`. One that is empty, or crosses a seam, gets the
    whole range."""
    space = sets.space
    lower, upper = space.to_cube(np.stack([sets.lower[row], sets.upper[row]]))
    reach = np.where(lower <= upper, margin * np.maximum(upper - lower, 1e-3), np.nan)
    reach += np.isin(space.names, space.integer) / space.slopes(np.nan_to_num(lower))
    return space.from_cube(np.fmax(lower - reach, 0)), space.from_cube(np.fmin(upper + reach, 1))


def spans_decades(space: Space, name: str, lower: float, upper: float) -> bool:
    """Whether that part of a parameter's range is best drawn on a logarithmic scale."""
    return (name in space.log or name in space.warps) and 0 < 30 * lower < upper


def drawn_spans(space: Space, name: str, pieces: np.ndarray) -> np.ndarray:
    """Intervals `(N, 2)`: in two parts if they cross the seam, and with some width for integers."""
    axis, crosses = space.axes[name], pieces[:, 0] > pieces[:, 1]
    before, after = pieces.copy(), pieces[crosses]
    before[crosses, 1], after[:, 0] = axis.upper, axis.lower
    return np.vstack([before, after]) + axis.integer * np.array([-0.4, 0.4])


class Window:
    """`x` is one observation, and row `row` of each of `sets` is its set at a level."""

    def __init__(
        self, procedure: Procedure, x: Any, sets: Sequence[ConfidenceSets], row: int = 0
    ) -> None:
        self.procedure, self.x, self.row = procedure, procedure.observe(x), row
        self.space = procedure.space.of_interest
        self.sets = sorted(sets, key=lambda one: one.level)
        self.lower, self.upper = limits_around(self.sets[-1], row, _MARGIN)

    def lists(self, column: int) -> bool:
        """Whether a parameter is shown value by value: a categorical one, or a few integers."""
        name, count = self.space.names[column], self.upper[column] - self.lower[column] + 1
        return name in self.space.categories or (name in self.space.integer and count <= _LISTED)

    def axis(self, column: int, points: int) -> np.ndarray:
        name = self.space.names[column]
        if name in self.space.categories:
            return np.arange(len(self.space.categories[name]), dtype=np.float64)
        ends = self.lower[column], self.upper[column]
        if self.lists(column):
            return np.arange(ends[0], ends[1] + 1)
        values = (np.geomspace if spans_decades(self.space, name, *ends) else np.linspace)(
            *ends, points
        )
        return values.round() if name in self.space.integer else values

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
