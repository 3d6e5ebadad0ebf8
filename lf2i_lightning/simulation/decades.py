"""Finding the parameters that span decades, where the user has not said so.

Such a parameter's data tell apart values near its lower bound, but not values `_CONTRAST` times
as far apart near its upper one. An even design would all but miss the former.
"""

import logging
import math
from bisect import bisect_left
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from scipy.stats import rankdata

from lf2i_lightning.core.designs import in_box
from lf2i_lightning.core.events import Events
from lf2i_lightning.core.limits import MAX_CALIBRATED_PARAMETERS
from lf2i_lightning.core.seeds import stream
from lf2i_lightning.core.space import Space
from lf2i_lightning.core.warps import logarithmic
from lf2i_lightning.simulation.calling import CallFailed
from lf2i_lightning.simulation.simulator import Simulator, simulate

log = logging.getLogger(__name__)

_CONTRAST = 30
# The widest step that is tried, and the narrowest if the range starts at 0, as shares of it.
_WIDEST, _NARROWEST = 1e-2, 1e-6
# The observations at each value, and the most values that one parameter takes.
_ROWS, _VALUES = 32, 9
_SHARE_OF_BUDGET, _SHUFFLES, _COLUMNS = 0.1, 2000, 256


def stretched(
    space: Space, simulator: Simulator, seed: int, n: int | None, budget: float
) -> tuple[Space, int]:
    """`space` with a logarithmic cube along such parameters, and the rows that it took to tell.

    Where the `budget` is too small to tell, a range of three decades or more is taken for one.
    """
    if len(space.names) > MAX_CALIBRATED_PARAMETERS:
        return space, 0
    known = {*space.categories, *space.log, *space.periodic, *space.warps}
    probe, warps = _Probe(space, simulator, seed, n), {}
    for name, axis in sorted(space.axes.items(), key=lambda each: -_ratio(*each[1].ends)):
        if name in known or not 0 <= _CONTRAST * axis.lower <= axis.upper:
            continue
        if probe.rows + _ROWS * _VALUES * (n or 1) <= _SHARE_OF_BUDGET * budget:
            step = probe.finest_step(name)
        else:
            step = axis.lower if _ratio(*axis.ends) >= 1e3 else None
        if step is not None:
            warps[name] = logarithmic(*axis.ends, softening=max(step, axis.ends[0]))
            log.info(f"{name} spans decades, so its values are spread evenly in the logarithm.")
    return space.replace(warps=space.warps | warps) if warps else space, probe.rows


def _ratio(lower: float, upper: float) -> float:
    return upper / lower if lower > 0 else 1


class _Probe:
    """Simulates along one parameter, with the others in the middle of their ranges."""

    def __init__(self, space: Space, simulator: Simulator, seed: int, n: int | None) -> None:
        self.space, self.simulator, self.seed, self.n, self.rows = space, simulator, seed, n, 0
        wide = [name for name, axis in space.axes.items() if _ratio(*axis.ends) >= _CONTRAST]
        box = space.box(space.names).replace(log=set(wide) - set(space.periodic) | set(space.log))
        self.middle = in_box(box, np.full((1, len(space.names)), 0.5))

    def finest_step(self, name: str) -> float | None:
        """The least step from the lower bound that shows, if the parameter spans decades."""
        axis = self.space.axes[name]
        widest = _WIDEST * (axis.upper - axis.lower)
        narrowest = 1 if axis.integer else 1e-3 * axis.lower or widest * _NARROWEST / _WIDEST
        if widest < narrowest:
            return None
        steps = np.geomspace(widest, narrowest, int(2 * math.log10(widest / narrowest)) + 1)
        observe = cache(lambda value: self._observe(name, value))

        def shows(start: float, step: float) -> bool:
            return _differ(observe(start), observe(start + step))

        # Just inside, as a simulator may fail on the bound itself.
        bottom = axis.lower + narrowest / 100
        if not shows(bottom, widest):
            return None
        step = steps[bisect_left(steps, True, 1, key=lambda step: not shows(bottom, step)) - 1]
        return None if shows(axis.upper, -_CONTRAST * step) else float(step)

    def _observe(self, name: str, value: float) -> np.ndarray | None:
        """Features `(_ROWS, k)`; None where there are none to be had."""
        space, theta = self.space, self.middle.copy()
        theta[:, space.names.index(name)] = round(value) if name in space.integer else value
        theta = space.nearest(theta, [other for other in space.names if other != name])
        if space.admits(theta)[0]:
            self.rows += _ROWS * (self.n or 1)
            seed = stream(self.seed, "decades", self.rows)
            with suppress(CallFailed):
                return _features(
                    simulate(self.simulator, theta.repeat(_ROWS, 0), seed, self.n), self.n
                )
        return None


def _features(x: Any, n: int | None) -> np.ndarray | None:
    if isinstance(x, Events):
        return x.description()
    x = x.reshape(_ROWS, n or 1, -1)
    x = np.add.reduceat(x, range(0, x.shape[2], math.ceil(x.shape[2] / _COLUMNS)), 2)
    with np.errstate(invalid="ignore"):
        features = np.hstack([x.mean(1), x.std(1)])
    return features if np.isfinite(features).any(1).mean() > 0.5 else None


def _differ(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    """By a permutation test on ranks, which sees a shift or a spread, in one column or in many."""
    if first is None or second is None:
        return False
    both = np.nan_to_num(np.vstack([first, second]), posinf=0, neginf=0)
    ranks = rankdata(np.hstack([both, abs(both - np.median(both, 0))]), axis=0)
    ranks = (ranks - ranks.mean(0)) / (ranks.std(0) + 1e-9)
    groups = np.tile(np.arange(2 * _ROWS) < _ROWS, (1 + _SHUFFLES, 1))
    groups[1:] = np.random.default_rng(0).permuted(groups[1:], axis=1)
    squares = (groups @ ranks) ** 2
    return any(each[0] > each[1:].max() for each in (squares.max(1), squares.sum(1)))
