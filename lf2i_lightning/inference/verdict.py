"""One test for under-coverage anywhere in the space, at all levels together.

Windows of many sizes slide over every axis, pair and triple of axes, and a θ that repeats is a
window too. Each gets an exact binomial test, and a share of the false-alarm rate; the shares
add up to `FALSE_ALARMS`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import bdtrc

from lf2i_lightning.core.saveable import Saveable

FALSE_ALARMS = 0.01
#: Enough to find a 10-point hole in a tenth of the space at the 90% level, nine times in ten.
PAIRS_TO_PASS = 5000
# By the number of axes: the bins along each, and the windows' widths in bins.
_WINDOWS = {
    1: (80, (1, 2, 4, 8, 16, 40, 80)),
    2: (18, (1, 2, 3, 4, 6, 9)),
    3: (14, (2, 3, 5, 7)),
    4: (6, (2, 3)),
    5: (5, (2, 3)),
}
# The repeats that make a θ a window, and the share of the false alarms for all such.
_FEWEST_REPEATS, _FIXED_SHARE = 30, 0.25

#: Windows of one kind: the axes that they limit; for each, its count of pairs and its misses at
#: each level; the rows in the window at an index; and their share of the false alarms.
Family = tuple[tuple[int, ...], np.ndarray, Callable[[Any], np.ndarray], float]


def tolerance(level: float) -> float:
    """The shortfall in coverage that is not held against a procedure."""
    return min(0.01, (1 - level) / 2)


@dataclass(frozen=True)
class Shortfall:
    """The most significant window: its `rows`, the `axes` that it limits, and its corrected p."""

    rows: np.ndarray
    axes: tuple[int, ...]
    level: float
    coverage: float
    p_value: float


@dataclass(frozen=True)
class Check(Saveable):
    """`where` bounds the region that failed, and `level` and `coverage` say how."""

    verdict: str
    pairs: int
    where: dict[str, Any] | None = None
    level: float | None = None
    coverage: float | None = None
    #: Whether a first check failed, so that this is the repaired procedure's, on fresh pairs.
    repaired: bool = False

    @property
    def tolerance(self) -> float:
        return tolerance(0.9)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"tolerance": self.tolerance, "false_alarms": FALSE_ALARMS}

    def describe(self) -> str:
        after = " A first check failed, and the thresholds were raised there." * self.repaired
        if self.verdict == "pass":
            return (
                f"On {self.pairs:,} unused pairs, no region covers significantly less than claimed "
                f"(tolerance: 1 point, or half of 1 − level if that is smaller).{after}"
            )
        if self.verdict == "inconclusive":
            return (
                f"No under-coverage showed on {self.pairs:,} unused pairs, but a pass takes "
                f"{PAIRS_TO_PASS:,} that reach every part of the space.{after}"
            )
        limits = (
            f"{name} in {bound}"
            if isinstance(bound[0], str)
            else "{1:.4g} ≤ {0} ≤ {2:.4g}".format(name, *bound)
            for name, bound in (self.where or {}).items()
        )
        return (
            f"Sets at level {self.level} cover only {self.coverage:.3f} where "
            f"{' and '.join(limits)} ({self.pairs:,} unused pairs in all).{after}"
        )


def check_coverage(
    theta: np.ndarray,
    covered: np.ndarray,
    levels: Sequence[float],
    names: Sequence[str],
    spans_space: bool = True,
) -> Check:
    """`theta` `(N, names)` may hold conditions too; `covered` is `(N, levels)`."""
    worst = worst_shortfall(theta, covered, levels)
    if worst is None or worst.p_value >= FALSE_ALARMS:
        enough = spans_space and len(theta) >= PAIRS_TO_PASS
        return Check("pass" if enough else "inconclusive", len(theta))
    inside = theta[worst.rows]
    where = {names[i]: [float(inside[:, i].min()), float(inside[:, i].max())] for i in worst.axes}
    return Check("fail", len(theta), where, worst.level, worst.coverage)


def worst_shortfall(
    theta: np.ndarray, covered: np.ndarray, levels: Sequence[float]
) -> Shortfall | None:
    """None if no window is short by more than the tolerance."""
    if not len(theta):
        return None
    allowed = np.array([1 - level + tolerance(level) for level in levels]).clip(max=1)
    missed = ~covered.reshape(len(theta), -1)
    best, strongest = None, (np.inf, 0.0)
    for axes, sums, rows_of, share in _windows(theta, missed):
        count, misses = sums[..., :1], sums[..., 1:]
        excess = (misses - count * allowed) / np.sqrt(count * allowed * (1 - allowed) + 1e-9)
        p_value = np.ones(misses.shape)
        short = np.nonzero(excess > 0)
        p_value[short] = bdtrc(misses[short] - 1, count[short[:-1]][:, 0], allowed[short[-1]])
        # Far out, p underflows to zero, and the excess says which window is worse.
        tied = np.where(p_value == p_value.min(), excess, -np.inf)
        *start, level = index = np.unravel_index(tied.argmax(), tied.shape)
        strength = (p_value[index] * p_value.size / share, -excess[index])
        if excess[index] > 0 and strength < strongest:
            rows = rows_of(start)
            coverage = float(1 - missed[rows, level].mean())
            best = Shortfall(rows, axes, levels[int(level)], coverage, float(strength[0]))
            strongest = strength
    return best


def _windows(theta: np.ndarray, missed: np.ndarray) -> Iterator[Family]:
    subspaces = list(_subspaces(theta.shape[1]))
    _, point, repeats = np.unique(theta, axis=0, return_inverse=True, return_counts=True)
    fixed = np.flatnonzero(repeats >= _FEWEST_REPEATS)
    share = (1 - _FIXED_SHARE * bool(len(fixed))) / len(subspaces)

    def tallies(part: np.ndarray, parts: int) -> np.ndarray:
        return np.stack([np.bincount(part, w, parts) for w in (None, *missed.T)], -1).astype(int)

    if len(fixed):
        every, sums = tuple(range(theta.shape[1])), tallies(point, len(repeats))[fixed]
        yield every, sums, lambda at: point == fixed[at[0]], _FIXED_SHARE
    ranks = np.stack([np.searchsorted(np.sort(axis), axis) for axis in theta.T], 1) / len(theta)
    for axes in subspaces:
        side, widths = _WINDOWS[len(axes)]
        bins, shape = (ranks[:, axes] * side).astype(int), (side,) * len(axes)
        cells = tallies(np.ravel_multi_index(tuple(bins.T), shape), side ** len(axes))
        for width in widths:
            sums = _window_sums(cells.reshape(*shape, -1), width)
            yield axes, sums, partial(_in_window, bins, width), share / len(widths)


def _in_window(bins: np.ndarray, width: int, start: Any) -> np.ndarray:
    return np.asarray(((bins >= start) & (bins < np.add(start, width))).all(1))


def _subspaces(dimensions: int) -> Iterator[tuple[int, ...]]:
    for size in _WINDOWS:
        if size <= 2 or size == dimensions or (size == 3 and dimensions <= 7):
            yield from combinations(range(dimensions), size)


def _window_sums(tallies: np.ndarray, width: int) -> np.ndarray:
    for axis in range(tallies.ndim - 1):
        tallies = np.lib.stride_tricks.sliding_window_view(tallies, width, axis).sum(-1)
    return tallies
