"""Goodness of fit: how far x lies from toys at its best θ, each toy being fitted in its turn."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from lf2i_lightning.core.batching import chunks
from lf2i_lightning.inference.measurement.distributions import Distributions
from lf2i_lightning.inference.measurement.fits import Fit
from lf2i_lightning.inference.measurement.linearisation import Linearisation
from lf2i_lightning.inference.measurement.results import PValue
from lf2i_lightning.inference.measurement.simulated_fit import SEARCHABLE, SimulatedFit
from lf2i_lightning.inference.measurement.tails import counted
from lf2i_lightning.inference.measurement.toys import Toys
from lf2i_lightning.protocols import FitsItself

_TOYS, _FITTED_TOYS = 20_000, 5_000
_REFERENCES, _NEIGHBOUR = 500, 5
# Toys that are nearer than this, in standard deviations, count as being in the same place.
_ADJACENT = 0.3
# Below this p-value, the fit may have missed the mode, and the whole space is searched.
_SUSPECT = 0.1


def goodness_of_fit(toys: Toys, fit: Fit) -> PValue:
    """By the deviance, if the likelihood has one; else by residuals, which need no likelihood."""
    experiment, likelihood = toys.experiment, toys.experiment.log_likelihood
    if isinstance(likelihood, FitsItself):
        theta = likelihood.fit(experiment.x, None)[0]
        values = _with_toys(toys, theta, likelihood.deviance, _FITTED_TOYS)
        return _p_value(values, "deviance from the saturated model")
    theta, fitter = fit.best()
    model = fitter.linearise(fitter.region.point(theta))
    searchable = 0 < len(fitter.region) <= SEARCHABLE
    count = min(_TOYS, max(toys.left // 4, 200) if searchable else toys.left)
    found = _p_value(_discrepancy(_with_toys(toys, theta, model.refitted, count)), "discrepancy")
    if found.value < _SUSPECT and searchable and toys.left >= count:
        found = max(found, _elsewhere(fitter, model, count) or found, key=lambda p: p.value)
    return found


def _elsewhere(fitter: SimulatedFit, best: Linearisation, count: int) -> PValue | None:
    """The test of one fixed θ: the most plausible that the search meets away from the best fit."""
    fitter.search(reserve=count)
    others = [model for model in fitter.visited if best.distance(model.centre) > 2]
    if not others:
        return None
    model = min(others, key=lambda model: (_discrepancy(model.at_centre)[0], model.misfit))
    residuals = _with_toys(fitter.toys, fitter.region.theta(model.centre), model.residuals, count)
    return _p_value(_discrepancy(residuals), "discrepancy")


def _with_toys(
    toys: Toys, theta: np.ndarray, reduce: Callable[[np.ndarray], np.ndarray], count: int
) -> np.ndarray:
    """`reduce` of the data, and then of each toy."""
    toys.require(200)
    count, observed = min(count, toys.left), reduce(toys.experiment.x)
    parts = [observed]
    for x, _ in toys.batches(theta[None], [count]):
        parts.append(reduce(x))
        parts[-1][toys.experiment.equals(x)] = observed[0]
    toys.require_successes(sum(map(len, parts)) - 1, count, theta)
    return np.concatenate(parts)


def _discrepancy(residuals: np.ndarray) -> np.ndarray:
    """−log₁₀ of the least of four p-values, each from the ranks among these same rows.

    χ² sees a broad misfit, the largest residual a single column, the third moment a skew, and
    the distance to other toys a gap between modes. The last toys serve only as those others.
    """
    count = min(_REFERENCES, max(len(residuals) // 4, 1))
    residuals, references = residuals[:-count], residuals[-count:]
    rank = min(_NEIGHBOUR, count - 1)
    gaps = [
        np.partition(cdist(residuals[rows], references), rank, 1)[:, rank]
        for rows in chunks(len(residuals), 2000)
    ]
    measures = [
        (residuals**2).sum(1),
        abs(residuals).max(1),
        abs((residuals**3).sum(1)),
        np.concatenate(gaps).clip(_ADJACENT),
    ]
    logs = -np.log10(rankdata(-np.array(measures), "max", axis=1) / len(residuals))
    return logs.max(0) + 1e-6 * logs.sum(0)  # the others break ties


def _p_value(values: np.ndarray, quantity: str) -> PValue:
    """The data's value comes first."""
    pool = Distributions(float(values[0]), values[1:], np.zeros(len(values) - 1, int), 1)
    return counted(pool, quantity)
