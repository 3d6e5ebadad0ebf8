"""p-values: by plain toys, or by importance sampling where there is a likelihood."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import beta, norm

from lf2i_lightning.core.levels import TAIL_PAIRS
from lf2i_lightning.inference.measurement.distributions import Distributions
from lf2i_lightning.inference.measurement.fits import Fit
from lf2i_lightning.inference.measurement.orderings import Ordering
from lf2i_lightning.inference.measurement.region import Region
from lf2i_lightning.inference.measurement.results import PValue
from lf2i_lightning.inference.measurement.toys import Toys

log = logging.getLogger(__name__)

#: From a null's parameters of interest to the edge of the space in one direction, in their cube.
Ray = tuple[np.ndarray, np.ndarray]
_PRECISION = 0.02
_PILOT, _SCOUTS = 2000, 64
_MOST_WEIGHTED = 90_000
# Proposals lie these shares of the way to where half of the toys are beyond the data. Their
# nuisances move these shares of the way to their fit, as T may pay them any amount of heed.
_RUNGS, _PULLS = (0.4, 0.7, 1.0), (0.0, 0.5, 1.0)
_NULL_SHARE, _EVEN_SHARE = 0.1, 0.2


def p_value(
    toys: Toys, fit: Fit, ordering: Ordering, null: np.ndarray, rays: Sequence[Ray], quantity: str
) -> PValue:
    """P(ordering ≥ observed) at the parameters of interest `null`, with fitted nuisances."""
    theta = fit(null, toys.left)[None]
    toys.require(50)
    weighs = toys.experiment.log_likelihood is not None and bool(rays)
    count = min(_PILOT, toys.left // 5 if weighs and toys.left > _PILOT else toys.left)
    pool = toys.throw(ordering, theta, [count])
    if weighs and pool.beyond().mean() < 0.02 and toys.left > _PILOT:
        found = _by_importance(toys, fit, ordering, theta[0], rays, quantity)
        if found is not None:
            return found
        log.warning(
            f"No value inside the space makes all of the tail common, so {toys.question} comes "
            "from plain toys: a wider range may help."
        )
    while toys.left:
        beyond, count = pool.beyond().sum(), len(pool.values)
        wanted = (count - beyond) / max(beyond, 0.5) / _PRECISION**2
        if wanted <= count:
            break
        more = min(int(min(1.1 * wanted - count, 10 * count)) + 100, toys.left)
        pool = Distributions.join([pool, toys.throw(ordering, theta, [more])])
    found = counted(pool, quantity)
    return replace(found, error=math.hypot(found.error, fit.error * norm.pdf(found.sigma)))


def counted(pool: Distributions, quantity: str) -> PValue:
    """(1 + toys beyond) / (1 + toys); with too few beyond, Clopper and Pearson's upper bound."""
    beyond, count = int(pool.beyond().sum()), len(pool.values)
    value = (1 + beyond) / (1 + count)
    error = float(np.sqrt(value * (1 - value) / count))
    if is_bound := beyond < min(TAIL_PAIRS, count):
        value = float(beta.ppf(0.95, beyond + 1, count - beyond))
    return PValue(value, error, is_bound, pool.histogram({"null": 0}, quantity))


def _by_importance(
    toys: Toys, fit: Fit, ordering: Ordering, null: np.ndarray, rays: Sequence[Ray], quantity: str
) -> PValue | None:
    """Toys from a mixture of θ that makes the tail common; None if there is no such mixture."""
    reserve = max(toys.allowed - _MOST_WEIGHTED, 0)
    scouts = int(np.clip((toys.left - reserve) / (30 * len(rays)), 8, _SCOUTS))
    proposals = [each for ray in rays for each in _ladder(toys, fit, ordering, null, ray, scouts)]
    hypotheses = np.array([null, *(np.unique(proposals, axis=0) if proposals else ())])
    if len(hypotheses) == 1 or toys.left - reserve < 10 * len(hypotheses):
        return None
    trial = min(max(3 * _PILOT, 1000 * len(rays)), (toys.left - reserve) // 3)
    shares = np.r_[0.4, np.full(len(hypotheses) - 1, 0.6 / (len(hypotheses) - 1))]
    pool = toys.throw(ordering, hypotheses, (shares * trial).astype(int) + 1, weighted=True)
    if not pool.beyond().any() or _misses_part_of_tail(pool):
        return None
    # The trial only chooses the mixture, so the estimate is free of that choice's bias.
    shares = _best_shares(pool)
    parts, count = [], trial
    while (count := min(count, toys.left - reserve)) >= len(shares) * 10:
        parts.append(toys.throw(ordering, hypotheses, (shares * count).astype(int), weighted=True))
        pool = Distributions.join(parts)
        value, terms = pool.tail(0, pool.beyond())
        error = value * pool.error(terms / value) if value > 1e-300 else np.inf
        if error <= _PRECISION / 2 * value:
            break
        count = 2 * len(pool.values)
    if not parts or error == np.inf or pool.effective_count(0, pool.beyond()) < 2 * TAIL_PAIRS:
        return None
    return PValue(value, error, False, pool.histogram({"null": 0}, quantity))


def _ladder(
    toys: Toys, fit: Fit, ordering: Ordering, null: np.ndarray, ray: Ray, scouts: int
) -> list[np.ndarray]:
    """Proposals along one ray, out to where about half of the toys are beyond the data."""
    start, end = ray
    if np.array_equal(start, end):
        return []
    space, tested = toys.experiment.space, toys.experiment.space.of_interest

    def fitted(share: float) -> np.ndarray:
        return fit(tested.nearest(tested.from_cube(start + share * (end - start))[None])[0])

    short, long, reach = 0.0, np.inf, 0.25
    for _ in range(min(10, toys.left // (4 * scouts))):
        share = toys.throw(ordering, fitted(reach)[None], [scouts]).beyond().mean()
        if 0.25 <= share <= 0.75 or (share < 0.25 and reach == 1):
            break
        short, long = (reach, long) if share < 0.25 else (short, reach)
        reach = min(2 * short, 1) if long == np.inf else (short + long) / 2 if short else long / 4
    moving = [name for name in space.nuisances if name not in space.categories]
    whole, origin, proposals = Region(space, {}), space.to_cube(null), []
    for rung in _RUNGS:
        theta = fitted(rung * reach)
        step = whole.beside(space.to_cube(theta), origin) - origin
        pulled = space.from_cube(origin + np.outer(_PULLS, step))
        pulled = space.nearest(np.where(np.isin(space.names, moving), pulled, theta), moving)
        proposals += list(pulled[space.admits(pulled, lenient=True)])
    return proposals


def _misses_part_of_tail(pool: Distributions) -> bool:
    """Whether many of the null's own most extreme toys lie away from every proposal.

    So it is with the far side of a two-sided T, if the null is on a face of the space.
    """
    assert pool.log_likelihoods is not None
    values, logs = pool.values[pool.source == 0], pool.log_likelihoods[:, pool.source == 0]
    ratios = logs[1:] - logs[0]
    towards = (ratios > np.quantile(ratios, 0.5, 1, method="lower", keepdims=True)).any(0)
    extreme = (values >= np.quantile(values, 0.98, method="higher")) & (values > values.min())
    return bool((extreme & ~towards).sum() > 0.1 * extreme.sum())


def _best_shares(pool: Distributions) -> np.ndarray:
    """The mixture nearest to the null's tail in cross-entropy, by expectation-maximisation.

    The null keeps a share, which bounds every weight, and so does every proposal, as the trial
    may have missed a part of the tail.
    """
    beyond = pool.beyond()
    # The root favours the lesser parts of the tail, which would otherwise get too few toys.
    target, densities = np.sqrt(pool.weights[0][beyond]), pool.raw_weights[1:, beyond]
    shares = np.ones(len(densities))
    for _ in range(10):
        shares *= densities @ (target / (shares @ densities).clip(1e-300))
        shares /= shares.sum()
    shares = (1 - _EVEN_SHARE) * shares + _EVEN_SHARE / len(shares)
    return np.r_[_NULL_SHARE, (1 - _NULL_SHARE) * shares]
