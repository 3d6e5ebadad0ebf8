"""The few lines that close a run in the terminal."""

from collections.abc import Mapping
from typing import Any

from lf2i_lightning.diagnostics.methods import OURS, headline_level
from lf2i_lightning.report.measurement.findings import p_text, result_lines
from lf2i_lightning.report.wording import lost_sets_warning, mean_size, percent, rate, size_name

MEANINGS = {
    "pass": "no under-coverage was found anywhere in the space",
    "fail": "the sets under-cover somewhere; do not publish them",
    "inconclusive": "there were too few pairs to check coverage everywhere",
}


def summary(metrics: Mapping[str, Any]) -> str:
    lines = _of_procedure(metrics) if "levels" in metrics else []
    if found := metrics.get("measurement"):
        fit = found.get("goodness_of_fit")
        lines += [*result_lines(found), *([f"Goodness of fit: {p_text(fit)}."] if fit else [])]
    if seconds := metrics.get("seconds"):
        stages = ", ".join(f"{stage} {spent:.1f}" for stage, spent in seconds.items())
        lines.append(f"Seconds: {stages}")
    return "\n".join("".join(filter(str.isprintable, line)) for line in lines)


def _of_procedure(metrics: Mapping[str, Any]) -> list[str]:
    """Our sets at each level, the other methods at the headline level, and any warnings."""
    headline = str(headline_level([float(level) for level in metrics["levels"]]))
    shown = [(OURS, level, figures) for level, figures in metrics["levels"].items()]
    shown += [
        (name, headline, method["levels"][headline])
        for name, method in metrics["methods"].items()
        if name != OURS
    ]
    rows = [["sets", "level", "coverage", f"mean {size_name(metrics)}", "worst coverage", "where"]]
    for name, level, figures in shown:
        numbers = [rate(figures), mean_size(figures), rate(figures["worst"])]
        rows.append([name, percent(float(level)), *numbers, figures["worst"]["where"]])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        f"Verdict: {metrics['verdict']} ({MEANINGS[metrics['verdict']]})",
        *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
        *(f"Estimator: {finding}" for finding in metrics["health"]["findings"]),
    ]
    if bounds := metrics.get("learned_bounds"):
        ranges = ", ".join(
            f"{low:.5g} ≤ {name} ≤ {high:.5g}" for name, (low, high) in bounds.items()
        )
        lines.append(
            f"Space: where the labels lie, within {ranges}. No set reaches beyond it, and "
            f"{metrics['diagnostic_pairs']['outside_space']:,} held-out rows there count as missed."
        )
    if warning := lost_sets_warning(metrics):
        lines.append(f"Warning: {warning}")
    return lines
