"""A measurement in a report: the result, and then the evidence for it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lf2i_lightning.diagnostics.health import Losses
from lf2i_lightning.inference.measurement.results import UpperLimit
from lf2i_lightning.report.estimator import loss_figure
from lf2i_lightning.report.measurement import figures
from lf2i_lightning.report.measurement.findings import POOR_FIT, Findings, p_text, result_lines
from lf2i_lightning.report.measurement.paper import CURVES, tables_of, write_tables
from lf2i_lightning.report.page import Section, write_page
from lf2i_lightning.report.tables import facts_table


def write_measurement_report(
    folder: Path,
    findings: Findings,
    facts: Mapping[str, Any],
    verdict: Section | None = None,
    losses: Losses | None = None,
) -> Path:
    """`report.html` for a measurement alone, with any `verdict` on its statistic's calibration."""
    sections = list(sections_of(folder, findings))
    sections[1:1] = [verdict] if verdict else []
    if losses and any(map(len, losses.values())):
        sections.append(Section("Training", figures={"loss": loss_figure(losses)}))
    sections.append(Section("The run", table=facts_table(facts)))
    title = f"Measurement of {', '.join(findings.space.interest)}"
    return write_page(folder / "report.html", title, sections, findings.labels)[0]


def sections_of(folder: Path, findings: Findings) -> Iterator[Section]:
    """The result comes first. Its tables are written to `folder/measurement`."""
    write_tables(folder / "measurement", list(tables_of(findings)), findings.labels)
    found, limit, sets = findings.metrics(), findings.upper_limit, findings.confidence_set
    drawn = {}
    if limit:
        asymptotic = None if findings.asymptotic_limits is None else findings.asymptotic_limits[0]
        drawn["cls_scan"] = figures.cls_figure(limit, findings.space.interest[0], asymptotic)
    if sets is not None:
        drawn["contour" if len(sets.names) > 1 else "p_value_scan"] = figures.set_figure(sets)
    fit = found.get("goodness_of_fit")
    poor = bool(fit and fit["value"] < POOR_FIT)
    yield Section(
        "Result",
        "\n\n".join(result_lines(found)),
        table=limit and _limits_table(limit, findings.asymptotic_limits),
        status="fail" if poor else "inconclusive" if findings.problems else "result",
    )
    if fit:
        outcome = "No value" if poor else "Some value"
        yield Section(
            f"Goodness of fit: {'fail' if poor else 'pass'}",
            f"{outcome} of the parameters could plausibly have given these data: {p_text(fit)}.\n\n"
            "Every result assumes that the simulator is right. This test, which reads all of the "
            f"data, is the only guard against a wrong one, and fails below p = {POOR_FIT}. It "
            "cannot see an error that looks like a change of the parameters.",
            status="fail" if poor else "pass",
        )
    yield Section("Scans", _method(findings), drawn)
    drawn = {
        f"toys_{name}": figures.toys_figure(answer.histogram, f"For the {name.replace('_', ' ')}")
        for name in ("upper_limit", "significance", "goodness_of_fit")
        if (answer := getattr(findings, name))
    }
    text = (
        "A p-value is the probability at or beyond the observed value. The first bin of a "
        "one-sided statistic also holds the toys whose estimate is on the other side."
    )
    yield Section("Toys", text, drawn)


def _limits_table(limit: UpperLimit, asymptotic: np.ndarray | None) -> pd.DataFrame:
    values, errors = np.r_[limit.observed, limit.expected], np.r_[limit.error, limit.expected_error]
    rows = {"toys": values, "Monte Carlo error": [float(f"{error:.2g}") for error in errors]}
    if asymptotic is not None:
        rows["asymptotic"] = asymptotic
    columns = [name.replace("expected ", "").replace(" sigma", "σ") for name in CURVES]
    return pd.DataFrame.from_dict(rows, "index", columns=[n.replace("-", "−") for n in columns])


def _method(findings: Findings) -> str:
    text = "Points are where toys were thrown. Every ± and error bar is a Monte Carlo error."
    if count := len(findings.space.nuisances):
        text += (
            f" The nuisances, {count} in all, are at their fit to the data under each hypothesis, "
            "so the coverage is close to nominal and not exact."
        )
    if findings.asymptotic_sigma is not None:
        text += (
            " Asymptotic values differ most where counts are few or systematics lopsided. The "
            f"asymptotic significance is {findings.asymptotic_sigma:.2f}σ."
        )
    return f"{text} The folder measurement/ has every table, and a HEPData submission."
