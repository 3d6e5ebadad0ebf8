"""Panels that show how an observation's sets come about."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from lf2i_lightning.report.canvas import INK, colours, literal, name_ticks, notice
from lf2i_lightning.report.window import Window, drawn_spans, spans_decades
from lf2i_lightning.report.wording import percent

_CURVE_POINTS = 300
# The height of the bars that show the sets, as a share of the panel's.
_BAR = 0.045


def level_colours(count: int) -> list[Any]:
    """From dark for the lowest level, whose set is innermost, to light."""
    return list(colormaps["Blues"](np.linspace(0.97, 0.42, count) if count > 1 else [0.7]))


def draw_statistic(panel: Axes, window: Window, column: int) -> None:
    """The statistic against its critical values along one parameter, shaded where accepted."""
    name, grid = window.space.names[column], window.axis(column, _CURVE_POINTS)
    statistic, *critical = window.over({column: grid})
    listed = window.lists(column)
    style: dict[str, Any] = (
        {"linestyle": "", "marker": "_", "markersize": min(22, 180 / len(grid))} if listed else {}
    )
    shades = level_colours(len(critical))
    for sets, cut, shade in reversed(list(zip(window.sets, critical, shades, strict=True))):
        panel.plot(grid, cut, color=shade, linewidth=1.4, label=percent(sets.level), **style)
        if listed:
            spans = grid[statistic <= cut, None] + [-0.4, 0.4]
        elif len(window.space.names) == 1:
            spans = drawn_spans(window.space, name, sets.intervals(window.row))
        else:
            steps = np.diff(np.r_[0, statistic <= cut, 0])
            spans = np.c_[grid[steps[:-1] > 0], grid[steps[1:] < 0]]
        for start, stop in spans:
            panel.axvspan(start, stop, color=shades[0], alpha=0.07, linewidth=0)
            panel.axvspan(start, stop, 0, _BAR, color=shade, linewidth=0)
    style = {"linestyle": "", "marker": "o"} if listed else {}
    panel.plot(grid, statistic, color=colours(2)[1], linewidth=1.8, label="statistic", **style)
    cuts, values = np.array(critical), statistic[np.isfinite(statistic)]
    if np.isfinite(cuts).any() and len(values):
        cuts = cuts[np.isfinite(cuts)]
        low = min(values.min(), cuts.min())
        high = max(cuts.max(), values.max() if name in window.space.categories else values.min())
        reach = high - low or 1.0
        panel.set_ylim(low - 3 * _BAR * reach, high + 0.3 * reach)
    panel.set(xlabel=literal(name), ylabel="statistic and critical values")
    _frame(panel.xaxis, window, column)
    _mention_empty(panel, window)


def draw_region(panel: Axes, window: Window, columns: tuple[int, int], excess: np.ndarray) -> None:
    """`excess` is the statistic less each level's critical value, `(levels, first, second)`."""
    names = [window.space.names[column] for column in columns]
    grids = [window.axis(*along) for along in zip(columns, excess.shape[1:], strict=True)]
    for axis, column in enumerate(columns):
        if window.lists(column):  # a band for each value, with nothing between them
            offsets = np.array([-0.5, -0.4, 0.4, 0.5])
            grids[axis] = (grids[axis][:, None] + offsets * (1 - 1e-6)).ravel()
            excess = np.repeat(excess, len(offsets), axis + 1)
            is_gap = np.resize(abs(offsets) == 0.5, len(grids[axis]))
            np.moveaxis(excess, axis + 1, 0)[is_gap] = np.nan
    shades = level_colours(len(window.sets))
    for sets, one, shade in reversed(list(zip(window.sets, excess, shades, strict=True))):
        # An infinite critical value accepts; a tie does too.
        bounded = np.ma.masked_invalid(np.arcsinh(one.T.clip(-1e12, 1e12)))
        if (bounded <= 0).any():
            panel.contourf(*grids, bounded, [-100, 1e-9], colors=[shade])
        panel.fill([], [], color=shade, label=percent(sets.level))
    estimate = window.sets[0].estimate[window.row, list(columns)]
    panel.plot(*estimate, "+", color=colours(2)[1], markersize=9, mew=1.8, label="estimate")
    panel.set(xlabel=literal(names[0]), ylabel=literal(names[1]))
    for along, column in zip((panel.xaxis, panel.yaxis), columns, strict=True):
        _frame(along, window, column)
    _mention_empty(panel, window)


def mark_truth(panel: Axes, *truth: float) -> None:
    if len(truth) == 1:
        panel.axvline(truth[0], color=INK, linestyle=":", label="truth")
    else:
        panel.plot(*truth, "*", color="white", markeredgecolor=INK, markersize=11, label="truth")


def _frame(axis: Any, window: Window, column: int) -> None:
    limits = window.lower[column], window.upper[column]
    if labels := window.space.categories.get(name := window.space.names[column]):
        name_ticks(axis, labels)
        limits = -0.5, len(labels) - 0.5
    elif window.lists(column):
        axis.set_major_locator(MaxNLocator(5, integer=True))
        limits = limits[0] - 0.5, limits[1] + 0.5
    elif spans_decades(window.space, name, *limits):
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    axis.axes.set(**{f"{axis.axis_name}lim": limits})


def _mention_empty(panel: Axes, window: Window) -> None:
    if empty := [percent(one.level) for one in window.sets if "empty" in one.flags[window.row]]:
        which = "every level" if len(empty) == len(window.sets) > 1 else ", ".join(empty)
        notice(panel, f"The set is empty\nat {which}")
