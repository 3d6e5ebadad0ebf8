"""The windows through which the check looks, with what they hold counted all at once.

A window is a box over a few axes, a θ that repeats, or a range of a gauge g(u): the height along a
direction (a slab), the distance from a centre (a ball or a shell), or a learned quadratic.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import torch
from scipy.special import ndtri

from lf2i_lightning.calibrators.windows import best_window, window
from lf2i_lightning.core.designs import sobol, with_faces
from lf2i_lightning.core.distinct import distinct
from lf2i_lightning.core.seeds import seeded

# By the number of axes: the bins along each, and the boxes' widths in bins.
_BOXES = {
    1: (80, (1, 2, 4, 8, 16, 40, 80)),
    2: (18, (1, 2, 3, 4, 6, 9)),
    3: (14, (2, 3, 5, 7)),
    4: (8, (3, 4)),
    5: (7, (3, 4)),
}
_BINS, _WIDTHS = 64, (1, 2, 4, 8, 16, 32)
_GAUGES, _GAUGES_AT_ONCE = {2: 32, 3: 192}, 64
_FEWEST_REPEATS, _FEWEST_TO_LEARN = 30, 2000

#: Which rows of θ `(N, axes)` are in a window.
Membership = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Windows:
    """Windows of one `kind`, which limit `axes` and split `share` of the false alarms evenly.

    `sums[..., 0]` counts each one's pairs, and the rest those that each column of marks marks.
    """

    kind: str
    axes: tuple[int, ...]
    sums: np.ndarray
    share: float
    member: Callable[[Any, np.ndarray], np.ndarray]

    def at(self, index: Any) -> Membership:
        return partial(self.member, index)


class Ranks:
    """Maps each axis onto [0, 1], so that the rows of `even` are spread evenly along it."""

    def __init__(self, even: np.ndarray) -> None:
        self._sorted = np.sort(even, 0)

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        ranks = [
            np.searchsorted(own, axis) + np.searchsorted(own, axis, "right")
            for own, axis in zip(self._sorted.T, theta.T, strict=True)
        ]
        return np.stack(ranks, 1).clip(max=2 * len(self._sorted) - 1) / (2 * len(self._sorted))


def scan(
    theta: np.ndarray, marks: np.ndarray, ranks: Ranks, residual: np.ndarray
) -> Iterator[Windows]:
    """Every window, for boolean `marks` `(N, columns)`. Their shares add up to at most 1.

    One half of the pairs shows where `residual` is high, and only the other half is counted there.
    """
    dimensions, unit = theta.shape[1], ranks(theta)
    marked = [np.arange(len(theta)), *map(np.flatnonzero, marks.T)]
    yield from _repeats(theta, marked, 0.2)
    yield from _boxes(unit, marked, ranks, 0.8 if dimensions == 1 else 0.45)
    if dimensions == 1:
        return
    count = _GAUGES.get(dimensions, 512)
    directions, centres = ndtri(sobol(count, dimensions, 0)), with_faces(count, dimensions, 0)
    for start in range(0, count, _GAUGES_AT_ONCE):
        own = slice(start, start + _GAUGES_AT_ONCE)
        share = 0.125 * len(centres[own]) / count
        yield from _ranges("slab", partial(heights, directions[own]), unit, marked, ranks, share)
        yield from _ranges("ball", partial(distances, centres[own]), unit, marked, ranks, share)
    if len(theta) >= _FEWEST_TO_LEARN:
        with seeded(0):
            shown = torch.randperm(len(theta))[: len(theta) // 2]
            quadratic = best_window(
                torch.tensor(unit[shown]).float(), torch.tensor(residual[shown])
            )
        counted = [np.setdiff1d(rows, shown, assume_unique=True) for rows in marked]
        yield from _ranges(
            "learned window", partial(_nearness, quadratic), unit, counted, ranks, 0.1
        )


def heights(directions: np.ndarray, unit: np.ndarray) -> np.ndarray:
    return unit @ directions.T


def distances(centres: np.ndarray, unit: np.ndarray) -> np.ndarray:
    return torch.cdist(torch.from_numpy(unit), torch.from_numpy(centres)).numpy()


def _nearness(quadratic: torch.Tensor, unit: np.ndarray) -> np.ndarray:
    return window(torch.from_numpy(unit).float(), quadratic).numpy()[:, None]


def _tallies(cell: np.ndarray, cells: int, marked: list[np.ndarray]) -> np.ndarray:
    return np.stack([np.bincount(cell[rows].ravel(), minlength=cells) for rows in marked], -1)


def _repeats(theta: np.ndarray, marked: list[np.ndarray], share: float) -> Iterator[Windows]:
    points, point, repeats = (each.numpy() for each in distinct(torch.from_numpy(theta)))
    if len(fixed := np.flatnonzero(repeats >= _FEWEST_REPEATS)):
        sums, every = _tallies(point, len(points), marked)[fixed], tuple(range(theta.shape[1]))
        yield Windows(
            "point", every, sums, share, lambda at, new: (new == points[fixed[at]]).all(1)
        )


def _boxes(
    unit: np.ndarray, marked: list[np.ndarray], ranks: Ranks, share: float
) -> Iterator[Windows]:
    dimensions = unit.shape[1]
    sizes = [n for n in _BOXES if n == dimensions or n <= min(dimensions, 2 + (dimensions <= 7))]
    subspaces = [axes for size in sizes for axes in combinations(range(dimensions), size)]

    def member(axes: tuple[int, ...], width: int, start: Any, new: np.ndarray) -> np.ndarray:
        bins = (ranks(new)[:, axes] * _BOXES[len(axes)][0]).astype(int)
        return np.asarray(((bins >= start) & (bins < np.add(start, width))).all(1))

    for axes in subspaces:
        side, widths = _BOXES[len(axes)]
        shape, own = (side,) * len(axes), share / len(sizes) / len(widths)
        own /= math.comb(dimensions, len(axes))
        cell = np.ravel_multi_index(tuple((unit[:, axes] * side).astype(int).T), shape)
        cells = _tallies(cell, side ** len(axes), marked).reshape(*shape, -1)
        for width in widths:
            sums = _sliding_sums(cells, width, range(len(axes)))
            yield Windows("box", axes, sums, own, partial(member, axes, width))


def _ranges(
    kind: str,
    gauges: Callable[[np.ndarray], np.ndarray],
    unit: np.ndarray,
    marked: list[np.ndarray],
    ranks: Ranks,
    share: float,
) -> Iterator[Windows]:
    values = gauges(unit)
    low, step = values.min(0), np.ptp(values, axis=0) * 1.0001 / _BINS + 1e-12

    def member(width: int, at: Any, new: np.ndarray) -> np.ndarray:
        bins = ((gauges(ranks(new)) - low) / step).clip(0, _BINS - 1)[:, at[0]]
        return np.asarray((bins >= at[1]) & (bins < at[1] + width))

    cell = ((values - low) / step).astype(np.int32) + _BINS * np.arange(len(low), dtype=np.int32)
    cells = _tallies(cell, _BINS * len(low), marked).reshape(len(low), _BINS, -1)
    for width in _WIDTHS:
        sums, every = _sliding_sums(cells, width, [1]), tuple(range(unit.shape[1]))
        yield Windows(kind, every, sums, share / len(_WIDTHS), partial(member, width))


def _sliding_sums(cells: np.ndarray, width: int, axes: Any) -> np.ndarray:
    for axis in axes:
        total = np.moveaxis(cells, axis, 0).cumsum(0)
        sums = total[width - 1 :].copy()
        sums[1:] -= total[:-width]
        cells = np.moveaxis(sums, 0, axis)
    return cells
