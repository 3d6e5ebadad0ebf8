"""The region that a table's labels cover."""

import numpy as np
from scipy.spatial import KDTree

from lf2i_lightning.saveable import Saveable

_MAX_POINTS = 50_000
_SHARE_LEFT_OUT = 0.002
_MIN_RADIUS = 0.02
_SHARE_TRIMMED, _NEIGHBOURS = 0.003, 10


def loneliest(labels: np.ndarray) -> np.ndarray:
    """A mask of the few labels in a thin tail.

    They are too few to calibrate on, so keeping them would stretch nearly every set out to them.
    """
    values, index = np.unique(labels, return_inverse=True)
    ranked = np.sort(labels)[:, None]
    gaps = KDTree(ranked).query(values[:, None], k=[_NEIGHBOURS + 1])[0][index, 0]
    bar = max(np.quantile(gaps, 1 - _SHARE_TRIMMED, method="higher"), 10 * np.median(gaps))
    return (gaps > bar) & (len(values) > _NEIGHBOURS)


class Support(Saveable):
    """The union of equal balls around `points`, in the unit cube of the space."""

    def __init__(self, points: np.ndarray, radius: float) -> None:
        self.points, self.radius = points, radius
        self._tree = KDTree(points)

    @classmethod
    def around(cls, unit: np.ndarray) -> "Support":
        """Balls wide enough that a new label is outside about once in 500 times."""
        points = np.unique(unit, axis=0)
        if len(points) > _MAX_POINTS:
            points = np.random.default_rng(0).permutation(points)[:_MAX_POINTS]
        gaps = KDTree(points).query(points, k=2)[0][:, 1]
        radius = np.quantile(gaps, 1 - _SHARE_LEFT_OUT, method="higher")
        return cls(points, max(float(radius), _MIN_RADIUS))

    def holds(self, unit: np.ndarray) -> np.ndarray:
        reach = self.radius * (1 + 1e-9)
        return np.isfinite(self._tree.query(unit, distance_upper_bound=reach)[0])

    def project(self, columns: list[int]) -> "Support":
        return Support(np.unique(self.points[:, columns], axis=0), self.radius)
