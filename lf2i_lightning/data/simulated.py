"""Pairs from a task's simulator."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lf2i_lightning.core.designs import place, sobol
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import Events, one_dataset, varies
from lf2i_lightning.core.limits import require_memory, require_simulable
from lf2i_lightning.core.pairs import Datasets, Pairs, as_array, as_observations
from lf2i_lightning.core.seeds import stream
from lf2i_lightning.core.space import Space
from lf2i_lightning.priors import Uniform, as_prior
from lf2i_lightning.protocols import Budget, Source
from lf2i_lightning.simulation.bulk import require_room, simulate_bulk
from lf2i_lightning.simulation.calling import CallFailed
from lf2i_lightning.simulation.decades import stretched
from lf2i_lightning.simulation.dependencies import fingerprint, source_files
from lf2i_lightning.simulation.failures import Failures, failed_rows
from lf2i_lightning.simulation.outputs import agreed_columns, until_settled
from lf2i_lightning.simulation.simulator import (
    as_count,
    require_fresh_noise,
    simulate,
    simulate_first,
)
from lf2i_lightning.statistics.summaries import require_memory_for
from lf2i_lightning.tasks.base import Task

log = logging.getLogger(__name__)

# The share of diagnostic pairs that repeat a fixed θ, and the fewest at each such point.
FIXED_SHARE, REPEATS = 0.4, 300
_FEWEST_PAIRS = 20
_PROBES = 8
# An event is read once, so it costs a tenth of a row of a dataset of given size.
_POOLED = 10


class Simulated(Source):
    """`train` pairs under the prior, `diagnostics` pairs over the whole space, and a budget of
    `calibration` pairs, each from its own seed stream.

    With `n`, a size or a list of sizes, a pair holds a dataset of n observations, and the sizes
    share each count equally. Pairs whose simulation failed are left out, and counted in `notes`.
    Those that can't be made again from their seed are kept in `resume_in`. A `scheduler` replaces
    the task's.
    """

    def __init__(
        self,
        task: Task,
        prior: Any = None,
        train: int = 100_000,
        calibration: int | None = None,
        diagnostics: int = 20_000,
        n: int | Sequence[int] | None = None,
        seed: int = 0,
        cache: str | Path | None = None,
        resume_in: Path | None = None,
        scheduler: str | None = None,
    ) -> None:
        if not isinstance(task, Task):
            raise InputError("Simulated data need a task, such as task=on_off.")
        self.task, self.space, self.seed = task, task.space, seed
        self.prior = as_prior(task.prior if prior is None else prior, self.space)
        self.n = _as_sizes(n)
        self._mean_n = float(np.mean(self.n or 1))
        is_default = calibration is None
        if calibration is None:
            calibration = _default_calibration(self._mean_n)
        self.sizes = {
            name: as_count(size, f"data.{name}", _FEWEST_PAIRS)
            for name, size in [
                ("train", train),
                ("calibration", calibration),
                ("diagnostics", diagnostics),
            ]
        }
        for name, size in self.sizes.items():
            require_simulable(size, size * self._mean_n, f"lower data.{name}")
        resume_in = resume_in and resume_in / fingerprint(source_files(task))[:16]
        if scheduler is not None:
            task.scheduler = scheduler
        self.simulator = task.simulator(cache).steady(resume_in)
        first, self.space = until_settled(lambda: (self._probe(), self._stretched()))
        if isinstance(own := self.prior.prior, Uniform) and not own.bounds:
            self.prior = own.within(self.space)
        if is_default and isinstance(first, Events):
            self.sizes["calibration"] = _default_calibration(first.sizes.mean() / _POOLED)
        self._width = max(1, first.size // len(first))
        self._require_room(first)
        self._take_shape(first.shape[1:])
        self._example = self._as_example(task.observation)

    def training(self) -> Pairs:
        return self._split("training", lambda seed: self.prior.sample(self.sizes["train"], seed))

    def calibration(self) -> Budget:
        return Budget(self.simulator, round(self.sizes["calibration"] * self._mean_n), self.n)

    def diagnostics(self) -> Pairs:
        return self._split("diagnostics", self._diagnostic_design)

    def reserve(self) -> Pairs:
        return self._split("reserve", self._diagnostic_design)

    def under_prior(self, count: int) -> Pairs:
        """Pairs like `training`'s, which the estimator has not seen."""
        count = as_count(count, "pairs", _FEWEST_PAIRS)
        return self._split(f"{count} further", lambda seed: self.prior.sample(count, seed))

    def example(self) -> Any:
        return self._example

    def notes(self) -> dict[str, Any]:
        notes = self.failures.as_dict()
        if notes["failed"]:
            notes |= {"summary": self.failures.describe(), "error": self.simulator.first_error}
        return {"simulations": notes}

    def _diagnostic_design(self, seed: int) -> np.ndarray:
        count, dimensions = self.sizes["diagnostics"], len(self.space.names)
        room = int(FIXED_SHARE * count)
        points = landmarks(self.space, room // REPEATS, stream(self.seed, "landmarks"))
        fixed = np.repeat(points, room // max(len(points), 1), axis=0)
        spread = place(self.space, sobol(count - len(fixed), dimensions, seed))
        return np.random.default_rng(seed).permutation(np.concatenate([spread, fixed]))

    def _split(self, name: str, design: Callable[[int], np.ndarray]) -> Pairs:
        if name not in self._pairs:
            theta = design(stream(self.seed, name, "theta"))
            pairs = until_settled(lambda: self._simulate(theta, stream(self.seed, name, "x")))
            if self.simulator.shape not in (None, self.shape):
                self._take_shape(self.simulator.shape)
            if len(pairs) < len(theta):
                log.warning(self.failures.describe())
            if len(pairs) < _FEWEST_PAIRS:
                raise InputError(
                    f"Only {len(pairs)} of {len(theta):,} {name} pairs were simulated without "
                    "NaN or inf: fix the simulator, or narrow the bounds."
                )
            self._pairs[name] = pairs
        return self._pairs[name]

    def _simulate(self, theta: np.ndarray, seed: int) -> Pairs:
        if self.n is None or len(self.n) == 1:
            n = self.n[0] if self.n else None
            x, failed = simulate_bulk(self.simulator, theta, seed, n, self._width, self.missing)
            return (
                Pairs(theta, x).take(np.flatnonzero(~failed)) if failed.any() else Pairs(theta, x)
            )
        sizes = np.resize(self.n, len(theta))
        values = simulate(self.simulator, np.repeat(theta, sizes, axis=0), seed)
        datasets = Datasets(values, sizes)
        failed = np.logical_or.reduceat(failed_rows(values, self.missing), datasets.starts)
        return Pairs(theta, datasets).take(np.flatnonzero(~failed))

    def _require_room(self, first: Any) -> None:
        train, calibration, diagnostics = self.sizes.values()
        rows = [count * self._mean_n for count in (train, diagnostics, diagnostics)]  # and reserve
        remedy = "lower data.train or data.diagnostics"
        if len(self.n or ()) > 1:
            require_memory(8 * self._width * sum(rows), "Datasets of several sizes", remedy)
        else:
            require_room(first, rows, remedy)
        shape = (self.n[0] if self.n else 1, *first.shape[1:])
        require_memory_for(calibration, self.space, shape, "lower data.calibration")

    def _take_shape(self, shape: tuple[int, ...]) -> None:
        """At first, and again if datasets that seemed to share a size turn out not to."""
        self.shape = self.simulator.shape = shape or (1,)
        names = [self.task.columns] if isinstance(self.task.columns, str) else self.task.columns
        self.columns = _column_names(agreed_columns(names, self.simulator.columns), self.shape)
        self.conditions = self._positions(self.task.conditions, "conditions")
        self.missing = self._positions(self.task.missing, "missing")
        if varies(shape) and (self.n or self.conditions):
            raise InputError(
                "The simulator draws each dataset's size itself, which may be 0: leave out data.n "
                "and task.conditions."
            )
        self.failures = self.simulator.failures = Failures(self.space, self.missing)
        self._pairs: dict[str, Pairs] = {}

    def _probe(self) -> Any:
        """x for a few rows, which bring a simulator's faults out at once."""
        theta = place(self.space, sobol(256, len(self.space.names), 0))
        try:
            first, _ = simulate_first(self.simulator, theta, _PROBES, seed=0)
        except CallFailed:  # it may work in only a small part of the space
            return self.simulator(theta, seed=0)
        require_fresh_noise(self.simulator, theta, first, seed=0, budget=sum(self.sizes.values()))
        return first

    def _stretched(self) -> Space:
        rows, n = sum(self.sizes.values()) * self._mean_n, self.n[-1] if self.n else None
        return stretched(self.space, self.simulator, self.seed, n, rows)[0]

    def _positions(self, names: Sequence[str] | None, what: str) -> list[int]:
        names = [names] if isinstance(names, str) else list(names or ())
        columns = list(self.columns or ())
        if not set(names) <= set(columns):
            raise InputError(f"task.{what} must be among the columns {columns}; got {names}.")
        return [columns.index(name) for name in names]

    def _as_example(self, observation: Any) -> Any:
        if observation is None:
            return None
        if self.simulator.layout.may_vary and np.shape(observation) != self.shape:
            self.diagnostics()
        if varies(self.shape):
            return one_dataset(observation, self.shape[1:], self.columns)
        if isinstance(observation, Mapping):
            observation = as_array(as_observations(observation, self.columns), "x")[0]
        x = np.atleast_1d(as_array(observation, "task.observation"))
        if x.shape in [(size, *self.shape) for size in self.n or ()]:
            return x[None]
        if x.shape != self.shape:
            raise InputError(f"task.observation must have shape {self.shape}; got {x.shape}.")
        return None if self.n else x[None]


def landmarks(space: Space, most: int, seed: int) -> np.ndarray:
    """Up to `most` of the corners, the centres of the faces and the centre, corners first."""
    dimensions = len(space.names)
    rng = np.random.default_rng(seed)
    faces = rng.permutation(0.5 + np.concatenate([np.eye(dimensions), -np.eye(dimensions)]) / 2)
    # Where not all fit, corners get at least half of the points.
    count = min(2**dimensions, max(most - len(faces) - 1, (most + 1) // 2))
    codes = rng.choice(2**dimensions, count, replace=False)
    corners = (codes[:, None] >> np.arange(dimensions)) & 1
    theta = place(space, np.concatenate([corners, np.full((1, dimensions), 0.5), faces]))
    return theta[np.sort(np.unique(theta, axis=0, return_index=True)[1])][:most]


def _default_calibration(n: float) -> int:
    """Generous, short of minutes spent on large datasets."""
    return int(np.clip(3e6 / max(n, 1), 30_000, 300_000))


def _as_sizes(n: Any) -> tuple[int, ...] | None:
    if n is None:
        return None
    listed = n if isinstance(n, Sequence) and not isinstance(n, str) and len(n) else [n]
    sizes = tuple(sorted({as_count(size, "data.n") for size in listed}))
    return None if sizes == (1,) else sizes


def _column_names(names: Sequence[str] | None, shape: tuple[int, ...]) -> list[str] | None:
    shape = shape[1:] or (1,) if varies(shape) else shape
    if names is None:
        return [f"x{number}" for number in range(shape[0])] if len(shape) == 1 else None
    names = [str(name) for name in names]
    if shape != (len(names),) or len(set(names)) < len(names):
        raise InputError(
            f"task.columns must give each column of x a name of its own: the simulator returns "
            f"observations of shape {shape}, and the names are {names}."
        )
    return names
