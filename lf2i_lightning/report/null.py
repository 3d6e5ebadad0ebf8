"""The statistic at the true θ, against the χ² law that calibration replaces."""

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import chi2

from lf2i_lightning.diagnostics.diagnosis import Diagnosis
from lf2i_lightning.report.canvas import INK, colours, legend, panels


def null_figure(diagnosis: Diagnosis) -> Figure:
    figure, (histogram, plot) = panels(2)
    blue, orange = colours(2)
    factor = diagnosis.procedure.test_statistic.chi_squared_factor
    degrees = len(diagnosis.layout.space.interest)
    law, name = chi2(degrees), f"χ² with {degrees} d.o.f."
    values = diagnosis.statistic[np.isfinite(diagnosis.statistic)] * (factor or 1)

    lower, upper = np.quantile(values, [0.001, 0.995])
    if factor:
        lower, upper = min(lower, 0), max(upper, law.ppf(0.995))
    edges = np.histogram_bin_edges(values, 40, (lower, upper))
    density = np.histogram(values, edges)[0] / len(values) / np.diff(edges)
    histogram.stairs(density, edges, fill=True, color=blue, alpha=0.5)
    scaled = "" if factor in (None, 1) else f"{factor:g} × "
    histogram.set(xlabel=f"{scaled}statistic at the true θ", ylabel="density")

    nominal = np.linspace(0, 1, 201)
    plot.plot(nominal, _share_below(1 - diagnosis.p_value, nominal), color=blue, label="LF2I")
    if factor:
        expected = np.diff(law.cdf(edges)) / np.diff(edges)
        histogram.stairs(expected, edges, color=orange, linewidth=1.4, baseline=None)
        plot.plot(nominal, _share_below(law.cdf(values), nominal), color=orange, label=name)
    plot.plot([0, 1], [0, 1], color=INK, linestyle="--", linewidth=0.9, label="exact")
    plot.set(xlabel="nominal probability", ylabel="observed probability", xlim=(0, 1), ylim=(0, 1))
    legend(figure, [plot])
    return figure


def _share_below(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(values), limits, "right") / len(values)
