"""One measurement: tests and limits for one dataset, from toys thrown where the answer lies."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from lf2i_lightning.core.devices import Device
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.levels import as_level
from lf2i_lightning.core.space import Space
from lf2i_lightning.inference.measurement import limits, orderings, sets, tails
from lf2i_lightning.inference.measurement.experiment import Experiment
from lf2i_lightning.inference.measurement.fits import Fit
from lf2i_lightning.inference.measurement.goodness import goodness_of_fit
from lf2i_lightning.inference.measurement.region import Region
from lf2i_lightning.inference.measurement.results import (
    GlobalPValue,
    Hypotest,
    MeasuredSet,
    PValue,
    UpperLimit,
)
from lf2i_lightning.inference.measurement.toys import Toys, ToysFail
from lf2i_lightning.simulation.outputs import SizesVary

_ONE_SIDED_SCORES = 6
_HYPOTEST_TOYS = 20_000
_DIRECTIONS = 16
Question = TypeVar("Question", bound=Callable[..., Any])


def measure(
    statistic: Callable[..., Any],
    space: Space,
    x: Any,
    *,
    simulator: Callable[..., Any],
    log_likelihood: Callable[..., Any] | None = None,
    budget: int | None = None,
    seed: int = 0,
    device: Device | None = None,
) -> "Measurement":
    """Questions about one observation or dataset `x`, which has no batch axis.

    - `statistic(x, theta)` and `simulator(theta)` are those that `calibrate` takes.
    - `log_likelihood(x, theta)`, with all parameters, lets toys be weighted, which reaches far
      tails. It may omit terms that are free of θ.
    - `budget` caps the rows simulated for each question. By default it suits their cost.
    - `device` is where the statistic is evaluated; by default, where it is.
    """
    options = simulator, log_likelihood, budget, seed
    return Measurement(Experiment.of(statistic, space, x, *options, device=device))


def _restarting(question: Question) -> Question:
    @wraps(question)
    def asked(self: "Measurement", *args: Any, **options: Any) -> Any:
        try:
            return question(self, *args, **options)
        except SizesVary:
            self.experiment = self.experiment.of_any_size()
        except ToysFail as error:
            if (experiment := self.experiment.where_it_works(error.rows)) is None:
                raise
            self.experiment = experiment
        return asked(self, *args, **options)

    return cast(Question, asked)


class Measurement:
    """Made by `lf.measure` or `Procedure.measure`. `theta` holds the parameters of interest."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment

    @property
    def space(self) -> Space:
        return self.experiment.space

    def __repr__(self) -> str:
        return f"Measurement({self.space.of_interest})"

    @_restarting
    def p_value(self, theta: Any) -> PValue:
        """P(T ≥ observed) at θ."""
        null = self._tested(theta)
        ordering = orderings.two_sided(self.experiment, null)
        toys, fit = self._ask("a p-value")
        return tails.p_value(toys, fit, ordering, null, self._rays(null), "statistic")

    @_restarting
    def significance(self, theta: Any) -> PValue:
        """The p-value of an excess over θ. It is 1 where the estimate is no greater than θ."""
        experiment, space = self.experiment, self._single("A significance")
        null = self._tested(theta)
        best = orderings.estimate(experiment, experiment.summary)
        at_null, at_best = experiment.score(experiment.summary, np.r_[null, best])
        if best > null and at_null <= at_best:
            ordering, quantity = orderings.by_estimate(experiment, null[0]), "estimate"
            toys, fit = self._ask("a significance", orderings.SCORES_PER_MINIMUM)
        else:
            ordering, quantity = orderings.excess(experiment, null[0]), "one-sided statistic"
            toys, fit = self._ask("a significance", _ONE_SIDED_SCORES)
        return tails.p_value(
            toys, fit, ordering, null, [(space.to_cube(null), np.ones(1))], quantity
        )

    @_restarting
    def global_significance(self, theta: Any, scan: str, points: int = 25) -> GlobalPValue:
        """The p-value of the largest excess over θ at any of `points` values of `scan`.

        Of the two parameters of interest, `theta` is the null value of the one not scanned, at
        which the other must have no effect: a signal strength of 0, whatever the mass.
        """
        space, experiment = self.space.of_interest, self.experiment
        if (
            len(space.names) != 2
            or scan not in space.names
            or space.categories
            or set(space.periodic) - {scan}
        ):
            raise InputError(
                "A global significance needs two continuous parameters of interest, and the name "
                f"of the one to scan; got {list(space.names)} and {scan!r}."
            )
        scanned = space.names.index(scan)
        strength = 1 - scanned
        nulls = space.from_cube(np.linspace([0, 0], [1, 1], points))
        nulls[:, strength] = self._tested(theta, space.select([space.names[strength]]))
        nulls = np.unique(nulls[space.holds(nulls)], axis=0)
        starts, ends = space.to_cube(nulls), space.to_cube(nulls)
        ends[:, strength] = 1
        rays = list(zip(starts, ends, strict=True))
        each = [
            orderings.local_excess(experiment, at, strength, experiment.summary) for at in nulls
        ]
        best = int(np.nan_to_num(each, nan=-np.inf).argmax())

        def tail(question: str, rows: slice, share: float) -> PValue:
            ordering = orderings.largest_excess(experiment, nulls[rows], strength)
            toys, fit = self._ask(question, len(rays[rows]) * orderings.SCORES_PER_MINIMUM, share)
            return tails.p_value(toys, fit, ordering, nulls[best], rays[rows], "largest excess")

        local = tail("a local significance", slice(best, best + 1), 0.25)
        found = tail("a global significance", slice(None), 0.75)
        at = float(nulls[best, scanned])
        return GlobalPValue(found.value, found.error, found.is_bound, found.histogram, local, at)

    @_restarting
    def upper_limit(self, level: float = 0.95, background: float = 0.0) -> UpperLimit:
        """The μ at which CLs falls to 1 − level, and its quantiles under the `background`."""
        level, background = as_level(level), self._background(background)
        if level < 0.5:
            raise InputError(f"An upper limit needs a level such as 0.95; got {level}.")
        toys, fit = self._ask(f"an upper limit at level {level}", _ONE_SIDED_SCORES)
        scan = limits.IntegerScan if self.space.of_interest.integer else limits.Scan
        return scan(toys, fit, level, background).upper_limit()

    @_restarting
    def hypotest(self, theta: Any, background: float = 0.0) -> Hypotest:
        """CLs at one value, such as the signal that a theory predicts."""
        background, mu = self._background(background), float(self._tested(theta)[0])
        toys, fit = self._ask("a hypothesis test", _ONE_SIDED_SCORES)
        toys.require(500)
        return limits.hypotest(toys, fit, mu, background, _HYPOTEST_TOYS)

    @_restarting
    def confidence_set(self, level: float) -> MeasuredSet:
        """Every θ whose p-value exceeds 1 − level, for one or two continuous parameters."""
        level, space = as_level(level), self.space.of_interest
        if len(space.names) > 2 or space.categories:
            raise InputError(
                "A measurement's confidence set is for one or two continuous parameters of "
                f"interest; got {space}: make others nuisances, or test values with p_value."
            )
        return sets.confidence_set(*self._ask(f"a confidence set at level {level}"), level)

    @_restarting
    def goodness_of_fit(self) -> PValue:
        """Whether any θ of the space could have given x. It reads all of x, and not T."""
        return goodness_of_fit(*self._ask("the goodness of fit"))

    def _ask(self, question: str, scores: int = 1, share: float = 1) -> tuple[Toys, Fit]:
        toys = Toys(self.experiment, question, scores, share)
        return toys, Fit(toys)

    def _single(self, what: str) -> Space:
        space = self.space.of_interest
        if len(space.names) > 1 or space.categories:
            raise InputError(
                f"{what} needs one continuous parameter of interest; got {space}: name it in the "
                "space's interest, which makes the others nuisances."
            )
        if space.periodic:
            raise InputError(
                f"{what} tells larger values from smaller ones, which the periodic "
                f"{space.names[0]} lacks: use p_value or confidence_set."
            )
        return space

    def _background(self, background: float) -> float:
        space = self._single("CLs")
        if not space.lower[0] <= background < space.upper[0]:
            raise InputError(
                f"CLs compares with the background, {space.names[0]} = {background:g}, which must "
                f"be in the range {space.bounds[space.names[0]]} and below its end: widen the "
                "range, or give background=."
            )
        return float(self._tested([background])[0])

    def _tested(self, theta: Any, space: Space | None = None) -> np.ndarray:
        space = space or self.space.of_interest
        rows = space.as_theta(theta)
        if len(rows) != 1:
            raise InputError(f"theta must be one value of {list(space.names)}; got {len(rows)}.")
        space.require_inside(rows, "no toys can be thrown there")
        return rows[0].clip(space.lower, space.upper)

    def _rays(self, null: np.ndarray) -> list[tails.Ray]:
        """In every direction to the edge; none if there are too many directions to cover."""
        space = self.space.of_interest
        if len(space.names) > 2 or space.categories:
            return []
        angles = np.linspace(0, 2 * math.pi, _DIRECTIONS if len(null) == 2 else 2, endpoint=False)
        steps = np.column_stack([np.cos(angles), np.sin(angles)])[:, : len(null)].round(12)
        start = space.to_cube(null)
        room = np.where(
            np.isin(space.names, space.periodic), 0.5, np.where(steps > 0, 1 - start, start)
        )
        lengths = np.nanmin(room / np.where(steps, abs(steps), np.nan), 1)
        ends = Region(space, {}).snapped(start + lengths[:, None] * steps)
        return [(start, end) for end in ends if not np.allclose(end, start, 0, 1e-9)]
