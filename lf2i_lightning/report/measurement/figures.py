"""Figures of a measurement: the scans, the toys, and limits across signals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from scipy.special import ndtr, ndtri

from lf2i_lightning.core.designs import lattice
from lf2i_lightning.inference.measurement.results import Histogram, MeasuredSet, UpperLimit
from lf2i_lightning.report.canvas import INK, colours, legend, literal, panels, title
from lf2i_lightning.report.window import drawn_spans, limits_around, spans_decades
from lf2i_lightning.report.wording import percent

# The field's own colours for the bands.
_ONE_SIGMA, _TWO_SIGMA = "#4cb944", "#ffdd3c"
_SIZE = (5.4, 3.4)
_KNOTS = 14


def cls_figure(limit: UpperLimit, name: str, asymptotic: float | None) -> Figure:
    figure, (panel,) = panels(1, size=_SIZE)
    size, limits = 1 - limit.level, np.r_[limit.observed, limit.expected]
    end = limit.background + 1.2 * (limits[np.isfinite(limits)].max() - limit.background)
    tests = [test for test in limit.scan if test.mu <= 1.5 * end]
    mu, cls, error, beyond = (
        np.array([getattr(test, key) for test in tests]) for key in ("mu", "cls", "error", "beyond")
    )
    grid = np.linspace(limit.background, min(end, mu.max()), 300)
    curves = [
        _smoothed(grid, mu[seen], cls[seen, number], error[seen, number])
        for number, seen in enumerate((beyond >= 3).T)
    ]
    _draw_bands(panel, grid, curves)
    seen = beyond[:, 0] >= 3
    panel.errorbar(
        mu[seen], cls[seen, 0], error[seen, 0], fmt="o", markersize=2.5, color=INK, lw=0.7
    )
    panel.axhline(size, color=colours(2)[1], linewidth=1.1, label=percent(limit.level))
    if asymptotic is not None:
        panel.plot(asymptotic, size, "D", color=colours(1)[0], markersize=5, label="asymptotic")
    panel.set(xlim=grid[[0, -1]], yscale="log", ylim=(size / 10, 1.1))
    panel.set(xlabel=literal(name), ylabel=r"$\mathrm{CL_s}$")
    legend(figure, [panel])
    return figure


def _smoothed(grid: np.ndarray, mu: np.ndarray, cls: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Nearby points averaged, and joined on a scale of normal scores, where CLs is near linear."""
    groups = np.unique(np.round(_KNOTS * (mu - grid[0]) / np.ptp(grid)), return_inverse=True)[1]
    weights = (cls / error.clip(1e-4 * cls)) ** 2
    knots, scores = (
        np.bincount(groups, weights * each) / np.bincount(groups, weights)
        for each in (mu, ndtri(cls / 2))
    )
    return 2 * ndtr(np.interp(grid, np.r_[grid[0], knots], np.r_[0, scores], right=-9))


def _draw_bands(
    panel: Axes, at: np.ndarray, curves: Sequence[np.ndarray], marker: str = ""
) -> None:
    """`curves` are the observed one, and the expected ones from −2σ to +2σ."""
    panel.plot(at, curves[0], color=INK, marker=marker, markersize=4, label="observed")
    panel.plot(at, curves[3], color=INK, linestyle="--", linewidth=1.1, label="expected")
    panel.fill_between(at, curves[2], curves[4], color=_ONE_SIGMA, zorder=1, lw=0, label="±1σ")
    panel.fill_between(at, curves[1], curves[5], color=_TWO_SIGMA, zorder=0, lw=0, label="±2σ")


def toys_figure(histogram: Histogram, heading: str) -> Figure:
    figure, (panel,) = panels(1, size=(_SIZE[0], 2.6))
    for (name, shares), colour in zip(histogram.probabilities.items(), colours(2), strict=False):
        panel.stairs(shares, histogram.edges, color=colour, linewidth=1.4, label=literal(name))
    observed = max(histogram.observed, histogram.edges[0])
    panel.axvline(observed, color=INK, linestyle="--", linewidth=1.1, label="observed")
    panel.set(yscale="log", xlabel=histogram.quantity, ylabel="probability")
    title(panel, heading)
    legend(figure, [panel])
    return figure


def set_figure(sets: MeasuredSet) -> Figure:
    """The p-value against one parameter, or the region of two."""
    figure, (panel,) = panels(1, size=_SIZE)
    colour, label = colours(1)[0], f"{percent(sets.level)} set"
    space, window = sets.space, np.stack(limits_around(sets, 0, 0.4), 1)
    for axis, name, limits in zip("xy", space.names, window, strict=False):
        if spans_decades(space, name, *limits):
            panel.set(**{f"{axis}scale": "log"})
    panel.set(xlabel=literal(sets.names[0]), xlim=window[0])
    if len(sets.names) == 1:
        for lower, upper in drawn_spans(space, space.names[0], sets.intervals(0)):
            panel.axvspan(lower, upper, color=colour, alpha=0.2, linewidth=0, label=label)
        at, p, error = sets.scan.T
        panel.errorbar(at, p, error, fmt="o-", markersize=2.5, color=INK, lw=0.7, label="toys")
        panel.axhline(1 - sets.level, color=colours(2)[1], linewidth=1.1)
        panel.set(ylabel="p-value", ylim=(0, 1.03))
    else:
        if len(sets.polygons):
            # An outline may run on past the upper end of a periodic range.
            turns = lattice(
                [np.unique([0, axis.periodic * np.ptp(axis.ends)]) for axis in space.axes.values()]
            )
            lines = (Path(each - turn, closed=True) for each in sets.polygons for turn in turns)
            outline = Path.make_compound_path(*lines)
            panel.add_patch(PathPatch(outline, facecolor=(colour, 0.25), ec=colour, label=label))
        panel.plot(*sets.scan[:, :2].T, ".", color=INK, markersize=2, label="toys thrown")
        panel.plot(*sets.estimate[0], "+", color=INK, markersize=8, label="estimate")
        panel.set(ylabel=literal(sets.names[1]), ylim=window[1])
    legend(figure, [panel])
    return figure


def limits_figure(axis: str, at: np.ndarray, limits: np.ndarray, name: str) -> Figure:
    """`limits` `(points, 6)` against one coordinate of the signal."""
    figure, (panel,) = panels(1, size=_SIZE)
    order = at.argsort()
    _draw_bands(panel, at[order], list(limits[order].T), marker="o")
    if np.nanmin(limits) < 1 < np.nanmax(limits):
        panel.axhline(1, color=colours(2)[1], linewidth=1.1)
    if np.nanmax(limits) > 10 * np.nanmin(limits) > 0:
        panel.set_yscale("log")
    panel.set(xlabel=literal(axis), ylabel=f"upper limit on {literal(name)}")
    legend(figure, [panel])
    return figure


def exclusion_figure(
    axes: Sequence[str], points: np.ndarray, limits: np.ndarray, lines: Sequence[list[np.ndarray]]
) -> Figure:
    """The `lines` at which each of the six limits is 1, over two coordinates of the signal."""
    figure, (panel,) = panels(1, size=(_SIZE[0], 4.0))
    styles: dict[int, Any] = {
        0: {"color": INK, "linewidth": 1.8, "label": "observed"},
        3: {"color": INK, "linestyle": "--", "linewidth": 1.1, "label": "expected"},
        **{number: {"color": _ONE_SIGMA, "label": "±1σ"} for number in (2, 4)},
        **{number: {"color": _TWO_SIGMA, "label": "±2σ"} for number in (1, 5)},
    }
    for number, style in styles.items():
        for line in lines[number]:
            panel.plot(*line.T, zorder=3 if number in (0, 3) else 2, **style)
    for chosen, marker, label in ((limits < 1, "x", "excluded"), (limits >= 1, ".", "allowed")):
        panel.plot(*points[chosen[:, 0]].T, marker, color="#777777", markersize=5, label=label)
    panel.set(xlabel=literal(axes[0]), ylabel=literal(axes[1]))
    legend(figure, [panel])
    return figure
