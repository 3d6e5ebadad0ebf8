"""The part of a space in which a fit moves."""

from collections.abc import Sequence

import numpy as np

from lf2i_lightning.core.space import Space


class Region:
    """The unit cube of the continuous parameters, with each categorical one set to a category."""

    def __init__(self, space: Space, categories: Sequence[int]) -> None:
        self.space, self.categories = space, dict(zip(space.categories, categories, strict=True))
        self.names = [name for name in space.names if name not in space.categories]
        self._columns = space.columns(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def theta(self, points: np.ndarray) -> np.ndarray:
        cube = np.zeros((*points.shape[:-1], len(self.space.names)))
        cube[..., self._columns] = points
        theta = self.space.from_cube(cube)
        theta[..., self.space.columns(list(self.categories))] = list(self.categories.values())
        return theta

    def admits(self, tested: np.ndarray) -> bool:
        given = zip(self.space.interest, tested, strict=True)
        return all(self.categories.get(name, value) == value for name, value in given)

    def held(self, tested: np.ndarray | None) -> np.ndarray:
        """A point with the parameters of interest at `tested`, and NaN for those that are free."""
        theta = np.full(len(self.space.names), np.nan)
        if tested is not None:
            theta[self.space.columns(self.space.interest)] = tested
        return self.space.to_cube(theta)[self._columns]

    def point(self, theta: np.ndarray) -> np.ndarray:
        return self.space.to_cube(theta)[self._columns]
