"""Numbers from `metrics.json` as text, for tables and for the terminal."""

import math
from collections.abc import Mapping
from typing import Any

UNKNOWN = "–"
_LOST_SHARE = 0.01


def percent(level: float) -> str:
    return f"{100 * level:.10g}%"


def with_error(value: float | None, error: float | None) -> str:
    """A value to the precision of its standard error.

    >>> with_error(2.2531, 0.012), with_error(1523.2, 61), with_error(3e-9, 2e-10)
    ('2.253 ± 0.012', '1523 ± 61', '(3.00 ± 0.20)e-09')
    """
    if value is None or not math.isfinite(value):
        return UNKNOWN
    if not error or not error > 1e-5 * abs(value):
        return f"{value:.4g}"
    decimals = 1 - math.floor(math.log10(error))
    if -3 <= decimals <= 7:
        return f"{value:.{max(decimals, 0)}f} ± {error:.{max(decimals, 0)}f}"
    power = math.floor(math.log10(max(abs(value), error)))
    return f"({with_error(value / 10**power, error / 10**power)})e{power:+03d}"


def rate(tally: Mapping[str, Any]) -> str:
    """A coverage with its standard error."""
    if tally["coverage"] is None:
        return UNKNOWN
    return f"{tally['coverage']:.3f} ± {tally['error']:.3f}"


def mean_size(figures: Mapping[str, Any]) -> str:
    return with_error(figures["mean_size"], figures["mean_size_error"])


def lost_sets_warning(metrics: Mapping[str, Any]) -> str:
    """Empty unless the limits that users get cover less than the test that was checked."""
    level, figures = max(metrics["levels"].items(), key=lambda item: item[1]["lost_count"])
    if figures["lost_count"] <= max(1, _LOST_SHARE * figures["size_count"]):
        return ""
    return (
        f"The limits of {figures['lost_count']:,} of {figures['size_count']:,} sets at "
        f"{percent(float(level))} leave out a true θ that the test accepts, so they cover less "
        "than reported. The sets have pieces too small for the search: narrow the bounds, or use "
        "the logarithm of a parameter that spans decades."
    )


def size_name(metrics: Mapping[str, Any]) -> str:
    """What a set's measure is, given the parameters of interest."""
    categorical = [bool(metrics["variables"][name]["labels"]) for name in metrics["interest"]]
    if any(categorical):
        return "label count" if all(categorical) else "size"
    return {1: "length", 2: "area"}.get(len(categorical), "volume")
