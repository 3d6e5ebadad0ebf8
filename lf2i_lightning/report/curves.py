"""Coverage or size against each variable, drawn from the plain data that `metrics.json` holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lf2i_lightning.diagnostics.tally import Tally
from lf2i_lightning.report.canvas import INK, legend, literal, name_ticks, panels, title
from lf2i_lightning.report.wording import percent

MAX_PANELS = 28  # every parameter that can be calibrated, and some conditions
_BAND_ERRORS = 1.96
# Bins with fewer than these are drawn merged with their neighbours, down to this many bins.
_PAIRS_PER_RATE, _SETS_PER_MEAN, _MIN_BINS = 100, 25, 5


@dataclass(frozen=True)
class Curve:
    """Values with their 95% band, over a variable given as `Variable.as_dict` gives it."""

    variable: Mapping[str, Any]
    values: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of_coverage(cls, variable: Mapping[str, Any], tally: Tally) -> "Curve":
        variable, starts = _merged(variable, tally.count, _PAIRS_PER_RATE)
        tally = Tally(*np.add.reduceat([tally.hits, tally.count], starts, 1))
        return cls(variable, tally.coverage, *tally.band())

    @classmethod
    def of_size(
        cls, variable: Mapping[str, Any], mean: np.ndarray, error: np.ndarray, count: np.ndarray
    ) -> "Curve":
        variable, starts = _merged(variable, count, _SETS_PER_MEAN)
        terms = np.nan_to_num([count, count * mean, (count * error) ** 2])
        count, total, variance = np.add.reduceat(terms, starts, 1)
        count = np.where(count > 0, count, np.nan)
        return cls.of_mean(variable, total / count, np.sqrt(variance) / count)

    @classmethod
    def of_mean(cls, variable: Mapping[str, Any], mean: np.ndarray, error: np.ndarray) -> "Curve":
        half = _BAND_ERRORS * np.nan_to_num(error)
        return cls(variable, mean, (mean - half).clip(0), mean + half)


def curve_figure(
    curves: Mapping[str, Mapping[str, Curve]],
    colours: Mapping[str, str],
    quantity: str,
    nominal: Sequence[float] = (),
    heading: str = "",
) -> Figure:
    """A panel for each variable in `curves`, and in it a line for each label.

    With `nominal` levels the quantity is a coverage; without, it is a size.
    """
    names = list(curves)[:MAX_PANELS]
    if len(names) > 9:
        figure, axes = panels(len(names), 4, (1.9, 1.4))
    else:
        figure, axes = panels(len(names), 2 if len(names) == 4 else 3)
    drawn = [curve for name in names for curve in curves[name].values()]
    for panel, name in zip(axes, names, strict=True):
        draw_curves(panel, curves[name], colours)
        panel.set_xlabel(literal(name))
        panel.set_ylabel(literal(quantity))
        title(panel, heading)
        if nominal:
            coverage_axis(panel, nominal, drawn)
        else:
            size_axis(panel)
    legend(figure, axes)
    return figure


def draw_curves(panel: Axes, curves: Mapping[str, Curve], colours: Mapping[str, str]) -> None:
    for number, (label, curve) in enumerate(curves.items()):
        centres = np.asarray(curve.variable["centres"], dtype=float)
        style: dict[str, Any] = {"color": colours[label], "label": literal(label)}
        style["zorder"] = 3 - number / len(curves)  # the first line, ours, stays on top
        if curve.variable["discrete"]:
            shift = 0.5 * (number - (len(curves) - 1) / 2) / max(len(curves), 4)
            errors = [curve.values - curve.lower, curve.upper - curve.values]
            places = np.arange(len(centres)) + shift
            panel.errorbar(places, curve.values, errors, fmt="o", markersize=4, **style)
            name_ticks(panel.xaxis, tick_labels(curve.variable))
            panel.set_xlim(-0.5, len(centres) - 0.5)
        else:
            panel.fill_between(
                centres, curve.lower, curve.upper, color=colours[label], alpha=0.18, linewidth=0
            )
            panel.plot(centres, curve.values, marker="o", markersize=2.5, linewidth=1.4, **style)
            if curve.variable["logarithmic"]:
                panel.set(xscale="log", xlim=np.take(curve.variable["edges"], [0, -1]))
                panel.tick_params(which="minor", labelbottom=False)


def coverage_axis(panel: Axes, nominal: Sequence[float], curves: Sequence[Curve]) -> None:
    for level in nominal:
        label = "nominal" if len(nominal) > 1 else f"nominal {percent(level)}"
        panel.axhline(level, color=INK, linestyle="--", linewidth=0.9, label=label)
    lowest = np.nanmin([min(nominal) - 0.1, *np.concatenate([curve.lower for curve in curves])])
    margin = 0.02 * (1 - lowest)
    panel.set_ylim(lowest - margin, 1 + margin)


def size_axis(panel: Axes) -> None:
    panel.set_ylim(0, 1.05 * panel.get_ylim()[1])


def tick_labels(variable: Mapping[str, Any]) -> list[str]:
    return list(variable["labels"] or [f"{value:g}" for value in variable["centres"]])


def _merged(
    variable: Mapping[str, Any], count: np.ndarray, enough: int
) -> tuple[Mapping[str, Any], np.ndarray]:
    """The variable with wider bins if its own hold too little, and the first old bin of each."""
    step, bins = 1, len(count)
    while (
        not variable["discrete"] and step * count.mean() < enough and bins >= 2 * step * _MIN_BINS
    ):
        step *= 2
    starts = np.arange(0, bins, step)
    centres = np.add.reduceat(variable["centres"], starts) / np.diff(starts, append=bins)
    return {**variable, "centres": centres}, starts
