"""A fit with no likelihood: Gauss and Newton's steps on linearisations of the simulator."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.stats import chi2

from lf2i_lightning.core.designs import sobol
from lf2i_lightning.inference.measurement.linearisation import Linearisation, columns_of
from lf2i_lightning.inference.measurement.region import Region
from lf2i_lightning.inference.measurement.toys import Toys

_MOST_STEPS, _MOST_STARTS = 12, 8
_MOST_TOYS = 50_000
#: Up to this many parameters, a look over the whole space can find the right mode.
SEARCHABLE = 6
# The share of a question's budget after which a fit is made again only if it must be.
_SHARE = 0.35


class SimulatedFit:
    """`share` is this region's part of the toys that fits may take."""

    def __init__(self, toys: Toys, region: Region, share: float) -> None:
        self.toys, self.region, self.allowed = toys, region, share * toys.allowed
        #: Where each fit ended, and every step on the way.
        self.models: list[Linearisation] = []
        self.visited: list[Linearisation] = []
        self._starts: Iterator[tuple[np.ndarray, float]] | None = None

    @cached_property
    def count(self) -> int:
        """The toys for one step. The last of a fit takes more, if many are to be thrown there."""
        fewest = Linearisation.fewest_toys(self.toys.experiment, self.region)
        return max(fewest, min(int(self.allowed / 50), _MOST_TOYS // 10))

    def __call__(self, tested: np.ndarray | None, toys: int) -> tuple[np.ndarray, float]:
        """The best θ with the parameters of interest at `tested`, if given, and its χ².

        A linearisation nearby will do: the nearer, the more `toys` are to be thrown at the result.
        """
        held = self.region.held(tested)
        if not self.models:
            self.models.append(self._first(held))
        model = min(self.models, key=lambda model: model.distance(held))
        reach = np.clip(np.sqrt(self.count / max(toys, 1)) / 2, 0.1, 1) if self._may_go_on else 3
        if toys and model.distance(held) > reach and self.toys.left > 3 * self.count:
            self.models.append(model := self._converge(model.solve(held)[0], model.errors, held))
        count = min(toys // 4, self.toys.left // 4, _MOST_TOYS)
        if count > 2 * model.count and self._may_go_on:
            self.models.remove(model)
            self.models.append(model := self._around(model.solve(held)[0], model.errors, count))
        point, misfit = model.solve(held)
        return self.region.theta(point, np.isnan(held)), misfit

    def linearise(self, point: np.ndarray) -> Linearisation:
        """At `point`, with toys spread as wide as the errors, and only x's values as features."""
        model = self.models[0] if self.models else self._converge(point, _ball(point, 0.01), point)
        return Linearisation.around(self.toys, self.region, point, model.errors, self.count, False)

    def search(self, reserve: float) -> None:
        """Fit from every start not yet tried, leaving `reserve` toys."""
        held = self.region.held(None)
        self._starts = self._starts or self._likely_points(held)
        while self.toys.left > reserve + 4 * self.count and (start := next(self._starts, None)):
            self._converge(start[0], _ball(*start), held, reserve)

    @property
    def _may_go_on(self) -> bool:
        return sum(model.count for model in self.visited) < _SHARE * self.allowed

    def _around(self, point: np.ndarray, spread: np.ndarray, count: int) -> Linearisation:
        self.visited.append(Linearisation.around(self.toys, self.region, point, spread, count))
        return self.visited[-1]

    def _first(self, held: np.ndarray) -> Linearisation:
        """From one start after another, until one ends in a plausible fit."""
        self.toys.require(6 * self.count)
        self._starts, found = self._likely_points(held), []
        for start, width in self._starts:
            found.append(model := self._converge(start, _ball(start, width), held, self.count))
            if model.misfit < chi2.isf(1e-3, model.slopes.shape[1]) or not self._may_go_on:
                break
        return min(found, key=lambda model: model.misfit)

    def _likely_points(self, held: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
        """Points far apart whose toys look like the data, each with the width to explore."""
        free = np.isnan(held)
        if not 0 < free.sum() <= SEARCHABLE:
            yield np.where(free, 0.5, held), 0.1
            return
        count = min(int(max(self.allowed / 20, self.count)), 30_000, self.toys.left // 3)
        points = np.where(free, sobol(count, len(held), self.toys.seed()), held)
        columns, parts, rows = None, [], []
        for x, source in self.toys.batches(self.region.theta(points), np.ones(count, int)):
            columns = columns or columns_of(self.toys.experiment, x)
            parts.append(columns(x) - columns(self.toys.experiment.x))
            rows.append(source)
        if not parts:
            self.toys.require_successes(0, count, self.region.theta(points[0]))
        gaps = np.concatenate(parts)
        nearest = np.linalg.norm(gaps / (gaps.std(0) + 1e-9), axis=1).argsort()[:20]
        points, distances = points[np.concatenate(rows)[nearest]], np.full(len(nearest), np.inf)
        for _ in range(_MOST_STARTS if free.sum() > 1 else 3):
            start = points[distances.argmax()]
            yield start, float(np.clip(count ** (-1 / free.sum()) / 2, 0.005, 0.1))
            distances = np.minimum(distances, np.linalg.norm(points - start, axis=1))

    def _converge(
        self, point: np.ndarray, spread: np.ndarray, held: np.ndarray, reserve: float = 0
    ) -> Linearisation:
        """Until the step is within the errors, and the toys were spread about as wide as those."""
        size, steps = max(len(point), 1), []
        for _ in range(_MOST_STEPS):
            model = self._around(point, spread, self.count)
            step = model.solve(held)[0] - (point := model.centre)
            length = step @ np.linalg.solve(model.errors, step)
            widths = np.linalg.solve(model.errors, spread).trace() / size
            noise = 3 * size * (2 + min(model.misfit, 2 * model.slopes.shape[1])) / self.count
            if not len(point) or (length < 0.5 + size / 10 + noise and 0.25 < widths < 4):
                return model
            steps.append((length * max(widths, 1), model))
            # Only the very first fit must go on whatever it costs.
            optional = self.models or len(self.visited) > len(steps)
            if optional and self.toys.left < reserve + 2 * self.count:
                break
            point, spread = point + step, model.errors + np.outer(step, step) / 8
        return min(steps, key=lambda each: each[0])[1]


def _ball(point: np.ndarray, width: float) -> np.ndarray:
    return width**2 * np.eye(len(point))
