"""Confidence levels, and which of them a number of calibration pairs can support."""

import math
from typing import Any

from lf2i_lightning.core.errors import InputError

DEFAULT_LEVELS = (0.683, 0.9, 0.95, 0.99)
# A level needs this many calibration pairs to be expected beyond its critical value.
TAIL_PAIRS = 10
#: Where expected limits are given, in standard deviations from their median.
BAND = (-2, -1, 0, 1, 2)


def as_level(value: Any) -> float:
    try:
        level = float(value)
    except (TypeError, ValueError):
        level = math.nan
    if not 0 < level < 1:
        raise InputError(f"A level must lie between 0 and 1, such as 0.9; got {value!r}.")
    return level


def pairs_needed(level: float) -> int:
    return math.ceil(round(TAIL_PAIRS / (1 - level), 6))


def require_support(level: float, pairs: int, budget: int) -> None:
    """Refuse a level whose tail was hardly sampled.

    Of a total `budget`, `pairs` calibrate the rarest category or dataset size.
    """
    if pairs < pairs_needed(level):
        needed = math.ceil(1.001 * pairs_needed(level) * max(budget, 1) / max(pairs, 1))
        raise InputError(
            f"Level {level} needs a budget of about {needed:,} calibration pairs, and there are "
            f"{budget:,}: calibrate on more, or ask for a lower level."
        )


def checked_levels(levels: Any, pairs: int, budget: int) -> list[float]:
    """The `levels` asked for, all supported, or else the usual ones that are."""
    if levels is None:
        levels = [each for each in DEFAULT_LEVELS if pairs >= pairs_needed(each)] or DEFAULT_LEVELS
    chosen = [as_level(each) for each in (levels if hasattr(levels, "__len__") else [levels])]
    if not chosen:
        raise InputError("levels is empty: give at least one, such as [0.9].")
    for level in chosen:
        require_support(level, pairs, budget)
    return list(dict.fromkeys(chosen))
