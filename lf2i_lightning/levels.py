"""Confidence levels, and which of them a number of calibration pairs can support."""

import math
from typing import Any

from lf2i_lightning.errors import InputError

DEFAULT_LEVELS = (0.683, 0.9, 0.95, 0.99)
# A level needs this many calibration pairs to be expected beyond its critical value.
TAIL_PAIRS = 10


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


def require_support(level: float, pairs: int) -> None:
    """Refuse a level whose tail the calibration pairs have hardly sampled."""
    if pairs < pairs_needed(level):
        raise InputError(
            f"Level {level} needs a budget of at least {pairs_needed(level):,} calibration pairs, "
            f"checks aside, and there are {pairs:,}: calibrate on more, or ask for a lower level."
        )
