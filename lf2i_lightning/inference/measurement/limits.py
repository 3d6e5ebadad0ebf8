"""CLs upper limits and their expected band (Read, J. Phys. G 28, 2693).

CLs(μ) = P(q ≥ t; μ) / P(q ≥ t; background). For the observed limit, t is the data's q; for the
expected limit at Nσ, it is the q whose tail under the background holds Φ(N).
"""

import logging
import math

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import norm

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.levels import BAND
from lf2i_lightning.inference.measurement.distributions import Distributions
from lf2i_lightning.inference.measurement.fits import Fit
from lf2i_lightning.inference.measurement.orderings import deficit
from lf2i_lightning.inference.measurement.results import Hypotest, UpperLimit
from lf2i_lightning.inference.measurement.roots import crossing
from lf2i_lightning.inference.measurement.toys import Toys

log = logging.getLogger(__name__)

_SIGNAL, _BACKGROUND = 0, 1
# The six curves of CLs against μ: the observed one, then those of the band.
_OBSERVED, _MEDIAN = 0, 1 + BAND.index(0)
# How much each curve's squared error counts when the toys are shared out.
_PRIORITY = np.array([25.0, 1, 1, 4, 1, 1])
# Relative errors past which the observed limit, and an expected one, are not given.
_WORST_OBSERVED, _WORST_EXPECTED = 0.2, 0.33
_OBSERVED_PRECISION = 0.004
_NOTHING = 1e-100
_MOST_AT_ONCE = 1_000_000


def hypotest(
    toys: Toys, fit: Fit, mu: float, background: float, count: int, rough: bool = False
) -> Hypotest:
    """CLs at μ from `count` toys, with the nuisances at their fit under each hypothesis."""
    hypotheses = np.stack(
        [fit(np.array([each]), 0 if rough else count) for each in (mu, background)]
    )
    count = min(count, toys.left)
    weighted = toys.experiment.log_likelihood is not None
    quiet = count // (2 if weighted else 3)
    pool = toys.throw(deficit(toys.experiment, mu), hypotheses, [count - quiet, quiet], weighted)
    tails = ndtr(BAND)[:, None]
    wobble = 2 * np.sqrt(tails * (1 - tails) / quiet) * [0, -1, 1]
    thresholds = pool.thresholds(_BACKGROUND, (tails + wobble).clip(tails / 2))
    curves = [_cls(pool, pool.observed), *(_cls(pool, *each) for each in thresholds)]
    name = toys.experiment.space.interest[0]
    labels = {f"{name} = {mu:.3g}": _SIGNAL, f"{name} = {background:.3g}": _BACKGROUND}
    cls, error, beyond = np.transpose(curves)
    return Hypotest(mu, cls, error, beyond, pool.histogram(labels, "one-sided statistic"))


def _cls(pool: Distributions, threshold: float, *neighbours: float) -> tuple[float, float, float]:
    """CLs, its error, and the toys beyond. An estimated threshold comes with its neighbours."""
    beyond = pool.beyond(threshold)
    (signal, signal_terms), (background, background_terms) = (
        pool.tail(hypothesis, beyond) for hypothesis in (_SIGNAL, _BACKGROUND)
    )
    if min(signal, background) < _NOTHING:
        return (np.nan if background < _NOTHING else 0), np.nan, 0
    # An error in the background's tail moves the threshold, and so the signal's tail as well.
    leverage = 1.0
    if neighbours and neighbours[0] != neighbours[1]:
        between = pool.weights @ (pool.beyond(neighbours[1]) & ~pool.beyond(neighbours[0]))
        leverage = max(between[_SIGNAL] / signal / max(between[_BACKGROUND] / background, 1e-9), 1)
    cls = min(signal / background, 1)
    error = pool.error(signal_terms / signal - leverage * background_terms / background)
    count = min(pool.effective_count(hypothesis, beyond) for hypothesis in (_SIGNAL, _BACKGROUND))
    return cls, cls * error, count


class Scan:
    """Hypotests, each placed where it does most for the limit that is least well known."""

    def __init__(self, toys: Toys, fit: Fit, level: float, background: float) -> None:
        self.toys, self.fit, self.level, self.background = toys, fit, level, background
        self.size = 1 - level
        self.space = toys.experiment.space.of_interest
        self.upper = self._held(self.space.upper[0])
        self.tests: list[Hypotest] = []
        toys.require(100 / self.size)
        self.pilot = math.ceil(np.clip(toys.left / 40, 10 / self.size, 50 / self.size))
        # With Gaussian errors, each expected limit is this multiple of the median.
        self.ratios = (BAND - ndtri(self.size * ndtr(BAND))) / _score(self.size)

    def upper_limit(self) -> UpperLimit:
        self.fit(np.array([self.background]))
        self.median = self._bracket(_MEDIAN)
        self.guesses = self.background + (self.median - self.background) * np.r_[0.5, self.ratios]
        if not np.isnan(observed := self._bracket(_OBSERVED)):
            self.guesses[_OBSERVED] = observed
        # Extrapolated nuisances only show the way.
        self.rough = len(self.tests) if self.fit.error else 0
        spent = np.full(len(_PRIORITY), self.pilot / 2)
        precision = np.r_[_OBSERVED_PRECISION, np.full(len(BAND), self.toys.experiment.precision)]
        while True:
            limits, errors = np.transpose([self._limit(curve) for curve in range(len(spent))])
            relative = errors / (limits - self.background).clip(1e-300)
            outside = limits - 3 * errors > self.upper
            open_ = (relative > precision) & ~outside
            if outside[_OBSERVED] or not open_.any() or self.toys.left < self.pilot:
                return self._result(limits, errors, relative)
            curve = (open_ * _PRIORITY * relative.clip(max=0.15) ** 2 / spent).argmax()
            wanted = spent[curve] * (1.2 * relative[curve] / precision[curve]) ** 2
            count = min(wanted - spent[curve], 3 * spent[curve], self.toys.left / 3, _MOST_AT_ONCE)
            spent[curve] += (count := max(count, self.pilot))
            self._test(min(limits[curve], self.upper), int(count))

    def _held(self, mu: float) -> float:
        return float(self.space.nearest(np.array([[mu]]))[0, 0])

    def _test(self, mu: float, count: int, rough: bool = False) -> None:
        mu = self._held(mu)
        self.tests.append(hypotest(self.toys, self.fit, mu, self.background, count, rough))

    def _bracket(self, curve: int) -> float:
        """A first value of one limit, by bisection; NaN if no toy under the background shows it."""
        for _ in range(20):
            found = [(test.mu, test.cls[curve]) for test in self.tests]
            high = min(((mu, cls) for mu, cls in found if cls <= self.size), default=None)
            below = [
                (mu, cls) for mu, cls in found if cls > self.size and mu < (high or [np.inf])[0]
            ]
            low = max(below, default=(self.background, 1.0))
            if high is None:
                if found and not below:
                    return np.nan
                mu = low[0] + 2 * (low[0] - self.background) if below else self._share(1 / 4)
                if low[0] == self.upper:
                    return self._share(_score(self.size) / max(_score(low[1]), 0.1))
            else:
                near, far = _score(low[1]), _score(max(high[1], 1e-9))
                share = (_score(self.size) - near) / (min(far, near + 4) - near)
                if far - near < 1.7 or self.toys.left < 3 * self.pilot:
                    return low[0] + share * (high[0] - low[0])
                mu = low[0] + (0.5 if below else 0.25) * (high[0] - low[0])
            self.toys.require(2 * self.pilot)
            self._test(min(mu, self.upper), self.pilot, rough=True)
        return mu

    def _share(self, share: float) -> float:
        return self.background + share * (self.upper - self.background)

    def _limit(self, curve: int) -> tuple[float, float]:
        """Where one curve falls to 1 − level, with the error. Both may be only a guess."""
        mu, cls, error, beyond = np.transpose(
            [
                (test.mu, test.cls[curve], test.error[curve], test.beyond[curve])
                for test in self.tests
            ]
        )
        if ((mu == self.upper) & (cls >= 0.9)).any():
            return 2 * self.upper - self.background, 0
        if not (usable := (beyond >= 3) & (cls < 0.9)).any():
            allowed = mu[cls >= 0.9].max(initial=self.background)
            return max(self.guesses[curve], allowed + (allowed - self.background) / 3), np.inf
        if settled := usable[self.rough :].any():
            usable[: self.rough] = False
        scores = _score(cls[usable])
        root, uncertainty = crossing(
            mu[usable],
            scores - _score(self.size),
            error[usable] / (2 * norm.pdf(scores)),
            _score(self.size) / (self.median - self.background),
        )
        nearest = (self.background + mu[usable].min()) / 2
        return max(root, nearest), uncertainty if settled and root > nearest else np.inf

    def _result(self, limits: np.ndarray, errors: np.ndarray, relative: np.ndarray) -> UpperLimit:
        name = self.toys.experiment.space.interest[0]
        outside = limits > self.upper
        if outside[_OBSERVED] and relative[_OBSERVED] < np.inf:
            raise InputError(
                f"The upper limit lies beyond the range of {name}, which ends at {self.upper:g}: "
                "widen its bounds."
            )
        if relative[_OBSERVED] > _WORST_OBSERVED:
            cause = ", as too few toys are as extreme as the data"
            self.toys.refuse(10 * self.toys.allowed, cause)
        vague = (relative > _WORST_EXPECTED) & ~outside
        names = np.array([f"{sigmas:+}σ" if sigmas else "the median" for sigmas in BAND])
        notes = [
            f"The expected limit at {' and '.join(names[which[1:]])} {why}."
            for which, why in (
                (outside, f"lies beyond the range of {name}: widen its bounds"),
                (vague, "needs more toys: raise the budget"),
            )
            if which.any()
        ]
        for note in notes:
            log.warning(note)
        limits = np.select([outside, vague], [np.inf, np.nan], limits)
        errors = np.hypot(
            errors, self.fit.error * (self.median - self.background) / _score(self.size)
        )
        errors = np.where(outside | vague, np.nan, errors)
        # Where counts are few, limits of the band coincide, and noise must not swap them.
        known = np.flatnonzero(~np.isnan(limits))[1:]
        limits[known] = np.sort(limits[known])
        nearest = min(self.tests[self.rough :], key=lambda test: abs(test.mu - limits[_OBSERVED]))
        return UpperLimit(
            self.level,
            self.background,
            float(limits[_OBSERVED]),
            float(errors[_OBSERVED]),
            limits[1:],
            errors[1:],
            sorted(self.tests[self.rough :], key=lambda test: test.mu),
            nearest.histogram,
            notes,
        )


class IntegerScan(Scan):
    """Each limit is the largest integer that is not excluded, by bisection.

    Its error reaches the furthest value whose CLs is within two errors of 1 − level.
    """

    def upper_limit(self) -> UpperLimit:
        tests: dict[float, Hypotest] = {}
        counts: dict[float, int] = {}

        def is_doubtful(mu: float, curve: int) -> bool:
            test = tests[mu]
            if test.beyond[curve] < 3:  # which tells something only if enough toys were thrown
                return bool(counts[mu] * self.size * ndtr(np.r_[-1, BAND])[curve] < 5)
            return bool(abs(test.cls[curve] - self.size) < 2 * test.error[curve])

        def allowed(mu: float, curve: int) -> bool:
            while mu not in tests or (
                is_doubtful(mu, curve) and 4 * counts[mu] < min(self.toys.left / 3, _MOST_AT_ONCE)
            ):
                self.toys.require(self.pilot)
                counts[mu] = 4 * counts[mu] if mu in counts else self.pilot
                self._test(mu, counts[mu])
                tests[mu] = self.tests[-1]
            return not tests[mu].cls[curve] <= self.size

        limits, errors = np.zeros((2, len(_PRIORITY)))
        for curve in range(len(limits)):
            low, high, near = self.background, self.upper + 1, []
            while high - low > 1:
                # Outwards by doubling, as a limit is seldom far up a wide range.
                middle = min((low + high) // 2, 2 * low - self.background + 1)
                low, high = (middle, high) if allowed(middle, curve) else (low, middle)
                near += [middle] * is_doubtful(middle, curve)
            limits[curve] = low + (low == self.upper)
            errors[curve] = max((abs(mu - low - 0.5) + 0.5 for mu in near), default=0)
        # A value at which no toy was as extreme as the data is neither allowed nor excluded.
        unknown = [
            np.isnan(tests[mu].cls[i]) if mu in tests else False
            for i, mu in enumerate(limits.clip(max=self.upper))
        ]
        self.median, self.rough, self.tests = limits[_MEDIAN], 0, list(tests.values())
        return self._result(limits, errors, np.where(unknown, np.inf, 0))


def _score(cls: np.ndarray | float) -> np.ndarray:
    """Φ⁻¹(1 − CLs / 2), which is μ / σ for the median with Gaussian errors."""
    return -ndtri(cls / 2)
