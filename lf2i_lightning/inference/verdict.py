"""One test for under-coverage anywhere in the space, at all levels together, and its power.

In a window of n pairs, the misses at level 1 − α are at most Binomial(n, α + tolerance). Each
window and level gets that exact test, with its share of `FALSE_ALARMS` (Bonferroni).

The power is worked out for the very pairs at hand: holes are laid over them at random, and each is
deepened until the window that matches it best would fail nine times in ten.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.special import bdtrc, ndtri
from scipy.stats import binom

from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.inference.scan import Membership, Ranks, Windows, distances, heights, scan

FALSE_ALARMS, POWER = 0.01, 0.9
PAIRS_TO_PASS = 5000
#: The holes that the power is stated for: their share of the space, and how many of each shape.
HOLE, _HOLES = 0.05, 8


def tolerance(level: float) -> float:
    """The shortfall in coverage that is not held against a procedure."""
    return min(0.01, (1 - level) / 2)


@dataclass(frozen=True)
class Check(Saveable):
    """`where` bounds the `window` that failed, and `level` and `coverage` say how.

    A hole in 5% of the space that is `detectable` short at `detectable_at`, a level, would have
    failed it nine times in ten.
    """

    verdict: str
    pairs: int
    where: dict[str, Any] | None = None
    level: float | None = None
    coverage: float | None = None
    #: Whether a first check failed, and the thresholds were raised before a second.
    repaired: bool = False
    window: str = "box"
    detectable: float | None = None
    detectable_at: float | None = None
    #: Whether the second check was too weak to see that hole again, so that the first stands.
    unconfirmed: bool = False

    @property
    def tolerance(self) -> float:
        return tolerance(0.9)

    def as_dict(self) -> dict[str, Any]:
        facts = {"tolerance": self.tolerance, "false_alarms": FALSE_ALARMS}
        return asdict(self) | facts | {"text": self.describe()}

    def describe(self) -> str:
        after = " A first check failed, and the thresholds were raised there." * self.repaired
        if self.verdict == "pass":
            return (
                f"On {self.pairs:,} unused pairs, no region covers significantly less than claimed "
                f"(tolerance: 1 point, or half of 1 − level if that is smaller)."
                f"{self._reach()}{after}"
            )
        if self.verdict == "inconclusive":
            return (
                f"No under-coverage showed on {self.pairs:,} unused pairs, but a pass takes "
                f"{PAIRS_TO_PASS:,} that reach every part of the space.{self._reach()}{after}"
            )
        if self.unconfirmed:
            after = (
                " The thresholds were then raised, but the fresh pairs are too few to tell whether "
                "that was enough: calibrate on more."
            )
        limits = (
            f"{name} in {bound}"
            if isinstance(bound[0], str)
            else "{1:.4g} ≤ {0} ≤ {2:.4g}".format(name, *bound)
            for name, bound in (self.where or {}).items()
        )
        place = "where" if self.window in ("box", "point") else f"in a {self.window} within"
        return (
            f"Sets at level {self.level} cover only {self.coverage:.3f} {place} "
            f"{' and '.join(limits)} ({self.pairs:,} unused pairs in all).{after}"
        )

    def _reach(self) -> str:
        if self.detectable_at is None:
            return ""
        hole = f" A box, ball or slab of {HOLE:.0%} of the space"
        if self.detectable is None:
            return f"{hole} could have been missed, however short it fell."
        return (
            f"{hole} that was {100 * self.detectable:.0f} points short at the "
            f"{100 * self.detectable_at:g}% level would have been found, nine times in ten."
        )


@dataclass(frozen=True)
class Shortfall:
    """The most significant window, and which θ it `holds`."""

    kind: str
    axes: tuple[int, ...]
    holds: Membership
    level: float
    coverage: float

    def is_gone(self, theta: np.ndarray, missed: np.ndarray) -> bool | None:
        """On fresh pairs and their misses at this level; None if they couldn't have seen it."""
        inside = self.holds(theta)
        most = binom.isf(FALSE_ALARMS, inside.sum(), _allowed(self.level))
        if missed[inside].sum() > most:
            return False
        return True if binom.sf(most, inside.sum(), 1 - self.coverage) >= POWER else None


def check_coverage(
    theta: np.ndarray,
    covered: np.ndarray,
    levels: Sequence[float],
    names: Sequence[str],
    spans_space: bool = True,
    even: np.ndarray | None = None,
) -> tuple[Check, Shortfall | None]:
    """`theta` `(N, names)` may hold conditions too; `covered` is `(N, levels)`.

    `even` holds rows like `theta`'s that fill the space evenly; by default, `theta`'s own.
    """
    ranks = Ranks(even := theta if even is None else even)
    missed, rates = ~covered.reshape(len(theta), -1), 1 - np.asarray(levels)
    stated = int(abs(rates - 0.1).argmin())
    # Where sets over-cover, as with nuisances, a hole's surroundings help to hide it.
    power = _Power(levels[stated], min(rates[stated], missed[:, stated].mean()), len(levels))
    holes = _holes(ranks(theta), ranks(even))
    residual = missed @ np.sqrt(1 / (rates * (1 - rates)).clip(0.04))
    worst, strongest = None, (FALSE_ALARMS, 0.0)
    for windows in scan(theta, np.hstack([missed, holes]), ranks, residual):
        power.add(windows)
        strength, shortfall = _most_significant(windows, levels)
        if strength < strongest:
            worst, strongest = shortfall, strength
    reach: dict[str, Any] = {"detectable": power.depth(), "detectable_at": float(levels[stated])}
    if worst is None:
        enough = spans_space and len(theta) >= PAIRS_TO_PASS
        return Check("pass" if enough else "inconclusive", len(theta), **reach), None
    inside = theta[worst.holds(theta)]
    where = {names[i]: [float(inside[:, i].min()), float(inside[:, i].max())] for i in worst.axes}
    failed = Check(
        "fail", len(theta), where, worst.level, worst.coverage, window=worst.kind, **reach
    )
    return failed, worst


def _allowed(level: float) -> float:
    return min(1 - level + tolerance(level), 1)


def _most_significant(
    windows: Windows, levels: Sequence[float]
) -> tuple[tuple[float, float], Shortfall]:
    """Its strength orders by p-value and then, as that underflows far out, by the excess in σ."""
    allowed = np.array([_allowed(level) for level in levels])
    count, misses = windows.sums[..., :1], windows.sums[..., 1 : 1 + len(levels)]
    excess = (misses - count * allowed) / np.sqrt(count * allowed * (1 - allowed) + 1e-9)
    p_value, short = np.ones(misses.shape), np.nonzero(excess > 2)
    p_value[short] = bdtrc(misses[short] - 1, count[short[:-1]][:, 0], allowed[short[-1]])
    tied = np.where(p_value == p_value.min(), excess, -np.inf)
    *start, level = index = np.unravel_index(tied.argmax(), tied.shape)
    corrected = float(p_value[index] * p_value.size / windows.share)
    coverage = float(1 - misses[index] / max(count[*start, 0], 1))
    holds = windows.at(tuple(start))
    shortfall = Shortfall(windows.kind, windows.axes, holds, levels[int(level)], coverage)
    return (corrected, -float(excess[index])), shortfall


def _holes(unit: np.ndarray, even: np.ndarray) -> np.ndarray:
    """`(N, holes)`: which pairs are in each of some random boxes, balls and slabs."""
    rng, dimensions, even = np.random.default_rng(1), unit.shape[1], even[:4096]
    both = np.vstack([unit, even])
    centres, directions = rng.random((_HOLES, dimensions)), rng.normal(size=(_HOLES, dimensions))
    half = HOLE ** (1 / dimensions) / 2
    cubes = [abs(both - (half + centre * (1 - 2 * half))).max(1) for centre in centres]
    slabs = abs(heights(directions, both) - (directions * centres).sum(1))
    gauges = np.column_stack([*cubes, distances(centres, both), slabs])
    return gauges[: len(unit)] <= np.quantile(gauges[len(unit) :], HOLE, axis=0)


class _Power:
    """For each hole, the window so far in which it would show first."""

    def __init__(self, level: float, rate_outside: float, levels: int) -> None:
        self.level, self.outside, self.levels = level, rate_outside, levels
        #: By hole: roughly the rise in its miss rate that would show; the window's pairs, those
        #: of them in the hole, and its false-alarm rate.
        self.best = np.tile([[np.inf], [1.0], [0.0], [1.0]], 3 * _HOLES)

    def add(self, windows: Windows) -> None:
        if windows.kind == "learned window":  # another hole would have taught another window
            return
        sums, allowed = windows.sums.reshape(-1, windows.sums.shape[-1]), _allowed(self.level)
        count, overlap = sums[:, 0], sums[:, 1 + self.levels :]
        alarms = FALSE_ALARMS * windows.share / (len(count) * self.levels)
        z = ndtri(POWER) - ndtri(alarms)
        needed = count * (allowed - self.outside) + z * np.sqrt(count * allowed) + z**2 / 3
        chosen = (overlap.T / needed).argmax(1)
        own = overlap[chosen, np.arange(len(chosen))]
        found = np.stack(
            [needed[chosen] / (own + 1e-9), count[chosen], own, np.full(len(own), alarms)]
        )
        self.best = np.where(found[0] < self.best[0], found, self.best)

    def depth(self) -> float | None:
        """The least shortfall, in whole points, at which every hole is found often enough."""
        _, count, overlap, alarms = self.best
        most = binom.isf(alarms, count, _allowed(self.level))
        for points in range(1, math.floor(100 * self.level) + 1):
            rise = 1 - self.level + points / 100 - self.outside
            rate = (self.outside + rise * overlap / count.clip(1)).clip(max=1)
            if (binom.sf(most, count, rate) >= POWER).all():
                return points / 100
        return None
