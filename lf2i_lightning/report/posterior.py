"""One observation's posterior: each marginal, and each two parameters together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

from lf2i_lightning.core.space import Space
from lf2i_lightning.diagnostics.posteriors import can_sample, moments_of, samples_of
from lf2i_lightning.estimators.base import Estimator
from lf2i_lightning.report.canvas import INK, colours, legend, literal, name_ticks, panels

_SAMPLES = 8_000
_MAX_PARAMETERS = 5
_BINS = 48
_MASSES = (0.95, 0.683)


def posterior_samples(estimator: Any, x: Any) -> np.ndarray | None:
    """`(samples, parameters)`, interest first: normal ones if only moments are known."""
    if can_sample(estimator):
        samples = samples_of(estimator, x, _SAMPLES, seed=0)[0]
    elif not hasattr(estimator, "moments"):
        return None
    elif isinstance(estimator, Estimator) and not estimator.axes.are_plain:
        samples = estimator.normal_draws(x, _SAMPLES)[0]
    else:
        mean, covariance = (moment[0] for moment in moments_of(estimator, x))
        if not (np.isfinite(covariance).all() and (np.diag(covariance) > 0).all()):
            return None
        deviation = np.sqrt(np.diag(covariance))
        correlation = covariance / np.outer(deviation, deviation)
        normal = np.random.default_rng(0).multivariate_normal
        samples = mean + deviation * normal(0 * mean, correlation, _SAMPLES, check_valid="ignore")
    return samples if np.isfinite(samples).all() else None


def posterior_figure(
    space: Space, names: Sequence[str], samples: np.ndarray, truth: np.ndarray | None
) -> Figure:
    """A corner plot of samples whose columns are `names`. `truth` is in the space's order."""
    names = names[: min(samples.shape[1], _MAX_PARAMETERS)]
    count = len(names)
    side = {2: 2.3, 3: 1.9}.get(count, 1.5)
    figure, axes = panels(count**2, count, (side, side) if count > 1 else (5.6, 2.6), tight=True)
    edges = [_edges(space, name, samples[:, number]) for number, name in enumerate(names)]
    true = None if truth is None else truth[space.columns(names)]
    for number, panel in enumerate(axes):
        row, column = divmod(number, count)
        if column > row:
            panel.remove()
            continue
        if row == column:
            density = np.histogram(samples[:, row], edges[row], density=True)[0]
            panel.stairs(density, edges[row], fill=True, color=colours(1)[0], alpha=0.6)
            panel.set(yticks=[], ylabel="" if row else "posterior density")
        else:
            _draw_contours(panel, samples[:, [column, row]], [edges[column], edges[row]])
            panel.set_ylabel("" if column else literal(names[row], 24))
            if names[row] in space.categories:
                name_ticks(panel.yaxis, space.categories[names[row]])
        if names[column] in space.categories:
            name_ticks(panel.xaxis, space.categories[names[column]])
        if true is not None:
            panel.axvline(true[column], color=INK, linestyle=":", label="truth")
            if row != column:
                panel.axhline(true[row], color=INK, linestyle=":")
        else:
            panel.set_xlim(edges[column][0], edges[column][-1])
        panel.set_xlabel(literal(names[column], 24) if row == count - 1 else "")
        panel.tick_params(labelbottom=row == count - 1, labelleft=column == 0)
    legend(figure, axes)
    return figure


def _edges(space: Space, name: str, samples: np.ndarray) -> np.ndarray:
    if name in space.categories:
        return np.arange(len(space.categories[name]) + 1) - 0.5
    lower, upper = np.quantile(samples, [0.0005, 0.9995])
    if name in space.integer:
        step = (upper - lower) // _BINS + 1
        return np.arange(round(lower) - 0.5, upper + step + 0.5, step)
    return np.histogram_bin_edges(samples, _BINS, (lower, upper))


def _draw_contours(panel: Axes, samples: np.ndarray, edges: list[np.ndarray]) -> None:
    counts = np.histogram2d(*samples.T, edges)[0]  # type: ignore[call-overload]
    smooth = [len(one) == _BINS + 1 for one in edges]
    density = gaussian_filter(counts, 1.2 * np.array(smooth))
    panel.pcolormesh(*edges, density.T, cmap="Blues", vmin=0)
    if all(smooth):
        ordered = np.sort(density, None)[::-1]
        cuts = ordered[np.searchsorted(ordered.cumsum(), np.array(_MASSES) * ordered.sum())]
        centres = [(one[1:] + one[:-1]) / 2 for one in edges]
        panel.contour(*centres, density.T, np.unique(cuts), colors=INK, linewidths=0.7)
