"""The parts of a space in which fits move."""

import math
from collections.abc import Mapping
from itertools import product

import numpy as np

from lf2i_lightning.core.limits import MAX_CATEGORIES, refuse_above
from lf2i_lightning.core.space import Space

#: Integers are listed like categories while there are no more regions than this.
_MOST_LISTED = 16


class Region:
    """The cube of the parameters that a fit moves, with the others set to their `listed` values.

    A periodic axis runs on beyond the cube, so a fit crosses its seam like any other place.
    """

    def __init__(self, space: Space, listed: Mapping[str, float]) -> None:
        self.space, self.listed = space, listed
        self.names = [name for name in space.names if name not in listed]
        self._columns = space.columns(self.names)
        self.periodic, self.integer = (
            np.isin(self.names, kind) for kind in (space.periodic, space.integer)
        )
        self.lower, self.upper = 0 - 9.0 * self.periodic, 1 + 9.0 * self.periodic

    @classmethod
    def all_of(cls, space: Space) -> list["Region"]:
        listed = space.listed(space.names, _MOST_LISTED)
        count = math.prod(map(len, listed.values()))
        refuse_above(MAX_CATEGORIES, count, "combinations of categories", "fix some")
        rows = np.array(list(product(*listed.values())))
        if listed:
            rows = rows[space.select(list(listed)).admits(rows)]
        return [cls(space, dict(zip(listed, row, strict=True))) for row in rows]

    def __len__(self) -> int:
        return len(self.names)

    def theta(self, points: np.ndarray, free: np.ndarray | None = None) -> np.ndarray:
        """Within any constraint, if moving the axes that `free` marks can do that."""
        moving = self.names if free is None else np.array(self.names)[free].tolist()
        theta = self._in_box(points)
        return self.space.nearest(np.atleast_2d(theta), moving).reshape(theta.shape)

    def snapped(self, points: np.ndarray, free: np.ndarray | None = None) -> np.ndarray:
        """The points that stand for the `theta` of these."""
        points = points.clip(self.lower, self.upper)
        if not (self.integer.any() or self.space.is_constrained):
            return points
        return self.beside(self.point(self.theta(points, free)), points)

    def beside(self, points: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The same θ, within half a turn of `others`."""
        return points - np.round(points - others) * self.periodic

    def cells(self, point: np.ndarray) -> np.ndarray:
        """The step to the next integer along each axis; 0 along a continuous one."""
        slopes = self.space.slopes(self.space.to_cube(self._in_box(point)))
        return self.integer / slopes[self._columns]

    def admits(self, tested: np.ndarray) -> bool:
        given = dict(zip(self.space.interest, tested, strict=True))
        if any(self.listed.get(name, value) != value for name, value in given.items()):
            return False
        given |= self.listed
        return not self.space.is_constrained or bool(
            self.space.select(list(given)).admits(np.array([list(given.values())]), True)[0]
        )

    def held(self, tested: np.ndarray | None) -> np.ndarray:
        """A point with the parameters of interest at `tested`, and NaN for those that are free."""
        theta = np.full(len(self.space.names), np.nan)
        if tested is not None:
            theta[self.space.columns(self.space.interest)] = tested
        return self.point(theta)

    def point(self, theta: np.ndarray) -> np.ndarray:
        return self.space.to_cube(theta)[..., self._columns]

    def _in_box(self, points: np.ndarray) -> np.ndarray:
        cube = np.zeros((*points.shape[:-1], len(self.space.names)))
        cube[..., self._columns] = points
        theta = self.space.from_cube(cube)
        theta[..., self.space.columns(list(self.listed))] = list(self.listed.values())
        return theta
