"""Test statistics: how T orders datasets for each question (Cowan et al., arXiv:1007.1727).

Larger is more extreme, −inf is the least so, and NaN means that T is undefined.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from torch import Tensor

from lf2i_lightning.inference.measurement.experiment import Experiment

#: From summaries `(N, k)` to `(N,)`.
Ordering = Callable[[Tensor], np.ndarray]
_GRID, _HALVINGS = 17, 12
#: How often T is scored to find a minimiser.
SCORES_PER_MINIMUM = _GRID + 2 * _HALVINGS
# T may be undefined on a face, so it is taken this share of the range inside.
_INSET = 1e-9


def two_sided(experiment: Experiment, theta: np.ndarray) -> Ordering:
    return partial(experiment.score, theta=theta)


def deficit(experiment: Experiment, mu: float) -> Ordering:
    """T where μ̂ < μ, else −inf: q̃_μ, if T is the likelihood ratio."""
    return partial(_one_sided, experiment, mu, False)


def excess(experiment: Experiment, mu: float) -> Ordering:
    """T where μ̂ > μ, else −inf: q₀, if T is the likelihood ratio."""
    return partial(_one_sided, experiment, mu, True)


def by_estimate(experiment: Experiment, mu: float) -> Ordering:
    """μ̂ where μ̂ > μ, else −inf: for a T that is one-sided already, so blind to an excess."""

    def ordering(summary: Tensor) -> np.ndarray:
        found = estimate(experiment, summary)
        return np.where(found <= mu, -np.inf, found)

    return ordering


def largest_excess(experiment: Experiment, nulls: np.ndarray, column: int) -> Ordering:
    """The largest `local_excess` over the rows of `nulls`."""
    return lambda summary: np.fmax.reduce(
        [local_excess(experiment, null, column, summary) for null in nulls]
    )


def local_excess(
    experiment: Experiment, null: np.ndarray, column: int, summary: Tensor
) -> np.ndarray:
    """T(null) − min T along the parameter `column`, where the minimum is above the null."""
    found, least = _minimum(experiment, summary, null, column, _HALVINGS // 2)
    return np.where(found <= null[column], -np.inf, experiment.score(summary, null) - least)


def estimate(experiment: Experiment, summary: Tensor) -> np.ndarray:
    """μ̂: the statistic's own, or else its largest minimiser."""
    own = experiment.statistic.estimate(summary)
    if own is not None:
        return own[:, 0].double().numpy()
    return _minimum(experiment, summary, np.zeros(1), 0, _HALVINGS)[0]


def _one_sided(experiment: Experiment, mu: float, above: bool, summary: Tensor) -> np.ndarray:
    own = experiment.statistic.estimate(summary)
    if own is not None:
        kept = ~((own[:, 0] <= mu) if above else (own[:, 0] >= mu)).numpy()
        values = np.full(len(summary), -np.inf)
        values[kept] = experiment.score(summary[kept], mu)
        return values
    # The side of μ̂ needs no search: T next to μ tells it, and T far off where that is flat.
    space = experiment.space.of_interest
    near = np.array([1e-4, 0.5, 1 - _INSET])
    steps = near[1:], near
    values = experiment.score(summary, mu)

    start = float(space.to_cube(np.array([mu]))[0])
    cell = len(space.integer) / space.slopes(np.array([start]))[0]

    def least(end: float, shares: np.ndarray) -> np.ndarray:
        moves = np.copysign(np.maximum(shares * abs(end - start), cell), end - 0.5)
        points = space.nearest(space.from_cube((start + moves).clip(0, 1)[:, None]))[:, 0]
        scores = [experiment.score(summary, point) for point in points if point != mu]
        return np.fmin.reduce([np.full(len(summary), np.inf), *scores])

    lower, upper = least(0, steps[not above]), least(1, steps[above])
    kept = upper <= np.minimum(lower, values) if above else lower < np.minimum(upper, values)
    return np.where(kept | np.isnan(values), values, -np.inf)


def _minimum(
    experiment: Experiment, summary: Tensor, theta: np.ndarray, column: int, halvings: int
) -> tuple[np.ndarray, np.ndarray]:
    """The largest minimiser of T along one parameter, and T there: a grid, then halved steps."""
    space = experiment.space.of_interest
    points = np.tile(theta, (len(summary), 1))
    best, least = np.zeros(len(summary)), np.full(len(summary), np.inf)

    def physical(unit: np.ndarray) -> np.ndarray:
        return space.from_cube(unit[:, None].repeat(len(theta), 1))[:, column]

    def consider(unit: np.ndarray) -> None:
        points[:, column] = physical(unit.clip(_INSET, 1 - _INSET))
        values = np.where(space.admits(points, True), experiment.score(summary, points), np.inf)
        better = (values < least) | ((values == least) & (unit > best))
        np.copyto(best, unit, where=better)
        np.copyto(least, values, where=better)

    for unit in np.linspace(0, 1, _GRID):
        consider(np.full(len(summary), unit))
    for step in 0.5 ** np.arange(1, halvings + 1) / (_GRID - 1):
        for unit in (best - step, best + step):
            consider(unit.clip(0, 1))
    return np.where(least < np.inf, physical(best), np.nan), least
