"""Where to put parameter values. A uniform draw never reaches a face, so these add them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from scipy.stats import qmc

if TYPE_CHECKING:
    from lf2i_lightning.core.space import Space

#: One in so many of a design's points outside a constraint goes onto its border.
_TO_BORDER = 8


def sobol(count: int, dimensions: int, seed: int) -> np.ndarray:
    """`count` evenly spread points in the open unit cube."""
    if dimensions == 0:
        return np.zeros((count, 0))
    power = max(count - 1, 1).bit_length()
    points = qmc.Sobol(dimensions, rng=seed).random_base2(power)[:count]
    return points.clip(1e-9, 1 - 1e-9)


def with_faces(count: int, dimensions: int, seed: int, share: float = 0.15) -> np.ndarray:
    """Evenly spread points of the closed cube; `share` of each coordinate is on a face."""
    points = ((sobol(count, dimensions, seed) - share / 2) / (1 - share)).clip(0, 1)
    corners = min(2**dimensions, count // 8)
    rng = np.random.default_rng(seed)
    codes = rng.choice(2**dimensions, corners, replace=False)
    points[count - corners :] = (codes[:, None] >> np.arange(dimensions)) & 1
    return points


def near_faces(count: int, dimensions: int, seed: int) -> np.ndarray:
    """`with_faces`, with half of what is on a face moved just inside, evenly in the logarithm.

    A statistic may change fastest there, and the face itself, where it may be constant, hides that.
    """
    points, rng = with_faces(count, dimensions, seed), np.random.default_rng(seed)
    depth = 10 ** rng.uniform(-3.5, -1.5, points.shape) * (rng.random((count, 1)) < 0.5)
    return np.where(points == 0, depth, np.where(points == 1, 1 - depth, points))


def lattice(axes: list[np.ndarray]) -> np.ndarray:
    """Every combination of the axes' values, `(points, len(axes))`, the last axis fastest."""
    if not axes:
        return np.zeros((1, 0))
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))


def in_box(space: "Space", cube: np.ndarray) -> np.ndarray:
    """Points of the cube as θ, constraint or not. Each category gets an equal part of its axis."""
    theta = space.from_cube(cube)
    for name, labels in space.categories.items():
        column = space.names.index(name)
        theta[:, column] = np.minimum(cube[:, column] * len(labels) // 1, len(labels) - 1)
    return theta


def place(
    space: "Space", cube: np.ndarray, categories: Mapping[str, int] | None = None
) -> np.ndarray:
    """A design as θ of the space, one for each point, with any given `categories`.

    A constraint's border is a face too. So of the points outside it, those on a face of the cube
    and a few more go onto the border, and the others are drawn again.
    """
    categories = categories or {}
    fixed = space.columns(list(categories))

    def placed(points: np.ndarray) -> np.ndarray:
        theta = in_box(space, points)
        theta[:, fixed] = list(categories.values())
        return theta

    theta = placed(cube)
    if space.constraint is None or not len(cube):
        return theta
    rng = np.random.default_rng(cube[:4].astype(np.float64).view(np.uint64).ravel())
    rows = np.flatnonzero(~space.admits(theta) & (cube % 1 != 0).all(1))
    rows = rows[rng.random(len(rows)) > 1 / _TO_BORDER]
    for _ in range(int(5 / space.constraint.share)):
        theta[rows] = placed(rng.random((len(rows), cube.shape[1])))
        if not len(rows := rows[~space.admits(theta[rows])]):
            break
    return space.nearest(theta, [name for name in space.names if name not in categories])
