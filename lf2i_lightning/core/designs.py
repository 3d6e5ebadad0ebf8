"""Where to put parameter values. A uniform draw never reaches a face, so these add them."""

import numpy as np
from scipy.stats import qmc

from lf2i_lightning.core.space import Space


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


def place(space: Space, unit: np.ndarray) -> np.ndarray:
    """Points of the unit cube as θ. Each category of a parameter gets an equal part of its axis."""
    theta = space.from_unit(unit)
    for name, labels in space.categories.items():
        column = space.names.index(name)
        theta[:, column] = np.minimum(unit[:, column] * len(labels) // 1, len(labels) - 1)
    return theta
