"""Whether a narrow observation, or a dataset, is like any that calibration saw."""

import numpy as np
import torch
from scipy.spatial import KDTree

from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.networks.scaling import decade_units
from lf2i_lightning.statistics.summaries import Summaries, coarsened

_REFERENCES = 8192
_DIRECTIONS = 5


class Typicality(Saveable):
    """Typical rows are near the range seen in every column, and near some reference row.

    Distances along a column with one of the `units` are in asinh(x / unit), as it spans decades.
    """

    def __init__(
        self,
        bounds: np.ndarray,
        scaling: np.ndarray,
        directions: np.ndarray,
        references: np.ndarray,
        radius: float,
        units: np.ndarray | None = None,
    ) -> None:
        self.bounds, self.scaling, self.directions = bounds, scaling, directions
        self.radius, self.units = radius, units
        self._tree = KDTree(references)

    @classmethod
    def of(cls, summaries: Summaries, counted: bool = False) -> "Typicality":
        """If the first column is a `counted` size, 0 is typical only where it was seen."""
        rows = _features(summaries)
        lower, upper = np.nan_to_num([np.fmin.reduce(rows), np.fmax.reduce(rows)])
        slack = (upper - lower) / 2 + 1e-6 * np.maximum(abs(lower), abs(upper))
        chosen = np.random.default_rng(0).permutation(len(rows))[:_REFERENCES]
        rows = np.where(np.isnan(rows[chosen]), (lower + upper) / 2, rows[chosen])
        units = decade_units(torch.from_numpy(rows)).numpy()
        rows = _warped(rows, units)
        low, centre, high = np.quantile(rows, [0.05, 0.5, 0.95], axis=0)
        spread = np.where(
            high > low, high - low, np.ptp(_warped(np.stack([lower, upper]), units), axis=0)
        )
        scaling = np.stack([centre, np.where(spread > 0, spread, np.inf)])
        scaled = _scale(rows, scaling)
        directions = np.linalg.eigh(scaled.T @ scaled)[1][:, -_DIRECTIONS:]
        references = np.unique(_project(scaled, directions).astype(np.float32), axis=0)
        gaps = KDTree(references).query(references, k=2)[0][:, 1]
        radius = max(3 * np.quantile(gaps, 0.999, method="higher"), 0.15)
        bounds = np.stack([lower - slack, upper + slack])
        bounds[0] = np.where((units > 0) & (lower > 0), lower / 2, bounds[0])
        if counted and lower[0]:
            bounds[0, 0] = max(bounds[0, 0], 1)
        return cls(bounds, scaling, directions, references, radius, units)

    def holds(self, summaries: Summaries, *_: object) -> np.ndarray:
        rows = _features(summaries, self.bounds.shape[1])
        if rows.shape[1] != self.bounds.shape[1]:  # another statistic, put in for comparison
            return np.ones(len(rows), bool)
        in_range = ~((rows < self.bounds[0]) | (rows > self.bounds[1])).any(1)
        rows = np.where(np.isnan(rows), self.bounds.mean(0), rows.clip(*self.bounds))
        points = _project(_scale(_warped(rows, self.units), self.scaling), self.directions)
        return in_range & np.isfinite(self._tree.query(points, distance_upper_bound=self.radius)[0])


def _features(summaries: Summaries, width: int | None = None) -> np.ndarray:
    if summaries.x.shape[1]:
        return summaries.x.numpy()
    if width in (None, (coarse := coarsened(summaries.summary)).shape[1]):
        return coarse.numpy()
    return summaries.summary[:, :: 1 + summaries.summary.shape[1] // 512].numpy()  # as in format 2


def _warped(rows: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    if units is None or not units.any():
        return rows
    return np.where(units > 0, np.arcsinh(rows / np.where(units > 0, units, 1)), rows)


def _scale(rows: np.ndarray, scaling: np.ndarray) -> np.ndarray:
    return np.arcsinh((rows - scaling[0]) / scaling[1])


def _project(scaled: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The main directions, and the length of what they leave out."""
    along = scaled @ directions
    rest = np.linalg.norm(scaled - along @ directions.T, axis=1)
    return np.column_stack([along, rest])
