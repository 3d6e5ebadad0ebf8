"""Measurements across a sweep of signals: limits against a mass, or an exclusion over two."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.tri import Triangulation

from lf2i_lightning.report.measurement import figures
from lf2i_lightning.report.measurement.findings import p_text
from lf2i_lightning.report.measurement.paper import CURVES, PaperTable, lines_table, write_tables
from lf2i_lightning.report.page import Section
from lf2i_lightning.report.pooling import Job
from lf2i_lightning.report.wording import percent, with_error

Measured = tuple[Mapping[str, Any], Mapping[str, Any]]
_NUMBER = re.compile(r"\d+(?:\.\d+)?")


def measured(jobs: Sequence[Job]) -> list[Measured]:
    """Each job's varied overrides with its measurement, if it has one."""
    return [(varied, run["measurement"]) for varied, run in jobs if run and "measurement" in run]


def sweep_sections(folder: Path, jobs: Sequence[Measured], lacking: int) -> Iterator[Section]:
    """Any tables are written to `folder/measurement`. `lacking` jobs have no measurement."""
    if not jobs:
        return
    limited = [job for job in jobs if "upper_limit" in job[1]]
    text, drawn = _limits(folder, limited) if limited else ("", {})
    if lacking:
        text += f"\n\n{lacking} of the jobs failed, and nothing here holds them."
    status = "inconclusive" if lacking else ""
    yield Section("Result", text, drawn, status=status)
    yield Section("Each measurement", table=pd.DataFrame([_row(*job) for job in jobs]))


def _limits(folder: Path, jobs: Sequence[Measured]) -> tuple[str, dict[str, Figure]]:
    coordinates = _coordinates(jobs)
    found = [measurement["upper_limit"] for _, measurement in jobs]
    limits = np.array([[each["observed"], *each["expected"]] for each in found], float)
    errors = np.array([[each["error"], *each["expected_error"]] for each in found], float)
    axes, points = list(coordinates), np.array(list(coordinates.values())).T
    kinds = {(job["interest"][0], job["upper_limit"]["level"]) for _, job in jobs}
    if not axes or len(kinds) > 1 or len(np.unique(points, axis=0)) < len(jobs):
        return "No limits are drawn, as the jobs are not one for each of several signals.", {}
    ((name, level),) = kinds
    text = f"CLs upper limits on {name} at {percent(level)}."
    columns = (dict(zip(CURVES, each.T, strict=True)) for each in (limits, errors))
    tables, drawn = [PaperTable("limits", text, coordinates, *columns)], {}
    if np.linalg.matrix_rank(points - points[0]) == 1:  # along a line, any coordinate will do
        drawn["limits"] = figures.limits_figure(axes[0], points[:, 0], limits, name)
    elif len(axes) == 2:
        lines = [_unit_contour(points, each) for each in limits.T]
        drawn["exclusion"] = figures.exclusion_figure(axes, points, limits, lines)
        about = (
            f"A signal is excluded where the limit on {name} is below 1. The lines interpolate "
            "its logarithm between the points, and end where those do."
        )
        text += f" {about}"
        if flat := [line for each in lines for line in each]:
            curve = np.repeat(CURVES, list(map(len, lines)))
            tables.append(lines_table("exclusion", about, axes, flat, limit=curve))
        else:
            text += " No limit crosses 1 among these points."
    else:
        text += " They are not drawn, as more than two coordinates vary."
    write_tables(folder / "measurement", tables, jobs[0][1]["labels"])
    return text, drawn


def _coordinates(jobs: Sequence[Measured]) -> dict[str, np.ndarray]:
    """The numbers that tell the signals apart: their own points, or else what was typed."""
    for rows in ([job["point"] for _, job in jobs], [_typed(varied) for varied, _ in jobs]):
        numbers = pd.DataFrame(rows).apply(pd.to_numeric, errors="coerce").dropna(axis=1)
        if varying := [name for name in numbers if numbers[name].nunique() > 1]:
            return {str(name): numbers[name].to_numpy(float) for name in varying}
    return {}


def _typed(varied: Mapping[str, Any]) -> dict[str, Any]:
    """A task's options, and each number in the name of a patch's file."""
    options = {key: value for key, value in varied.items() if key.startswith("task.")}
    numbers = _NUMBER.findall(Path(str(options.get("task.patch", ""))).name)
    return {key.rpartition(".")[2]: value for key, value in options.items()} | {
        f"patch_{place}": number for place, number in enumerate(numbers, 1)
    }


def _unit_contour(points: np.ndarray, limits: np.ndarray) -> list[np.ndarray]:
    known = limits > 0
    points, heights = points[known], np.log(limits[known])
    if not known.any() or heights.min() * heights.max() >= 0:
        return []
    if np.linalg.matrix_rank(points - points[0]) < 2:
        return []
    x, y = points.T
    mesh = Triangulation(x, y, Triangulation(x / np.ptp(x), y / np.ptp(y)).triangles)
    contour = Figure().subplots().tricontour(mesh, heights, [0])
    return [line for line in contour.allsegs[0] if len(line)]


def _row(varied: Mapping[str, Any], found: Mapping[str, Any]) -> dict[str, Any]:
    row = dict(varied)
    if limit := found.get("upper_limit"):
        row["observed limit"] = with_error(limit["observed"], limit["error"])
        row["expected"] = with_error(limit["expected"][2], limit["expected_error"][2])
    if sets := found.get("confidence_set"):
        for name, *ends in zip(found["interest"], sets["lower"], sets["upper"], strict=True):
            row[f"{name} at {percent(sets['level'])}"] = " to ".join(with_error(e, 0) for e in ends)
    for key in ("significance", "goodness_of_fit"):
        if key in found:
            row[key.replace("_", " ")] = p_text(found[key])
    return row
