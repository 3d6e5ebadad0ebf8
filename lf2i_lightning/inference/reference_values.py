"""Saved values of T, by which `load` knows a user's own code again.

T is recorded at 2,048 points (x, θ) spread over the space, so a change in 1% of it meets about 20.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from lf2i_lightning import storage
from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.designs import place, sobol
from lf2i_lightning.core.events import Events, join, varies
from lf2i_lightning.core.pairs import Pairs, Rows, as_array
from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.core.shapes import Shape
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.batches import subsample
from lf2i_lightning.protocols import Statistic
from lf2i_lightning.statistics.summaries import observe, rows_per_chunk, score_rows

_POINTS, _CANDIDATES = 2048, 50_000
#: The most values of x that are saved.
_VALUES = 2**19
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class ReferenceValues(Saveable):
    """T = `values[i]` at `theta[i]` and row i of `x`; NaN where it is not to be compared.

    With `sources`, the observation takes `shares[i]` of its cells from row `sources[i, 0]` and
    the rest from row `sources[i, 1]`, so that a few wide rows stand for all those between them.
    """

    x: Any
    theta: np.ndarray
    values: np.ndarray
    sources: np.ndarray | None = None
    shares: np.ndarray | None = None

    def evaluate(self, statistic: Statistic) -> np.ndarray:
        shape, parts = self.x.shape[1:], []
        statistic = statistic.for_shape(shape)
        with seeded(0):
            for rows in chunks(len(self.theta), rows_per_chunk(self.x.size // len(self.x))):
                summaries = observe(statistic, self._observations(rows))
                values = score_rows(
                    statistic, summaries.summary, torch.from_numpy(self.theta[rows])
                )
                parts.append(values.masked_fill(~summaries.valid, torch.nan).numpy())
        return np.concatenate(parts)

    def agrees(self, values: np.ndarray) -> np.ndarray:
        """For each value that is to be compared, whether `values` has it but for rounding."""
        # The lower values are those near the true θ, whose spread is the scale that matters.
        finite, known = self.values[np.isfinite(self.values)], ~np.isnan(self.values)
        scale = np.ptp(np.quantile(finite, [0.05, 0.4])) if len(finite) else 0
        return np.isclose(values[known], self.values[known], 1e-3, 1e-3 * scale)

    def _observations(self, rows: slice) -> Any:
        if self.sources is None or self.shares is None:
            return self.x[rows].copy()
        if isinstance(self.x, Events):
            return self.x[self.sources[rows, 0]]
        flat, (first, second) = self.x.reshape(len(self.x), -1), self.sources[rows].T
        from_first = np.arange(flat.shape[1]) * _GOLDEN % 1 < self.shares[rows, None]
        return np.where(from_first, flat[first], flat[second]).reshape(-1, *self.x.shape[1:])


def reproduces(statistic: Statistic, references: Sequence[ReferenceValues]) -> bool:
    agrees = np.concatenate([each.agrees(each.evaluate(statistic)) for each in references])
    # Another machine's rounding may tip a point or two over a step of T.
    return (~agrees).sum() <= len(agrees) // 1000


class ReferenceRows:
    """Keeps a spread of the calibration pairs as they pass, if the statistic has a user's code."""

    def __init__(self, statistic: Statistic, space: Space) -> None:
        self.statistic, self.space = statistic, space
        self._wanted = storage.holds_own_code(statistic)
        self._kept: dict[Shape, Pairs] = {}
        self._room: dict[Shape, int] = {}
        design = place(space, sobol(16 * _POINTS if self._wanted else 1, len(space.names), 0))
        self._design = design[space.holds(design)][:_POINTS]

    def add(self, theta: np.ndarray, x: Rows) -> None:
        if not (self._wanted and len(theta)):
            return
        shape = tuple(x.shape[1:])
        width = x.size // len(x) if isinstance(x, Events) else math.prod(shape)
        room = self._room.setdefault(shape, min(_POINTS, max(_VALUES // max(width, 1), 4)))
        rows = self._spread(theta, room)
        theta, x = theta[rows], x[rows] if isinstance(x, Events) else as_array(x[rows], "x")
        if (old := self._kept.get(shape)) is not None:
            theta, x = np.concatenate([old.theta, theta]), join([old.x, x])
        kept = Pairs(theta, x).take(self._spread(theta, room))
        self._kept[shape] = replace(kept, x=join([kept.x]))  # a copy, so that all else is let go

    def values(self) -> list[ReferenceValues] | None:
        """One entry for each shape of x, which share the points and the room in the file."""
        return [self._values(shape, len(self._kept)) for shape in self._kept] or None

    def _values(self, shape: Shape, parts: int) -> ReferenceValues:
        count, room = max(_POINTS // parts, 16), max(self._room[shape] // parts, 2)
        pairs = self._kept[shape].take(self._spread(self._kept[shape].theta, room))
        design = np.concatenate([self._design, pairs.theta])
        design = design[np.arange(count) % len(design)]
        sources, shares = np.tile(np.arange(count)[:, None] % len(pairs), 2), np.ones(count)
        theta = pairs.theta[sources[:, 0]]
        if self._room[shape] < _POINTS and len(pairs) > 1 and not varies(shape):
            sources, shares = _between(*map(self.space.to_unit, (pairs.theta, design)))
            theta = design.copy()
        # Inversion reads T far from the true θ too.
        rng = np.random.default_rng(0)
        theta[rng.permutation(count)[: count // 2]] = design[: count // 2]
        theta = theta[:, self.space.columns(self.space.interest)]
        found = ReferenceValues(join([pairs.x]), theta, np.zeros(0), sources, shares)
        values, again = found.evaluate(self.statistic), found.evaluate(self.statistic)
        repeats = np.isclose(values, again, 1e-5, 0)
        return replace(found, values=np.where(repeats, values, np.nan))

    def _spread(self, theta: np.ndarray, count: int) -> np.ndarray:
        """At most `count` rows: half evenly over the space, and the rest as the labels lie."""
        rows = subsample(len(theta), _CANDIDATES)
        if len(rows) <= count:
            return rows
        unit = self.space.to_unit(theta[rows])
        outermost = np.column_stack([unit.argmin(0), unit.argmax(0)]).ravel()
        nearest = KDTree(unit).query(self.space.to_unit(self._design[: count // 2]))[1]
        even = np.unique(rows[np.r_[outermost, nearest][: count // 2]])
        others = np.setdiff1d(rows, even)
        return np.union1d(even, others[subsample(len(others), count - len(even))])


def _between(rows: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each point: its nearest row, the row whose line to that passes closest, and the share."""
    first = KDTree(rows).query(points)[1]
    offsets, lengths = points - rows[first], cdist(rows[first], rows, "sqeuclidean")
    along = offsets @ rows.T - (offsets * rows[first]).sum(1, keepdims=True)
    steps = (along / (lengths + 1e-30)).clip(0, 1)
    # Of rows in one line, the nearest is taken.
    second = (steps * (2 * along - steps * lengths) * (1 - 1e-6 * lengths)).argmax(1)
    return np.column_stack([first, second]), 1 - steps[np.arange(len(points)), second]
