"""How labelled pairs, or a simulation budget, are shared between calibration and its checks."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, product
from typing import Any

import numpy as np

from lf2i_lightning.calibrators.problem import Sample
from lf2i_lightning.core.batching import large_chunks
from lf2i_lightning.core.copies import without_copies
from lf2i_lightning.core.designs import near_faces, place, sobol, with_faces
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.limits import require_simulable
from lf2i_lightning.core.pairs import Datasets, Pairs, Rows, StoredRows
from lf2i_lightning.core.scratch import MAX_IN_MEMORY
from lf2i_lightning.core.seeds import stream
from lf2i_lightning.core.shapes import Shape, by_stratum
from lf2i_lightning.core.space import Space
from lf2i_lightning.protocols import Budget
from lf2i_lightning.simulation.bulk import VALUES_AT_ONCE, require_room, simulate_bulk
from lf2i_lightning.simulation.decades import stretched
from lf2i_lightning.simulation.failures import Failures
from lf2i_lightning.simulation.simulator import (
    as_simulator,
    require_fresh_noise,
    simulate,
    simulate_first,
)
from lf2i_lightning.statistics.summaries import require_memory_for

log = logging.getLogger(__name__)

DEFAULT_BUDGET = 4_000_000
_DEFAULT_VALUES, _DEFAULT_SECONDS = 40_000_000, 1800
_PILOT, _SUSPECT_ROWS = 8, 128
# Further rows repeat these θ: more would teach a fit nothing, and it is far quicker on few.
_MOST_POINTS = 50_000

Reduce = Callable[[np.ndarray, Rows], Sample]


@dataclass(frozen=True)
class StratumPairs:
    """One stratum's pairs. With a simulator, `simulate` may add `spare` more."""

    shape: Shape
    categories: dict[str, int]
    sample: Sample
    simulate: Callable[[np.ndarray], Sample] | None = None
    spare: int = 0


def category_combinations(space: Space) -> list[dict[str, int]]:
    indices = product(*(range(len(labels)) for labels in space.categories.values()))
    every = np.array(list(indices))
    if space.categories and space.is_constrained:
        every = every[space.select(list(space.categories)).admits(every)]
    return [dict(zip(space.categories, each, strict=True)) for each in every.tolist()]


def rows_of(space: Space, theta: np.ndarray, categories: dict[str, int]) -> np.ndarray:
    values = theta[:, space.columns(list(categories))]
    return np.flatnonzero((values == list(categories.values())).all(1))


def _held_back(total: int, own_check: bool) -> tuple[int, int]:
    """How many pairs to keep for the check, and for the second one that follows any repair."""
    if not own_check or total < 6000:
        return 0, 0
    return min(math.ceil(total / 5.9), 100_000), min(
        max(total // 20, total // 5 - 6000), total // 10, 50_000
    )


class GivenPairs:
    """Pairs that the user brought."""

    columns = None

    def __init__(self, pairs: Pairs, space: Space, seed: int, own_check: bool) -> None:
        if isinstance(pairs.x, np.ndarray) and pairs.x.size > MAX_IN_MEMORY:  # not to be copied
            pairs = replace(pairs, x=StoredRows(pairs.x, np.arange(len(pairs))))
        inside = space.holds(pairs.theta)
        if space.support is None or (~inside).sum() > 0.02 * len(pairs):
            space.require_inside(pairs.theta, "widen the space, or leave those pairs out")
        if not inside.all():  # a learned space leaves out the loneliest of its own labels
            pairs = pairs.take(np.flatnonzero(inside))
        (originals,) = without_copies(pairs)
        self._copies = len(pairs) - len(originals)
        pairs = pairs.take(originals) if self._copies else pairs
        self.space, self.budget, self._all = space, len(pairs), pairs
        self.has_sizes = isinstance(pairs.x, Datasets)
        order = np.random.default_rng(stream(seed, "split")).permutation(len(pairs))
        bounds = np.cumsum(_held_back(len(pairs), own_check))
        self._check, self._reserve, calibration = np.split(order, bounds)
        self._calibration = pairs.take(calibration)
        x = self._calibration.x
        sizes = x.sizes if type(x) is Datasets else np.zeros(len(x))
        every = np.unique(pairs.x.sizes) if type(pairs.x) is Datasets else [0]
        self.pairs = min(
            int((sizes[rows_of(space, self._calibration.theta, categories)] == size).sum())
            for categories in category_combinations(space)
            for size in every
        )

    def example(self) -> Pairs:
        rows, x = next(by_stratum(self._calibration.take(np.arange(min(64, self.pairs))).x))
        return Pairs(self._calibration.theta[rows], x[np.arange(len(rows))])

    def strata(self, reduce: Reduce, upfront: float) -> Iterator[StratumPairs]:
        for rows, x in by_stratum(self._calibration.x):
            sample = reduce(self._calibration.theta[rows], x)
            for categories in category_combinations(self.space):
                own = (
                    sample[rows_of(self.space, sample.theta, categories)] if categories else sample
                )
                yield StratumPairs(tuple(x.shape[1:]), categories, own)

    def check(self) -> Pairs:
        return self._all.take(self._check)

    def reserve(self) -> Pairs:
        return self._all.take(self._reserve)

    def notes(self, used: int) -> dict[str, Any]:
        notes = {"copies": self._copies} if self._copies else {}
        if notes:
            log.warning("%d pairs are copies of others, and count once.", self._copies)
        if not (dropped := len(self._calibration) - used):
            return notes
        log.warning(
            "%d calibration pairs hold NaN or inf and were left out: coverage is that of valid "
            "observations.",
            dropped,
        )
        return notes | {"invalid_calibration_pairs": dropped}


class SimulatedPairs:
    """Pairs at parameter values of our choosing, faces and corners among them."""

    #: The names that the simulator gives x's columns, once `example` has called it.
    columns: list[str] | None = None

    def __init__(self, budget: Budget, space: Space, seed: int, own_check: bool) -> None:
        if space.support is not None:
            space = space.replace(support=None)
        self.space, self._seed, self._own_check = space, seed, own_check
        self.has_sizes = budget.n is not None
        self._simulator = as_simulator(budget.simulator).steady()
        if self._simulator.failures is None:
            self._simulator.failures = Failures(space)
        self._sizes: list[int | None] = [None] if budget.n is None else sorted(set(budget.n))  # type: ignore[assignment]
        self._calls, self._width, self._tested = count(), 1, _PILOT
        self._plan(budget.rows)

    def _plan(self, rows: int) -> None:
        require_simulable(rows / np.mean([n or 1 for n in self._sizes]), rows, "lower the budget")
        self.budget = rows
        left = max(0, rows - self._tested - _PILOT * (self._sizes[0] or 1))
        datasets = left // sum(n or 1 for n in self._sizes)
        held = _held_back(datasets * len(self._sizes), self._own_check)
        self._check, self._reserve = (each // len(self._sizes) for each in held)
        strata = len(category_combinations(self.space))
        self.pairs = (datasets - self._check - self._reserve) // strata

    def example(self, fit_default_budget: bool = False) -> Pairs:
        spread = place(self.space, 0.1 + 0.8 * sobol(_SUSPECT_ROWS, len(self.space.names), 0))
        theta, n = spread[:_PILOT], self._sizes[0]
        start, seed = time.perf_counter(), stream(self._seed, "noise", next(self._calls))
        if n is None:
            x, more = simulate_first(self._simulator, spread, _PILOT, seed)
        else:
            x, more = simulate(self._simulator, theta, seed, n), 0
        self._width, seconds = max(1, x.size // (len(x) * (n or 1))), time.perf_counter() - start
        self.columns = self._simulator.columns
        first = x if n is None else simulate(self._simulator, theta, seed)
        self._tested = require_fresh_noise(self._simulator, spread, first, seed, self.budget)
        self._tested += more if n is None else len(first)
        self._plan(self.budget)
        if fit_default_budget:
            self._plan(min(DEFAULT_BUDGET, _DEFAULT_VALUES // self._width))
            self._refuse_if_slow(seconds)
        require_room(x, [self._check, self._reserve], "lower the budget")
        pairs = self.pairs * len(category_combinations(self.space))
        require_memory_for(pairs, self.space, x.shape[1:], "lower the budget")
        self.space, rows = stretched(self.space, self._simulator, self._seed, n, self.budget)
        self._tested += rows
        self._plan(self.budget)
        return Pairs(theta, x)

    def _refuse_if_slow(self, pilot_seconds: float) -> None:
        """Time batches of growing size, as a small one may be all overhead."""
        rows, seconds, each = _PILOT, pilot_seconds, self._sizes[0] or 1
        while seconds * self.budget / (rows * each) > _DEFAULT_SECONDS:
            if (seconds > 2 and rows > _PILOT) or rows >= 4096:
                raise InputError(
                    f"The default budget of {self.budget:,} simulations would take about "
                    f"{seconds * self.budget / (rows * each) / 3600:.1f} hours: pass budget=, "
                    "such as 30_000."
                )
            rows, start = rows * (2 if seconds > 1 else 8), time.perf_counter()
            simulate(self._simulator, self._design(rows, "timing"), self._seed, self._sizes[0])
            seconds = time.perf_counter() - start

    def strata(self, reduce: Reduce, upfront: float) -> Iterator[StratumPairs]:
        for n, categories in product(self._sizes, category_combinations(self.space)):
            first = min(self.pairs, max(int(upfront * self.pairs), 500))
            points, which = min(first, _MOST_POINTS), (n or 0, *categories.values())
            theta = self._design(points, "calibration", *which, at=categories)
            theta = theta[np.arange(first) % len(theta)]
            shapes: list[Shape] = []
            draw = partial(self._sample, reduce, n, shapes)
            sample = draw(theta)
            yield StratumPairs(shapes[0], categories, sample, draw, self.pairs - first)

    def check(self) -> Pairs:
        return self._pairs(self._check, "check")

    def reserve(self) -> Pairs:
        return self._pairs(self._reserve, "reserve")

    def notes(self, used: int) -> dict[str, Any]:
        failures = self._simulator.failures
        if failures is None or not (sentence := failures.describe()):
            return {}
        log.warning(sentence)
        return {"simulations": failures.as_dict()}

    def _design(
        self, rows: int, *purpose: str | int, at: dict[str, int] | None = None
    ) -> np.ndarray:
        seed = stream(self._seed, "design", *purpose)
        unit = (near_faces if "calibration" in purpose else with_faces)(
            rows, len(self.space.names), seed
        )
        return place(self.space, unit[np.random.default_rng(seed).permutation(rows)], at)

    def _simulate(self, theta: np.ndarray, n: int | None) -> Any:
        return simulate(self._simulator, theta, stream(self._seed, "noise", next(self._calls)), n)

    def _sample(
        self, reduce: Reduce, n: int | None, shapes: list[Shape], theta: np.ndarray
    ) -> Sample:
        """Block by block, so that wide observations never pile up."""
        samples = []
        for rows in large_chunks(len(theta), VALUES_AT_ONCE // (self._width * (n or 1))):
            x = self._simulate(theta[rows], n)
            shapes.append(x.shape[1:])
            samples.append(reduce(theta[rows], x))
        return Sample.join(samples)

    def _pairs(self, each: int, purpose: str) -> Pairs:
        if not each:
            return Pairs(np.zeros((0, len(self.space.names))), np.zeros(0))
        thetas = [self._design(each, purpose, n or 0) for n in self._sizes]
        if len(thetas) == 1:
            seed = stream(self._seed, "noise", next(self._calls))
            x, _ = simulate_bulk(self._simulator, thetas[0], seed, self._sizes[0], self._width)
            return Pairs(thetas[0], x)
        xs = [self._simulate(theta, n) for theta, n in zip(thetas, self._sizes, strict=True)]
        values = np.concatenate([x.reshape(-1, *x.shape[2:]) for x in xs])
        return Pairs(
            np.concatenate(thetas), Datasets(values, np.repeat(np.array(self._sizes), each))
        )
