"""Figures of the estimator: its loss, and its estimates against the truth."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import norm

from lf2i_lightning.diagnostics.health import Estimates, Losses
from lf2i_lightning.diagnostics.variables import Variable
from lf2i_lightning.report.canvas import INK, colours, legend, literal, panels

_MAX_PARAMETERS = 8
_MAX_POINTS = 2_000
_LOSS_NAMES = {"train_loss": "training", "val_loss": "validation"}


def loss_figure(losses: Losses) -> Figure:
    figure, (panel,) = panels(1, size=(5.6, 2.6))
    curves = {
        name: np.array(points, dtype=float) for name, points in sorted(losses.items()) if points
    }
    for (name, curve), colour in zip(curves.items(), colours(len(curves)), strict=True):
        label = literal(_LOSS_NAMES.get(name, name))
        marker = "o" if len(curve) < 60 else ""
        panel.plot(*curve.T, color=colour, label=label, linewidth=1.3, marker=marker, markersize=3)
    # The first steps' losses would flatten all the rest.
    later = np.concatenate([curve[len(curve) // 10 :, 1] for curve in curves.values()])
    later = later[np.isfinite(later)]
    if len(later) and (reach := np.ptp(later)) > 0:
        panel.set_ylim(later.min() - 0.1 * reach, min(later.max() + reach, panel.get_ylim()[1]))
    panel.set(xlabel="step", ylabel="loss")
    legend(figure, [panel])
    return figure


def estimates_figure(estimates: Mapping[str, Estimates]) -> Figure:
    """For each parameter, the estimate against the truth, and the pulls."""
    names = list(estimates)[:_MAX_PARAMETERS]
    figure, axes = panels(2 * len(names), 4, (3.4, 2.7) if len(names) == 1 else (2.0, 2.0))
    for name, scatter, histogram in zip(names, axes[::2], axes[1::2], strict=True):
        _draw_estimates(scatter, name, estimates[name])
        _draw_pulls(histogram, name, estimates[name].pulls)
    legend(figure, axes)
    return figure


def _draw_estimates(panel: Axes, name: str, estimates: Estimates) -> None:
    blue, orange = colours(2)
    truth, mean = estimates.truth, estimates.mean
    panel.plot(truth[:_MAX_POINTS], mean[:_MAX_POINTS], ".", color=blue, markersize=2, alpha=0.3)
    variable = Variable.numeric(name, truth)
    counts = np.bincount(variable.bins)
    averages = [
        np.bincount(variable.bins, one)[counts > 0] / counts[counts > 0] for one in (truth, mean)
    ]
    panel.plot(*averages, color=orange, linewidth=1.6, label="mean estimate")
    ends = [truth.min(), truth.max()]
    panel.plot(ends, ends, color=INK, linestyle="--", linewidth=0.9, label="truth")
    if variable.logarithmic and (mean > 0).all():
        panel.loglog()
    panel.set(xlabel=literal(f"true {name}", 28), ylabel=literal(f"estimated {name}", 28))


def _draw_pulls(panel: Axes, name: str, pulls: np.ndarray) -> None:
    edges = np.linspace(-5, 5, 41)
    density = np.histogram(pulls.clip(-5, 5), edges, density=True)[0]
    panel.stairs(density, edges, fill=True, color=colours(1)[0], alpha=0.5)
    grid = np.linspace(-5, 5, 101)
    panel.plot(grid, norm.pdf(grid), color=INK, linewidth=1.1, label="unit normal")
    panel.set(xlabel=literal(f"pull of {name}", 28), ylabel="density")
