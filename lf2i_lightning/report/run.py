"""The report of one run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lf2i_lightning.core.pairs import take
from lf2i_lightning.diagnostics.diagnosis import Diagnosis
from lf2i_lightning.diagnostics.health import Losses
from lf2i_lightning.diagnostics.methods import OURS
from lf2i_lightning.inference.procedure import Procedure
from lf2i_lightning.report import coverage, tables
from lf2i_lightning.report.estimator import estimates_figure, loss_figure
from lf2i_lightning.report.measurement.findings import Findings
from lf2i_lightning.report.measurement.sections import sections_of
from lf2i_lightning.report.null import null_figure
from lf2i_lightning.report.observations import figures_of_sets
from lf2i_lightning.report.page import Section, write_page
from lf2i_lightning.report.sizes import size_curves, size_histograms
from lf2i_lightning.report.wording import lost_sets_warning, percent, size_name

ASSUMPTION = (
    "The one assumption: given θ and any declared conditions, x has the same distribution in your "
    "data as in the calibration pairs. Any prior, and any selection on θ or on a declared "
    "condition, is harmless. Selection on x, or a wrong simulator, voids the guarantee, and "
    "pairs from the same source as the calibration's cannot reveal either."
)


def write_report(
    folder: Path,
    procedure: Procedure,
    diagnosis: Diagnosis,
    *,
    losses: Losses | None = None,
    example: Any = None,
    facts: Mapping[str, Any] | None = None,
    sections: Sequence[Section] = (),
    findings: Findings | None = None,
) -> list[Path]:
    """Write `report.html` and `figures/*.png`, and return their paths, the page first.

    `example` is an observation with a leading axis of 1; by default, a diagnostic pair is shown.
    `facts` is any nested mapping, such as the run's settings and the source's notes.
    The result is `findings`, those of a measurement, or else the sets of `example`.
    """
    metrics = diagnosis.metrics()
    facts = {**(facts or {}), "calibration": procedure.notes, "pairs": metrics["diagnostic_pairs"]}
    one = _example(procedure, diagnosis, example)
    result = list(sections_of(Path(folder), findings)) if findings else []
    if example is not None and not findings:
        text = "The confidence sets of the experiment's own observation."
        result, one = (
            [Section("Result", text, table=one.table, status="result")],
            replace(one, table=None),
        )
    parts = [
        *result[:1],
        *_verdict(procedure, metrics),
        *result[1:],
        _comparison(diagnosis, metrics),
        *_coverage(diagnosis, metrics),
        _sizes(diagnosis, metrics),
        *sections,
        one,
        *_statistic(diagnosis),
        *_health(diagnosis, metrics, losses or diagnosis.health.losses),
        Section("The run", table=tables.facts_table(facts)),
    ]
    title = f"Confidence sets for {', '.join(procedure.space.interest)}"
    return write_page(
        Path(folder) / "report.html", title, parts, findings.labels if findings else None
    )


def _verdict(procedure: Procedure, metrics: Mapping[str, Any]) -> Iterator[Section]:
    if warning := lost_sets_warning(metrics):
        yield Section("Do not rely on the limits", warning, status="fail")
    yield verdict_section(procedure)
    if left_out := procedure.notes.get("left_out"):
        yield Section("Left out of the sets", left_out["summary"])


def verdict_section(procedure: Procedure) -> Section:
    text = f"{procedure.check.describe()}\n\n{ASSUMPTION}"
    return Section(f"Verdict: {procedure.verdict}", text, status=procedure.verdict)


def _comparison(diagnosis: Diagnosis, metrics: Mapping[str, Any]) -> Section:
    counts = metrics["diagnostic_pairs"]
    names = " ".join(f"{name}: {one.description}." for name, one in diagnosis.methods.items())
    text = f"Averages are over {counts['spread']:,} pairs that nothing was fitted to."
    if counts["at_fixed_points"]:
        text += (
            f" Another {counts['at_fixed_points']:,} repeat {len(diagnosis.layout.points)} "
            "fixed values of θ."
        )
    if counts["outside_space"]:
        text += f" The {counts['outside_space']:,} pairs outside the space count as not covered."
    if counts["invalid"]:
        text += f" The {counts['invalid']:,} whose x holds NaN or inf count as not covered."
    text += (
        " Errors are standard errors. The worst coverage is the lowest of many noisy rates, so "
        "read it beside “worst if exact”, which exact sets would show by chance on these pairs."
    )
    return Section(
        "Methods side by side", f"{names}\n\n{text}", table=tables.methods_table(metrics)
    )


def _coverage(diagnosis: Diagnosis, metrics: Mapping[str, Any]) -> Iterator[Section]:
    level = diagnosis.level
    by_method = {name: method.coverage[level] for name, method in diagnosis.methods.items()}
    figures = {"coverage": coverage.coverage_curves(by_method)}
    if len(diagnosis.levels) > 1:
        ours = diagnosis.methods[OURS].coverage
        by_level = {percent(one): local for one, local in ours.items()}
        figures["coverage_levels"] = coverage.coverage_curves(by_level, f"{OURS} sets")
    if len(diagnosis.layout.points):
        figures["coverage_fixed_points"] = coverage.fixed_point_coverage(diagnosis)
    text = (
        "Valid sets are at or above nominal everywhere, not only on average. Each curve averages "
        "over the other variables. Bands and bars are 95% intervals, so one in twenty misses by "
        "chance."
    )
    if (points := coverage.fixed_point_table(diagnosis)) is None:
        yield Section("Local coverage", text, figures)
    else:
        fixed = {"coverage_fixed_points": figures.pop("coverage_fixed_points")}
        yield Section("Local coverage", text, figures)
        yield Section("Coverage at fixed θ", figures=fixed, table=points)

    if pairs := coverage.pairs_to_map(diagnosis):
        figures = {
            f"coverage_map_{number}": coverage.coverage_maps(diagnosis, *two)
            for number, two in enumerate(pairs, 1)
        }
        text = (
            "Coverage smoothed over nearby pairs. Red is below nominal, and stippled where that "
            "is by over four standard errors; paler patches come and go by chance. Grey has "
            "too few pairs. Any circles are coverage at fixed θ, which smoothing cannot blur."
        )
        yield Section("Coverage maps", text, figures)

    if diagnosis.pairs.groups:
        text = (
            f"Coverage at {percent(level)}. It is guaranteed in a group that is defined by θ or "
            "by declared conditions, and not in one that is defined by x."
        )
        figures = {"coverage_groups": coverage.group_coverage(diagnosis)}
        yield Section("Groups", text, figures, tables.groups_table(metrics, level))


def _sizes(diagnosis: Diagnosis, metrics: Mapping[str, Any]) -> Section:
    quantity = f"{size_name(metrics)} at {percent(diagnosis.level)}"
    figures = {
        "sizes": size_curves(diagnosis, quantity),
        "size_histograms": size_histograms(diagnosis, quantity),
    }
    text = (
        "A set's size is its measure within the space, without any gaps between its pieces. "
        "Smaller is better only between methods that cover. The table is for LF2I sets."
    )
    return Section("Set size", text, figures, tables.widths_table(metrics))


def _example(procedure: Procedure, diagnosis: Diagnosis, example: Any) -> Section:
    truth, text = None, "The experiment's own observation."
    if example is None:
        row = _central_row(diagnosis)
        example, truth = take(diagnosis.pairs.x, np.array([row])), diagnosis.pairs.theta[row]
        text = "A diagnostic pair from the middle of the space."
    text += (
        " A value of θ is in the set where the statistic is at or below its critical value."
        " Any posterior shown is the estimator's own, under the training prior and uncalibrated."
    )
    if len(procedure.space.interest) > 1:
        text += " The whole set's limits are wider than any slice's."
    sets = procedure.confidence_sets_at(example, diagnosis.levels)
    figures = figures_of_sets(procedure, example, sets, truth)
    return Section("One observation", text, figures, tables.limits_table(sets, diagnosis.layout))


def _central_row(diagnosis: Diagnosis) -> int:
    """Chosen by θ alone, so that the example is no luckier than any other."""
    unit = diagnosis.layout.space.to_unit(diagnosis.pairs.theta)
    distances = abs(unit - np.median(unit, 0)).sum(1)
    return int(np.where(diagnosis.valid, distances, np.inf).argmin())


def _statistic(diagnosis: Diagnosis) -> Iterator[Section]:
    if np.isfinite(diagnosis.statistic).any():
        text = (
            "The statistic at the true θ, and the P–P plot of its p-values; above the diagonal is "
            "conservative. Both are pooled over θ, so agreement here does not show local coverage."
        )
        if not diagnosis.procedure.test_statistic.chi_squared_factor:
            text += " No χ² law applies to this statistic."
        yield Section("The statistic", text, {"statistic_distribution": null_figure(diagnosis)})


def _health(diagnosis: Diagnosis, metrics: Mapping[str, Any], losses: Losses) -> Iterator[Section]:
    health, figures = diagnosis.health, {}
    if any(map(len, losses.values())):
        figures["loss"] = loss_figure(losses)
    paragraphs = metrics["health"]["findings"] or ["No warning signs."]
    if health.estimates:
        figures["health"] = estimates_figure(health.estimates)
        pairs = (
            "held-out pairs from the training prior"
            if health.under_prior
            else "the diagnostic pairs, where even an exact posterior looks biased if they do not "
            "follow the training prior"
        )
        paragraphs = [
            *paragraphs,
            f"A pull is (estimate − truth) / claimed standard deviation, here on {pairs}. A mean "
            "estimate that bends toward the middle is the prior's pull, which calibration absorbs.",
        ]
    if figures:
        text = "\n\n".join([*paragraphs, "A poor estimator makes LF2I sets larger, not invalid."])
        yield Section("The estimator's health", text, figures, tables.health_table(metrics))
