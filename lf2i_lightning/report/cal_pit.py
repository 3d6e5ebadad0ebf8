"""The report's section on the posterior itself: Cal-PIT's tests, P–P plots and recalibration."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import softmax

from lf2i_lightning.cal_pit import CalPIT
from lf2i_lightning.cal_pit.posterior import FEWEST_PAIRS, MOST_FEATURES
from lf2i_lightning.core.pairs import Observations, Pairs, take
from lf2i_lightning.data.simulated import Simulated
from lf2i_lightning.protocols import Source
from lf2i_lightning.report.canvas import INK, colours, legend, literal, panels, title
from lf2i_lightning.report.page import Section

_TITLE = "Calibration of the posterior (Cal-PIT)"
_TEXT = (
    "This part is about the estimator's posterior, and not the confidence sets. A calibrated "
    "posterior is right at each x on average over the prior; it need not cover at any one θ.\n\n"
    "A small global p-value says that a marginal is wrong at some x. The local p-values and P–P "
    "plots show where: a right marginal stays in the grey band about the diagonal. The "
    "recalibrated marginals are tested on pairs that they were not fitted on."
)
_SHOWN, _SCORED, _GRID = 4, 500, 1400


def cal_pit_section(procedure: Any, diagnosis: Any, source: Source, pairs: int = 30_000) -> Section:
    """A simulator gives `pairs` new pairs under the prior; a table, its diagnostic rows."""
    model = procedure.estimator
    fresh = source.under_prior(pairs) if isinstance(source, Simulated) else source.diagnostics()
    continuous = len(source.space.names) > len(source.space.categories)
    if not hasattr(model, "moments") or not continuous or len(fresh) < 4 * FEWEST_PAIRS:
        needs = f"a posterior or a predictor, a continuous parameter and {4 * FEWEST_PAIRS} pairs"
        return Section(_TITLE, f"Cal-PIT was left out, as it needs {needs}.")
    order = np.random.default_rng(0).permutation(len(fresh))
    held, fitted = fresh.take(order[: len(order) // 4]), fresh.take(order[len(order) // 4 :])

    def moments(x: Observations) -> np.ndarray:
        mean, covariance = model.moments(x)
        return np.hstack([mean, np.log(np.diagonal(covariance, 0, 1, 2))])

    plain = source.n is None and 0 < np.prod(source.shape) <= MOST_FEATURES
    cal_pit = CalPIT(model, fitted.theta, fitted.x, features=None if plain else moments)
    scored = held.take(np.arange(min(_SCORED, len(held))))
    local, retests = cal_pit.local_p_values(scored.x), cal_pit.retest(held.theta, held.x)
    table = pd.DataFrame(
        {
            "global_p_value": cal_pit.global_p_values(),
            "share_rejected_locally": (local <= 0.05).mean(0),
            "recalibrated_p_value": [test.p_value for test in retests],
        },
        pd.Index(cal_pit.names, name="parameter"),
    )
    figures = {}
    for column, name in enumerate(cal_pit.names):
        label, along = _axis(source, model, scored.x, name)
        shown = np.argsort(along)[(np.arange(_SHOWN) * 2 + 1) * len(along) // (2 * _SHOWN)]
        titles = [f"{label} = {value:.3g}" for value in along[shown]]
        figures[f"cal_pit_local_{name}"] = _local_figure(name, label, along, local[:, column])
        figures[f"cal_pit_pp_{name}"] = _pp_figure(cal_pit, name, take(scored.x, shown), titles)
    if _has_exact_posterior(source):
        grid, curves = _cdfs(cal_pit, source, scored)
        for key, name in [("cdf_error", "Original"), ("recalibrated_cdf_error", "Recalibrated")]:
            table[key] = abs(curves[name] - curves["Exact"]).mean()
        some = {name: values[shown] for name, values in curves.items()}
        figures["cal_pit_cdf"] = _cdf_figure(cal_pit.names[0], grid, some, titles)
    readable = table.rename(columns=lambda key: key.replace("_", " "))
    return Section(_TITLE, _TEXT, figures, readable, {"cal_pit": table.to_dict("index")})


def _axis(source: Source, model: Any, x: Observations, name: str) -> tuple[str, np.ndarray]:
    """One number that orders the observations: x itself, or the estimate of parameter `name`."""
    if source.shape == (1,) and source.n is None and isinstance(x, np.ndarray):
        return (source.columns or ["x"])[0], x[:, 0]
    column = [*source.space.interest, *source.space.nuisances].index(name)
    return f"estimated {name}", model.moments(x)[0][:, column]


def _has_exact_posterior(source: Source) -> bool:
    known = hasattr(getattr(source, "task", None), "log_likelihood")
    space = source.space
    return known and len(space.names) == 1 and not space.integer and source.n is None


def _cdfs(cal_pit: CalPIT, source: Any, pairs: Pairs) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A grid of θ, and on it each observation's exact, original and recalibrated CDF."""
    edges = source.space.from_cube(np.linspace([0], [1], _GRID + 1))
    cells, x = (edges[1:] + edges[:-1]) / 2, np.asarray(pairs.x)
    log_posterior = source.task.log_likelihood(cells, x[:, None]) + source.prior.log_prob(cells)
    curves = {"Exact": softmax(log_posterior + np.log(np.diff(edges[:, 0])), 1).cumsum(1)}
    for name, recalibrated in [("Original", False), ("Recalibrated", True)]:
        curves[name] = np.stack([cal_pit.cdf(edges[1:], [row], recalibrated)[:, 0] for row in x])
    return edges[1:, 0], curves


def _local_figure(name: str, label: str, along: np.ndarray, p_values: np.ndarray) -> Figure:
    figure, (panel,) = panels(1)
    panel.scatter(along, p_values, s=8, color=colours(1)[0])
    panel.axhline(0.05, color=INK, linestyle=":")
    panel.set(xlabel=literal(label), ylabel="Local p-value", yscale="log", ylim=(1e-3, 1.2))
    title(panel, f"Where the posterior of {name} is rejected")
    return figure


def _pp_figure(cal_pit: CalPIT, name: str, x: Observations, titles: list[str]) -> Figure:
    gamma, shares, margins = cal_pit.pp_curves(x)[name]
    figure, axes = panels(len(titles), columns=2, share=True)
    for panel, share, margin, text in zip(axes, shares, margins, titles, strict=True):
        panel.fill_between(gamma, gamma - margin, gamma + margin, color="0.85", label="95% band")
        panel.plot(gamma, share, color=colours(1)[0], label=literal(name))
        panel.set(xlabel="γ", xlim=(0, 1), ylim=(0, 1))
        title(panel, text)
    for panel in axes[::2]:
        panel.set_ylabel("P(PIT ≤ γ | x)")
    legend(figure, axes)
    return figure


def _cdf_figure(
    name: str, grid: np.ndarray, curves: dict[str, np.ndarray], titles: list[str]
) -> Figure:
    figure, axes = panels(len(titles), columns=2, share=True)
    styles = list(zip([INK, *colours(2)], ["-", "-", "--"], strict=True))
    for row, (panel, text) in enumerate(zip(axes, titles, strict=True)):
        for (label, values), (colour, dashes) in zip(curves.items(), styles, strict=True):
            panel.plot(grid, values[row], dashes, color=colour, label=label)
        panel.set(xlabel=literal(name), ylabel="" if row % 2 else "CDF")
        title(panel, text)
    legend(figure, axes)
    return figure
