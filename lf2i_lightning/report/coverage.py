"""Figures of coverage: against each variable, over two, at fixed θ and in groups."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lf2i_lightning.diagnostics.coverage import LocalCoverage
from lf2i_lightning.diagnostics.coverage_map import coverage_map
from lf2i_lightning.diagnostics.diagnosis import Diagnosis
from lf2i_lightning.diagnostics.methods import OURS
from lf2i_lightning.diagnostics.tally import Tally
from lf2i_lightning.diagnostics.variables import Variable
from lf2i_lightning.report.canvas import (
    INK,
    colours,
    legend,
    literal,
    name_ticks,
    panels,
    title,
)
from lf2i_lightning.report.curves import Curve, curve_figure, tick_labels
from lf2i_lightning.report.wording import percent

_MAX_MAPS = 3
_MAX_DOTS = 12
_MAX_LABEL = 36
_COLOUR_REACH = 0.2
# A map has hundreds of independent patches, so three standard errors would stipple exact sets.
_STIPPLE_ERRORS = 4.0


def method_colours(diagnosis: Diagnosis) -> dict[str, str]:
    return dict(zip(diagnosis.methods, colours(len(diagnosis.methods)), strict=True))


def coverage_curves(coverages: Mapping[str, LocalCoverage], heading: str = "") -> Figure:
    """A line for each label, on a panel for each variable."""
    variables = next(iter(coverages.values())).layout.variables
    curves = {
        name: {
            label: Curve.of_coverage(variable.as_dict(), local.curve(name))
            for label, local in coverages.items()
        }
        for name, variable in variables.items()
    }
    palette = dict(zip(coverages, colours(len(coverages)), strict=True))
    nominal = sorted({local.level for local in coverages.values()})
    return curve_figure(curves, palette, "coverage", nominal, heading)


def pairs_to_map(diagnosis: Diagnosis) -> list[tuple[str, str]]:
    """Every two variables or, of many, those over which our sets look worst."""
    pairs = list(combinations(diagnosis.layout.variables, 2))
    if len(pairs) > _MAX_MAPS:
        ours = diagnosis.methods[OURS].coverage[diagnosis.level]
        pairs.sort(
            key=lambda two: np.nan_to_num(coverage_map(ours, *two).tally.band()[1], nan=1).min()
        )
    return pairs[:_MAX_MAPS]


def coverage_maps(diagnosis: Diagnosis, first: str, second: str) -> Figure:
    """Every method's coverage over two variables, on shared axes."""
    level, count = diagnosis.level, len(diagnosis.methods)
    columns = 2 if count == 4 else 3
    figure, axes = panels(count, columns, (2.7, 2.5), right=1.2, share=True)
    shades, lowest = _shades(level), level - _COLOUR_REACH
    for number, (name, method) in enumerate(diagnosis.methods.items()):
        rates = _draw_map(axes[number], method.coverage[level], first, second, shades)
        lowest = np.nanmin(rates, initial=lowest)
        title(axes[number], name)
        axes[number].set_xlabel(literal(first))
        axes[number].set_ylabel("" if number % columns else literal(second))
    box = axes[min(columns, count) - 1].get_position()
    inch = 1 / figure.get_figwidth()
    key = figure.add_axes((box.x1 + 0.2 * inch, box.y0, 0.14 * inch, box.height))
    bar = figure.colorbar(shades, cax=key)
    bar.set_label(f"coverage (nominal {percent(level)})")
    key.set_ylim(max(lowest, 0), 1)
    key.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    key.tick_params(labelsize=9)
    key.axhline(level, color=INK, linewidth=1)
    return figure


def fixed_point_table(diagnosis: Diagnosis) -> pd.DataFrame | None:
    """The fixed θ by number, if they are too long to stand beside a figure."""
    points = _fixed_points(diagnosis)
    if max((len(", ".join(point)) for point in points), default=0) <= _MAX_LABEL - 2:
        return None
    numbers = pd.RangeIndex(1, len(points) + 1, name="point")
    return pd.DataFrame(points, numbers, list(diagnosis.layout.space.names))


def _fixed_points(diagnosis: Diagnosis) -> list[list[str]]:
    layout = diagnosis.layout
    variables = [layout.variables[name] for name in layout.space.names]
    return [[*map(Variable.text, variables, point)] for point in layout.points]


def fixed_point_coverage(diagnosis: Diagnosis) -> Figure:
    labels = [f"({', '.join(point)})" for point in _fixed_points(diagnosis)]
    heading = f"At fixed ({', '.join(diagnosis.layout.space.names)})"
    if (table := fixed_point_table(diagnosis)) is not None:
        labels, heading = [f"point {number}" for number in table.index], "At the table's fixed θ"
    tallies = {
        name: method.coverage[diagnosis.level].at_fixed_points()
        for name, method in diagnosis.methods.items()
    }
    return _dot_plot(diagnosis, tallies, labels, heading)


def group_coverage(diagnosis: Diagnosis) -> Figure:
    tallies = {}
    for name, method in diagnosis.methods.items():
        each = map(method.coverage[diagnosis.level].within, diagnosis.pairs.groups.values())
        tallies[name] = Tally(*np.array([(tally.hits, tally.count) for tally in each]).T)
    return _dot_plot(diagnosis, tallies, list(diagnosis.pairs.groups), "By group")


def _shades(level: float) -> ScalarMappable:
    """White at nominal. Red deepens fastest just below it, and goes on deepening down to zero."""
    gaps = [-1, -_COLOUR_REACH, 0, _COLOUR_REACH, 1]
    places = np.interp(np.linspace(0, 1, 400) - level, gaps, [0, 0.16, 0.5, 0.84, 1])
    table = ListedColormap(colormaps["RdBu"](places)).with_extremes(bad="#c8c8c8")
    return ScalarMappable(Normalize(0, 1), table)


def _draw_map(
    panel: Axes, local: LocalCoverage, first: str, second: str, shades: ScalarMappable
) -> np.ndarray:
    """Returns every rate drawn."""
    layout, smoothed = local.layout, coverage_map(local, first, second)
    rates = np.zeros(0)
    style: dict[str, Any] = {"cmap": shades.get_cmap(), "norm": shades.norm}
    panel.pcolormesh(*smoothed.edges, smoothed.tally.coverage.T, **style)
    is_low = smoothed.tally.band(_STIPPLE_ERRORS)[1] < local.level
    centres = [(edges[1:] + edges[:-1]) / 2 for edges in smoothed.edges]
    rows, columns = np.nonzero(is_low)
    panel.plot(centres[0][rows], centres[1][columns], ".", color="black", markersize=1)
    if len(layout.points) and layout.space.names == (first, second):
        places = [
            points if not layout.variables[name].discrete else _nearest(local, name, points)
            for name, points in zip((first, second), layout.points.T, strict=True)
        ]
        rates = local.at_fixed_points().coverage
        style |= {"edgecolors": INK, "clip_on": False, "zorder": 3}
        panel.scatter(places[0], places[1], s=60, c=rates, **style)
    panel.set(xlim=smoothed.edges[0][[0, -1]], ylim=smoothed.edges[1][[0, -1]])
    for axis, name in ((panel.xaxis, first), (panel.yaxis, second)):
        if layout.variables[name].discrete:
            name_ticks(axis, tick_labels(layout.variables[name].as_dict()))
        elif layout.variables[name].logarithmic:
            panel.set(**{f"{axis.axis_name}scale": "log"})
    return np.append(smoothed.tally.coverage, rates)


def _nearest(local: LocalCoverage, name: str, values: np.ndarray) -> np.ndarray:
    return abs(values[:, None] - local.layout.variables[name].centres).argmin(1)


def _dot_plot(
    diagnosis: Diagnosis, tallies: Mapping[str, Tally], labels: Sequence[str], heading: str
) -> Figure:
    """A row for each label or, of many, for those where our sets look worst."""
    shown = np.sort(np.argsort(tallies[OURS].band()[1], kind="stable")[:_MAX_DOTS])
    texts = [literal(labels[number], _MAX_LABEL) for number in shown]
    height = max(1.4, len(shown) * (0.14 + 0.055 * len(tallies)))
    figure, (panel,) = panels(1, size=(5.4, height), left=0.45 + 0.075 * max(map(len, texts)))
    places = np.arange(len(shown))
    for place in places[::2]:
        panel.axhspan(place - 0.5, place + 0.5, color="#f2f2f2", linewidth=0)
    for number, (name, colour) in enumerate(method_colours(diagnosis).items()):
        rate, (lower, upper) = tallies[name].coverage[shown], tallies[name].band()
        panel.errorbar(
            rate,
            places + 0.75 * ((number + 0.5) / len(tallies) - 0.5),
            xerr=np.stack([rate - lower[shown], upper[shown] - rate]).tolist(),
            fmt="o",
            markersize=3.5,
            color=colour,
            label=literal(name),
        )
    nominal = f"nominal {percent(diagnosis.level)}"
    panel.axvline(diagnosis.level, color=INK, linestyle="--", linewidth=0.9, label=nominal)
    panel.set_yticks(places, texts)
    panel.set(ylim=(len(shown) - 0.5, -0.5), xlabel="coverage")
    some = f": the lowest {len(shown)} of {len(labels)}" if len(shown) < len(labels) else ""
    title(panel, heading + some)
    legend(figure, [panel])
    return figure
