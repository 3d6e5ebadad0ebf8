"""Figures of set size."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from lf2i_lightning.diagnostics.diagnosis import Diagnosis
from lf2i_lightning.report.canvas import legend, literal, panels
from lf2i_lightning.report.coverage import method_colours
from lf2i_lightning.report.curves import Curve, curve_figure


def size_curves(diagnosis: Diagnosis, quantity: str) -> Figure:
    curves: dict[str, dict[str, Curve]] = {}
    for name, variable in diagnosis.layout.variables.items():
        curves[name] = {}
        for label, method in diagnosis.methods.items():
            binned = method.sizes[diagnosis.level].curve(variable)
            curves[name][label] = Curve.of_size(variable.as_dict(), **binned)
    return curve_figure(curves, method_colours(diagnosis), f"mean {quantity}")


def size_histograms(diagnosis: Diagnosis, quantity: str) -> Figure:
    figure, (panel,) = panels(1, size=(5.6, 2.6))
    sizes = {name: method.sizes[diagnosis.level].size for name, method in diagnosis.methods.items()}
    sizes = {name: size[np.isfinite(size)] for name, size in sizes.items()}
    edges = _edges([size for size in sizes.values() if len(size)])
    every = np.concatenate([size[size > 0] for size in sizes.values()])
    if len(every) and 1000 * (least := np.quantile(every, 0.05)) < edges[-1]:
        edges = np.geomspace(least / 2, edges[-1], len(edges))
        panel.set_xscale("log")
    for name, colour in method_colours(diagnosis).items():
        counts = np.histogram(sizes[name].clip(edges[0], edges[-1]), edges)[0]
        shares = counts / max(len(sizes[name]), 1)
        panel.stairs(shares, edges, color=colour, linewidth=1.5, label=literal(name))
    panel.set_xlabel(quantity)
    panel.set_ylabel("share of sets")
    legend(figure, [panel])
    return figure


def _edges(sizes: Sequence[np.ndarray]) -> np.ndarray:
    """Bins from zero; the few largest sets are piled into the last."""
    largest = max((np.quantile(size, 0.995) for size in sizes), default=0.0) or 1.0
    fewest = min(map(len, sizes), default=0)
    return np.linspace(0, 1.02 * largest, int(np.clip(np.sqrt(4 * fewest), 10, 50)) + 1)
