"""The few lines that close a run in the terminal."""

from collections.abc import Mapping
from typing import Any

from lf2i_lightning.diagnostics.methods import OURS, headline_level
from lf2i_lightning.report.measurement.findings import p_text, result_lines
from lf2i_lightning.report.wording import lost_sets_warning, mean_size, percent, rate, size_name


def _verdict(metrics: Mapping[str, Any]) -> list[str]:
    """The check's own words, and how they bear on the worst regions in the table."""
    advice = " Do not publish these sets." * (metrics["verdict"] == "fail")
    lines = [f"Verdict: {metrics['verdict']}. {metrics['check'].get('text', '')}{advice}"]
    if advice:
        return lines
    lines.append("The worst of many noisy regions is low even for exact sets: see 'if exact'.")
    for level, figures in metrics["levels"].items():
        if (worst := figures["worst"])["beyond_chance"]:
            lines.append(
                f"At {percent(float(level))}, {rate(worst)} where {worst['where']} is lower than "
                "chance explains, though not by enough to fail: more pairs would tell."
            )
    return lines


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
    rows = [
        ["sets", "level", "coverage", f"mean {size_name(metrics)}", "worst", "if exact", "where"]
    ]
    for name, level, figures in shown:
        numbers = [rate(figures), mean_size(figures), rate(figures["worst"])]
        numbers.append(f"{figures['worst']['by_chance']:.3f}")
        rows.append([name, percent(float(level)), *numbers, figures["worst"]["where"]])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        *_verdict(metrics),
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
