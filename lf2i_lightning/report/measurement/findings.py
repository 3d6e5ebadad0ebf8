"""What a command found in one measurement, as numbers for `metrics.json` and in words."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lf2i_lightning.core.space import Space
from lf2i_lightning.inference.measurement.results import (
    GlobalPValue,
    MeasuredSet,
    PValue,
    UpperLimit,
)
from lf2i_lightning.report.wording import UNKNOWN, percent, with_error

#: Below this p-value of its goodness of fit, a model is taken not to describe the data.
POOR_FIT = 0.01


@dataclass
class Findings:
    """What was not asked is None. So is what has no answer, whose cause is in `problems`."""

    space: Space
    upper_limit: UpperLimit | None = None
    confidence_set: MeasuredSet | None = None
    significance: PValue | None = None
    goodness_of_fit: PValue | None = None
    problems: list[str] = field(default_factory=list)
    #: Large-sample values, for comparison: the observed and expected limits, and the significance.
    asymptotic_limits: np.ndarray | None = None
    asymptotic_sigma: float | None = None
    #: The signal's masses or other coordinates, by which a sweep is drawn.
    point: Mapping[str, Any] = field(default_factory=dict)
    #: LaTeX for the figures, by the name that it stands for.
    labels: Mapping[str, str] = field(default_factory=dict)

    def metrics(self) -> dict[str, Any]:
        found: dict[str, Any] = {
            "interest": list(self.space.interest),
            "point": dict(self.point),
            "labels": dict(self.labels),
            "problems": self.problems,
        }
        if limit := self.upper_limit:
            keys = "level", "observed", "error", "expected", "expected_error", "notes"
            found["upper_limit"] = {key: getattr(limit, key) for key in keys}
        if (sets := self.confidence_set) is not None:
            keys = "lower", "upper", "lower_error", "upper_error", "estimate", "size"
            found["confidence_set"] = {key: getattr(sets, key)[0] for key in keys} | {
                "level": sets.level,
                "pieces": sets.boxes,
                "flags": sorted(sets.flags[0]),
            }
        for key in ("significance", "goodness_of_fit"):
            if p_value := getattr(self, key):
                found[key] = _p_value(p_value)
        if self.asymptotic_limits is not None:
            observed, *expected = self.asymptotic_limits
            found["asymptotic"] = {
                "upper_limit": {"observed": observed, "expected": expected},
                "significance": {"sigma": self.asymptotic_sigma},
            }
        return _as_json(found)


def _p_value(p_value: PValue) -> dict[str, Any]:
    found: dict[str, Any] = {
        "value": p_value.value,
        "error": p_value.error,
        "sigma": p_value.sigma if p_value.value < 1 else 0.0,  # no excess is 0σ, by custom
        "is_bound": p_value.is_bound,
    }
    if isinstance(p_value, GlobalPValue) and p_value.local:
        found |= {"local": _p_value(p_value.local), "at": p_value.at}
    return found


def _as_json(value: Any) -> Any:
    """With null for NaN and inf, which JSON lacks."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def result_lines(found: Mapping[str, Any]) -> Iterator[str]:
    """The result, from a run's `measurement` metrics. Every ± is a Monte Carlo error."""
    if (fit := found.get("goodness_of_fit")) and fit["value"] < POOR_FIT:
        yield "The model does not describe the data, so do not publish this result."
    yield from (f"No answer: {problem}" for problem in found["problems"])
    if limit := found.get("upper_limit"):
        band = ", ".join(UNKNOWN if each is None else f"{each:.3g}" for each in limit["expected"])
        yield (
            f"{found['interest'][0]} < {with_error(limit['observed'], limit['error'])} at "
            f"{percent(limit['level'])} (CLs)"
        )
        yield f"Expected with no signal, from −2σ to +2σ: {band}."
        yield from limit["notes"]
        if rough := found.get("asymptotic", {}).get("upper_limit"):
            yield f"Asymptotic: {rough['observed']:.3g}, expected {rough['expected'][2]:.3g}."
    if sets := found.get("confidence_set"):
        yield _set_line(found["interest"], sets)
    if excess := found.get("significance"):
        if local := excess.get("local"):
            yield f"Local significance, at {excess['at']:.4g}: {_sigma(local)}."
        yield f"{'Global significance' if local else 'Significance'}: {_sigma(excess)}."


def p_text(p_value: Mapping[str, Any]) -> str:
    if p_value["is_bound"]:
        return f"p < {p_value['value']:.2g}, a bound, as the toys ran out"
    return f"p = {with_error(p_value['value'], p_value['error'])}"


def _sigma(p_value: Mapping[str, Any]) -> str:
    if p_value["value"] == 1:
        return "none, as there is no excess"
    above = "above " if p_value["is_bound"] else ""
    return f"{above}{p_value['sigma']:.2f}σ ({p_text(p_value)})"


def _set_line(names: list[str], sets: Mapping[str, Any]) -> str:
    heading = f"{percent(sets['level'])} confidence set"
    if not sets["pieces"]:
        return f"The {heading} is empty: every value is rejected."
    lower, upper = (map(with_error, sets[end], sets[f"{end}_error"]) for end in ("lower", "upper"))
    ranges = "; ".join(map("{} from {} to {}".format, names, lower, upper))
    pieces = f", in {len(sets['pieces'])} pieces" if len(sets["pieces"]) > 1 else ""
    edge = " It reaches the edge of the space." if "at_edge" in sets["flags"] else ""
    return f"{heading}: {ranges}{pieces}.{edge}"
