"""Figures of particular observations' sets."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lf2i_lightning.core.pairs import take
from lf2i_lightning.core.shapes import as_observed
from lf2i_lightning.diagnostics.posteriors import names_given
from lf2i_lightning.inference.procedure import Procedure
from lf2i_lightning.inference.sets import ConfidenceSets
from lf2i_lightning.report.canvas import (
    colours,
    legend,
    literal,
    name_ticks,
    notice,
    panels,
    png,
    title,
)
from lf2i_lightning.report.inversion import draw_region, draw_statistic, level_colours, mark_truth
from lf2i_lightning.report.posterior import posterior_figure, posterior_samples
from lf2i_lightning.report.window import Window, drawn_spans, spans_decades
from lf2i_lightning.report.wording import percent
from lf2i_lightning.storage import write_atomically

_MAX_PARAMETERS = 5
_MAX_ROWS, _MAX_DETAILED_ROWS = 12, 5
# Points along each axis of a region: of a plane, of a volume to project, and of many slices.
_PLANE_POINTS, _VOLUME_POINTS, _SLICE_POINTS = 90, 32, 36


def observation_figures(
    procedure: Procedure, x: Any, levels: Sequence[float], truth: np.ndarray | None = None
) -> dict[str, Figure]:
    """The statistic, joint region and posterior of one observation, as far as each applies.

    `x` has a leading axis of 1, and `truth` holds all parameters in the space's order.
    """
    return figures_of_sets(procedure, x, procedure.confidence_sets_at(x, levels), truth)


def figures_of_sets(
    procedure: Procedure, x: Any, sets: Sequence[ConfidenceSets], truth: np.ndarray | None
) -> dict[str, Figure]:
    """`observation_figures`, for sets that are already at hand."""
    space, x = procedure.space, as_observed(x, procedure.shapes, procedure.columns)
    window = Window(procedure, x, sets)
    if "invalid" in window.sets[0].flags[0]:
        figure, (panel,) = panels(1)
        _say_invalid(panel)
        return {"statistic": figure}
    true = None if truth is None else truth[space.columns(space.interest)]
    figures = {"statistic": _statistic_figure(window, true)}
    if len(space.interest) > 1:
        figures["joint_region"] = _region_figure(window, true)
    if (samples := posterior_samples(procedure.estimator, x)) is not None:
        names = names_given(procedure.estimator, space)
        figures["posterior"] = posterior_figure(space, names, samples, truth)
    return figures


def plot_sets(
    path: Path,
    procedure: Procedure,
    x: Any,
    sets: Sequence[ConfidenceSets],
    labels: Sequence[Any] | None = None,
) -> Path:
    """A PNG of the first few rows' sets. `sets` holds a `ConfidenceSets` of `x` for each level."""
    write_atomically(Path(path), png(sets_figure(procedure, x, sets, labels)))
    return Path(path)


def sets_figure(
    procedure: Procedure,
    x: Any,
    sets: Sequence[ConfidenceSets],
    labels: Sequence[Any] | None = None,
) -> Figure:
    """Each parameter's intervals and, for one or two parameters, a panel for each row."""
    x, space = as_observed(x, procedure.shapes, procedure.columns), procedure.space.of_interest
    sets = sorted(sets, key=lambda one: one.level)
    rows = range(min(len(x), _MAX_ROWS))
    names = [f"row {row}" if labels is None else str(labels[row]) for row in rows]
    count = min(len(space.names), _MAX_PARAMETERS)
    detailed = rows[: _MAX_DETAILED_ROWS + 1 - count] if count <= 2 else rows[:0]
    figure, axes = panels(count + len(detailed), left=1.2)
    for column, panel in enumerate(axes[:count]):
        _draw_intervals(panel, procedure, sets, column, names)
    for row, panel in zip(detailed, axes[count:], strict=True):
        flags = sorted(set().union(*(one.flags[row] for one in sets)))
        heading = names[row] if len(names[row]) < 20 else f"{names[row][:18]}…"
        title(panel, f"{heading} ({', '.join(flags)})" if flags else heading)
        if "invalid" in flags:
            _say_invalid(panel)
            continue
        window = Window(procedure, take(x, np.array([row])), sets, row)
        if count == 1:
            draw_statistic(panel, window, 0)
        else:
            draw_region(panel, window, (0, 1), _excess(window, (0, 1), _PLANE_POINTS))
    legend(figure, axes[::-1])
    return figure


def _statistic_figure(window: Window, truth: np.ndarray | None) -> Figure:
    count = min(len(window.space.names), _MAX_PARAMETERS)
    figure, axes = panels(count, 2 if count == 4 else 3)
    for column, panel in enumerate(axes):
        draw_statistic(panel, window, column)
        if count > 1:
            title(panel, "slice through the estimate")
        if truth is not None:
            mark_truth(panel, truth[column])
    legend(figure, axes)
    return figure


def _region_figure(window: Window, truth: np.ndarray | None) -> Figure:
    count = len(window.space.names)
    pairs = list(combinations(range(min(count, _MAX_PARAMETERS)), 2))
    size = {2: (4.2, 3.6), 3: (2.7, 2.4)}.get(count, (2.0, 1.8))
    figure, axes = panels(len(pairs), 3 if count <= 4 else 4, size)
    volume = _excess(window, (0, 1, 2), _VOLUME_POINTS) if count == 3 else None
    for panel, pair in zip(axes, pairs, strict=True):
        if volume is None:
            excess = _excess(window, pair, _PLANE_POINTS if count == 2 else _SLICE_POINTS)
        else:
            (hidden,) = {0, 1, 2} - set(pair)
            excess = np.fmin.reduce(volume, 1 + hidden)
        draw_region(panel, window, pair, excess)
        title(panel, {2: "", 3: "projection"}.get(count, "slice through the estimate"))
        if truth is not None:
            mark_truth(panel, *truth[list(pair)])
    legend(figure, axes)
    return figure


def _excess(window: Window, columns: Sequence[int], points: int) -> np.ndarray:
    values = window.over({column: window.axis(column, points) for column in columns})
    return values[0] - values[1:]


def _draw_intervals(
    panel: Axes, procedure: Procedure, sets: list[ConfidenceSets], column: int, names: list[str]
) -> None:
    space = procedure.space.of_interest
    name, rows = space.names[column], range(len(names))
    for one, shade in reversed(list(zip(sets, level_colours(len(sets)), strict=True))):
        spans = []
        for row in rows:
            if name in space.categories:
                pieces = np.flatnonzero(one.labels[name][row])[:, None] + [-0.35, 0.35]
            elif len(space.names) == 1:
                pieces = one.intervals(row)
            else:
                pieces = np.array([[one.lower[row, column], one.upper[row, column]]])
            spans += [(row, *piece) for piece in drawn_spans(space, name, pieces)]
        lines = np.reshape(spans, (-1, 3)).T
        panel.hlines(*lines, color=shade, linewidth=7, label=percent(one.level))
    estimates = np.where(sets[-1].pieces > 0, sets[0].estimate[:, column], np.nan)[: len(names)]
    panel.plot(estimates, rows, "+", color=colours(2)[1], markersize=9, mew=1.8, label="estimate")
    for row in rows:
        if warnings := sorted(sets[-1].flags[row] - {"at_edge"}):
            place = panel.get_yaxis_transform()
            style = {"ha": "right", "va": "center", "size": 7, "backgroundcolor": "#ffffffb0"}
            panel.text(1, row, ", ".join(warnings), style, transform=place)
    panel.set_yticks(rows, [literal(text, 12) for text in names], fontsize=8)
    panel.set(xlabel=literal(name), ylim=(max(len(names), 1) - 0.5, -0.5))
    if name in space.categories:
        name_ticks(panel.xaxis, space.categories[name])
    elif spans_decades(space, name, *panel.dataLim.intervalx):
        panel.set_xscale("log")


def _say_invalid(panel: Axes) -> None:
    notice(panel, "No set: the observation\nholds NaN or inf")
    panel.set_axis_off()
