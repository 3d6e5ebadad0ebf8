"""A run's tables, from its metrics."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from lf2i_lightning.diagnostics.layout import Layout
from lf2i_lightning.inference.sets import ConfidenceSets
from lf2i_lightning.report.wording import mean_size, percent, rate, size_name, with_error

_MAX_FACT = 300


def headline_row(figures: Mapping[str, Any], size: str) -> dict[str, Any]:
    return {
        "coverage": rate(figures),
        "worst coverage": rate(figures["worst"]),
        "where": figures["worst"]["where"],
        f"mean {size}": mean_size(figures),
    }


def methods_table(metrics: Mapping[str, Any]) -> pd.DataFrame:
    size = size_name(metrics)
    rows = [
        {
            "level": percent(float(level)),
            "method": name,
            **headline_row(figures, size),
            f"median {size}": figures["median_size"],
            "worst if exact": f"{figures['worst']['by_chance']:.3f}",
            "pairs": f"{figures['count']:,}",
        }
        for level in metrics["levels"]
        for name, method in metrics["methods"].items()
        for figures in [method["levels"][level]]
    ]
    return pd.DataFrame(rows)


def groups_table(metrics: Mapping[str, Any], level: float) -> pd.DataFrame:
    by_method = {
        name: method["levels"][str(level)]["groups"] for name, method in metrics["methods"].items()
    }
    rows = [
        {
            "group": group,
            "pairs": f"{ours['count']:,}",
            **{name: rate(groups[group]) for name, groups in by_method.items()},
        }
        for group, ours in metrics["groups"].items()
    ]
    return pd.DataFrame(rows)


def widths_table(metrics: Mapping[str, Any]) -> pd.DataFrame:
    rows = [
        {
            "level": percent(float(level)),
            "sets measured": f"{figures['size_count']:,}",
            "empty": f"{figures['empty_count']:,}",
            **{f"median width in {name}": one for name, one in figures["median_widths"].items()},
        }
        for level, figures in metrics["levels"].items()
    ]
    return pd.DataFrame(rows)


def health_table(metrics: Mapping[str, Any]) -> pd.DataFrame:
    rows = [
        {
            "parameter": name,
            "mean pull (ideal 0)": with_error(one["bias"], one["bias_error"]),
            "rms pull (ideal 1)": with_error(one["pull_rms"], one["pull_rms_error"]),
            "rms error": one["rms_error"],
        }
        for name, one in metrics["health"]["parameters"].items()
    ]
    return pd.DataFrame(rows)


def limits_table(sets: Sequence[ConfidenceSets], layout: Layout) -> pd.DataFrame:
    """One observation's sets."""
    rows = pd.concat([one.frame() for one in sets]).drop(columns="row").to_dict("records")
    for row in rows:
        row["level"] = percent(row["level"])
        for key in ("lower", "upper", "estimate"):
            if pd.notna(row[key]):
                row[key] = layout.variables[row["parameter"]].text(row[key], extra_digits=1)
    return pd.DataFrame(rows)


def facts_table(facts: Mapping[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(_flattened(facts, ""), columns=["item", "value"], dtype=object)


def _flattened(facts: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in facts.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            yield from _flattened(
                {str(place): item for place, item in enumerate(value)}, f"{prefix}{key}."
            )
        elif isinstance(value, float):
            yield f"{prefix}{key}", value
        else:
            text = str(value)
            yield f"{prefix}{key}", text if len(text) <= _MAX_FACT else f"{text[:_MAX_FACT]}…"
