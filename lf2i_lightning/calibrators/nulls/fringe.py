"""How a statistic grows where a table's labels thin out.

An estimator learns the shape of its labels, so T rises steeply across their edge: too steeply for
any smooth function of θ that a few pairs could fit. Against the distance to nearby labels the rise
is smooth, and much the same all round the edge, so every fringe pair helps to measure it.
"""

from functools import cached_property

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from scipy.spatial import KDTree
from scipy.stats import binom
from torch import Tensor

from lf2i_lightning.calibrators.base import Coordinates
from lf2i_lightning.calibrators.nulls.surfaces import GridSurface, Nodes
from lf2i_lightning.core.saveable import Saveable

_NEIGHBOURS = (8, 12, 16, 24)
_MOST_LABELS = 20_000
# Bands of pairs, from the most crowded to the loneliest, and the fewest pairs in one.
_BANDS, _FEWEST = (0, 0.3, 0.55, 0.75, 0.87, 0.95, 0.985), 80
# A band of so many pairs counts as much as the trend.
_TRUSTED = 200
# By dimension: the nodes along each axis of a lattice that spares the search for neighbours.
_SIDES = {2: 129, 3: 41}


class Fringe(Saveable):
    """y's `location` and `scale` at each of the `gaps`, the log distance to nearby `labels`."""

    def __init__(
        self, labels: np.ndarray, gaps: np.ndarray, location: np.ndarray, scale: np.ndarray
    ) -> None:
        self.labels, self.gaps, self.location, self.scale = labels, gaps, location, scale
        self._tree = KDTree(labels)

    @classmethod
    def fitted(cls, points: Tensor, y: Tensor) -> "Fringe | None":
        """None unless y is clearly larger on the fringe of `points`, the parameters of interest.

        Along one axis a table is fine enough. Tied values would not survive a shift, and labels on
        a grid have no fringe.
        """
        labels, values = points[:_MOST_LABELS].numpy().copy(), y[: 5 * _MOST_LABELS].numpy()
        bands = [band for band in _BANDS if (1 - band) * len(values) >= _FEWEST]
        if points.shape[1] < 2 or len(bands) < 4:
            return None
        if any(len(np.unique(each, axis=0)) < 0.5 * len(each) for each in (labels, values)):
            return None
        gaps = _gaps(KDTree(labels), points[: len(values)].numpy())
        parts = np.split(np.argsort(gaps), (np.array(bands[1:]) * len(gaps)).astype(int))
        beyond = values[gaps > np.quantile(gaps, 0.93)] > np.quantile(values, 0.9)
        if beyond.sum() <= max(0.15 * len(beyond), binom.isf(1e-3, len(beyond), 0.1)):
            return None
        sizes = np.array([len(part) for part in parts])
        low, middle, high = np.array([np.quantile(values[p], [0.2, 0.6, 0.9]) for p in parts]).T
        middle, high = (isotonic_regression(each, weights=sizes).x for each in (middle, high))
        centres = np.array([np.median(gaps[part]) for part in parts])
        # A few wild labels can swell the tail of a small band, so it leans on the trend of all.
        own = np.log((high - middle).clip(0.2 * np.median(high - low)))
        trend = np.polyval(np.polyfit(centres, own, 1, w=np.sqrt(sizes)), centres)
        scale = np.exp(trend + (own - trend) * sizes / (sizes + _TRUSTED))
        return cls(labels, centres, middle, scale)

    def flatten(self, y: Tensor, at: Coordinates) -> Tensor:
        location, scale = self._at(at)
        return (y - location) / scale

    def restore(self, flat: Tensor, at: Coordinates) -> Tensor:
        location, scale = self._at(at)
        return location + scale * flat

    def _at(self, at: Coordinates) -> list[Tensor]:
        at = at[: self.labels.shape[1]]
        if len(at) in _SIDES:
            return [surface.at(at)(torch.tensor(0)).double() for surface in self._lattices]
        return self._near(torch.stack(torch.broadcast_tensors(*at), -1))

    def _near(self, points: Tensor) -> list[Tensor]:
        gaps = _gaps(self._tree, points.numpy(), reach=3 * np.exp(self.gaps[-1]))
        return [
            torch.from_numpy(np.interp(gaps, self.gaps, y)) for y in (self.location, self.scale)
        ]

    @cached_property
    def _lattices(self) -> list[GridSurface]:
        axes = [np.linspace(0, 1, _SIDES[self.labels.shape[1]])] * self.labels.shape[1]
        return [GridSurface(axes, each[:, None]) for each in self._near(Nodes.on(axes).points)]


def _gaps(tree: KDTree, points: np.ndarray, reach: float = np.inf) -> np.ndarray:
    distances = tree.query(points, _NEIGHBOURS, distance_upper_bound=reach)[0]
    return np.log(distances.clip(max=reach).mean(-1) + 1e-9)
