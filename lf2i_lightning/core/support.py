"""The region that a table's labels cover."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from lf2i_lightning.core.saveable import Saveable

_MAX_POINTS, _MAX_VOXELS = 50_000, 4_000_000
_SHARE_TRIMMED, _NEIGHBOURS = 0.003, 10
_SHARE_LEFT_OUT, _MIN_RADIUS = 0.001, 0.02


def loneliest(labels: np.ndarray) -> np.ndarray:
    """A mask of the few rows of `labels` that lie where they are thinnest.

    They are too few to calibrate on, so keeping them would stretch nearly every set out to them.
    """
    unit = labels / np.where(np.ptp(labels, axis=0) > 0, np.ptp(labels, axis=0), 1)
    # Labels on a grid repeat, and are as dense as the grid is fine.
    points, index = np.unique(unit, axis=0, return_inverse=True)
    if len(points) <= _NEIGHBOURS:
        return np.zeros(len(labels), bool)
    gaps = KDTree(_thinned(points)).query(points, k=[_NEIGHBOURS + 1])[0][index, 0]
    return gaps > _lonely_gap(gaps, labels.shape[1])


def _lonely_gap(gaps: np.ndarray, dimensions: int) -> float:
    usual = np.median(gaps) * 20 ** (1 / dimensions)
    return float(max(np.quantile(gaps, 1 - _SHARE_TRIMMED, method="higher"), usual))


def _thinned(points: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(points)[:_MAX_POINTS]


class Support(Saveable):
    """The union of equal balls around `points`, in the unit cube of the space."""

    def __init__(self, points: np.ndarray, radius: float) -> None:
        self.points, self.radius = points, radius
        self._tree = KDTree(points)
        # A voxel that holds a point lies within its ball, which settles most queries at once.
        self._side = int(np.sqrt(points.shape[1]) / radius) + 1
        self._filled = None
        if self._side ** points.shape[1] <= _MAX_VOXELS:
            self._filled = np.zeros((self._side,) * points.shape[1], bool)
            self._filled[self._voxels(points[(abs(points - 0.5) <= 0.5 + 1e-9).all(1)])] = True

    @classmethod
    def around(cls, unit: np.ndarray, periodic: Sequence[int] = ()) -> "Support":
        """Balls wide enough that a new label like these is outside about once in 1,000 times.

        One that crosses the seam of a `periodic` column has a twin beyond the other face.
        """
        points = _thinned(np.unique(unit, axis=0))
        gaps = KDTree(points).query(points, k=2)[0][:, 1]
        radius = np.quantile(gaps, 1 - _SHARE_LEFT_OUT, method="higher")
        # Among evenly spread labels, chance must leave no holes.
        seamless = np.median(gaps) * 24 ** (1 / unit.shape[1])
        radius = float(max(radius, seamless, _MIN_RADIUS))
        for column in periodic:
            twins = points[abs(points[:, column] - 0.5) > 0.5 - radius]
            twins[:, column] -= np.sign(twins[:, column] - 0.5)
            points = np.vstack([points, twins])
        return cls(points, radius)

    def holds(self, unit: np.ndarray) -> np.ndarray:
        """For points of the cube."""
        held = (
            np.zeros(len(unit), bool) if self._filled is None else self._filled[self._voxels(unit)]
        )
        reach = self.radius * (1 + 1e-9)
        held[~held] = np.isfinite(self._tree.query(unit[~held], distance_upper_bound=reach)[0])
        return held

    def is_lonely(self, unit: np.ndarray) -> np.ndarray:
        """Which points of the cube have as few labels near as the loneliest labels do."""
        if len(self.points) <= _NEIGHBOURS:
            return np.zeros(len(unit), bool)
        return self._tree.query(unit, [_NEIGHBOURS])[0][:, 0] > self._lonely_gap

    @cached_property
    def _lonely_gap(self) -> float:
        gaps = self._tree.query(self.points, [_NEIGHBOURS + 1])[0][:, 0]
        return _lonely_gap(gaps, self.points.shape[1])

    def scatter(self, count: int, seed: int) -> np.ndarray:
        """Points over the region and a little beyond: half like the labels, half evenly."""
        rng, dimensions = np.random.default_rng(seed), self.points.shape[1]
        gaps = self._tree.query(self.points, [min(_NEIGHBOURS, len(self.points))])[0][:, 0]
        room = gaps.clip(1e-6, 2 * self.radius) ** dimensions
        centres = rng.choice(self.points, count, p=(room / room.sum() + 1 / len(room)) / 2)
        steps = rng.standard_normal(centres.shape) * self.radius / np.sqrt(dimensions)
        return (centres + steps * rng.random((count, 1)) ** 0.5).clip(0, 1)

    def _voxels(self, unit: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple((unit * self._side).astype(int).clip(0, self._side - 1).T)

    def project(self, columns: list[int]) -> "Support":
        return Support(np.unique(self.points[:, columns], axis=0), self.radius)
