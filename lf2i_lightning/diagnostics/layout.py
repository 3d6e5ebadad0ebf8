"""Where the diagnostic pairs lie: spread over the space, or repeated at fixed θ."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from lf2i_lightning.core.space import Space
from lf2i_lightning.diagnostics.variables import Variable

_MIN_REPEATS = 4


@dataclass(frozen=True)
class Partition:
    """Disjoint regions: `part` numbers each pair's, with −1 for none."""

    part: np.ndarray
    parts: int
    describe: Callable[[int], str]


class Layout:
    """The pairs' θ, `(N, all parameters)`, and any `covariates` such as conditions, in bins.

    `points` holds the fixed θ, `point` each pair's number among them, and `spread` marks the
    other pairs. Only those go into averages and curves, which repeats would distort.
    """

    def __init__(
        self, space: Space, theta: np.ndarray, covariates: Mapping[str, np.ndarray] | None = None
    ) -> None:
        self.space, self.theta = space, theta
        self.points, self.point = fixed_points(space, theta)
        self.spread = self.point < 0
        self.variables: dict[str, Variable] = {}
        for name, column in [*zip(space.names, theta.T, strict=True), *(covariates or {}).items()]:
            values = np.where(self.spread, column, np.nan)
            self.variables[name] = (
                Variable.categorical(name, values, space.categories[name])
                if name in space.categories
                else Variable.numeric(name, values, space.axes.get(name))
            )

    def describe_point(self, number: int) -> str:
        values = zip(self.space.names, self.points[number], strict=True)
        return ", ".join(f"{name} = {self.variables[name].text(value)}" for name, value in values)

    @cached_property
    def partitions(self) -> list[Partition]:
        """Every way of cutting up the pairs in which the worst coverage is sought."""
        variables = self.variables.values()
        return [
            Partition(self.point, len(self.points), self.describe_point),
            *(Partition(one.bins, len(one), one.describe) for one in variables),
            *(_cells(*two) for two in combinations([one.coarse() for one in variables], 2)),
        ]


def fixed_points(space: Space, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The θ that a design repeated on purpose, and each row's number among them, or −1.

    Categories and rounded labels repeat too, but then few of the other rows are unique.
    """
    points, point, repeats = np.unique(theta, axis=0, return_inverse=True, return_counts=True)
    is_fixed = (repeats >= _MIN_REPEATS) & space.holds(points)
    others = repeats[~is_fixed]
    designed = (
        space.support is None
        and is_fixed.sum() > 1
        and 0.1 * len(theta) <= others.sum() <= 0.9 * len(theta)
        and (others == 1).sum() >= 0.9 * others.sum()
    )
    is_fixed &= designed
    return points[is_fixed], np.where(is_fixed, is_fixed.cumsum() - 1, -1)[point]


def _cells(first: Variable, second: Variable) -> Partition:
    def describe(cell: int) -> str:
        row, column = divmod(cell, len(second))
        return f"{first.describe(row)}, {second.describe(column)}"

    known = (first.bins >= 0) & (second.bins >= 0)
    part = np.where(known, first.bins * len(second) + second.bins, -1)
    return Partition(part, len(first) * len(second), describe)
