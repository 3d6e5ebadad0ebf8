"""A user's function as a seeded, parallel and cached source of observations."""

import copy
import hashlib
import math
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from lf2i_lightning.core.batching import progress
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import Events
from lf2i_lightning.core.limits import MAX_SIMULATIONS, refuse_above, require_memory
from lf2i_lightning.core.pairs import as_array
from lf2i_lightning.core.processes import end_with
from lf2i_lightning.core.seeds import GLOBAL_GENERATORS, stream
from lf2i_lightning.simulation.cache import Cache, is_reproducible, make_folder, share_differing
from lf2i_lightning.simulation.calling import ARRAYS, ROWS_PER_BLOCK, Block, Caller, CallFailed
from lf2i_lightning.simulation.cluster import Cluster
from lf2i_lightning.simulation.dependencies import fingerprint
from lf2i_lightning.simulation.failures import Failures
from lf2i_lightning.simulation.noise import (
    REPEATED_BY_WORKERS,
    require_independent_rows,
    require_other_calls,
)
from lf2i_lightning.simulation.outputs import Output, OutputLayout, SizesVary

# A function that raises for this many rows, and has never returned, is taken to be broken.
_PATIENCE = 200
_MOST_EMPTY = 50_000

Job = tuple[np.ndarray, int, Path | None]


class Simulator:
    """`function` maps θ `(N, parameters)` to x `(N, ...)`, or one row to one if not `batched`.

    It may give a dict of arrays, whose keys name the `columns`, and a list of `(nᵢ, ...)` arrays
    whose lengths vary, which come back as `Events`.

    - `arrays`: what it is given: `torch` (float64), `numpy`, `float32` (torch), or `auto` for the
      first of those that it accepts.
    - `workers`: processes to run it in, -1 for one per core. The output doesn't depend on them.
    - `scheduler`: a Dask scheduler's address, or a client, whose workers run it in their place.
    - `cache`: a folder that keeps each call's output, for as long as the function reproduces it.
    - `trust_cache`: use kept output even if the function can't be reproduced from its seed.
    - `block`: the most rows in one call of a batched function.

    Every call is seeded: the global generators, those that the function keeps, and the NumPy
    generator passed as `rng` if it has such an argument.

    >>> noisy = Simulator(lambda theta, rng: rng.normal(theta), batched=False)
    >>> noisy([[0.0], [10.0]], seed=0).shape
    (2, 1)
    """

    def __init__(
        self,
        function: Callable[..., Any],
        batched: bool = True,
        arrays: str = "auto",
        workers: int = 1,
        cache: str | Path | None = None,
        block: int = 16_384,
        trust_cache: bool = False,
        scheduler: Any = None,
    ) -> None:
        if not callable(function):
            raise InputError(f"A simulator must be a function from theta to x; got {function!r}.")
        for name, value in {"batched": batched, "trust_cache": trust_cache}.items():
            if not isinstance(value, bool):
                raise InputError(f"{name} must be true or false; got {value!r}.")
        if arrays not in ("auto", *ARRAYS):
            raise InputError(f"arrays must be one of {['auto', *ARRAYS]}; got {arrays!r}.")
        self.workers = -1 if workers == -1 else as_count(workers, "workers")
        self.block = as_count(block, "block")
        self.function, self.batched = function, batched
        self._caller = Caller(function, batched, list(ARRAYS) if arrays == "auto" else [arrays])
        self._cluster = None if scheduler is None else Cluster(self._caller, scheduler)
        self.folder: Path | None = None
        if cache is not None:
            name = fingerprint((function, batched, arrays))[:24]
            self.folder = make_folder(Path(cache).expanduser().resolve() / "simulations" / name)
        self._cache = Cache(self._cluster or self._caller, self.folder, trust_cache)
        self._pool_key: str | None = None
        self.layout = OutputLayout(batched)
        #: Whether it serves one job, and whether that job has tested its noise: see `steady`.
        self.is_steady = self.has_fresh_noise = False
        #: The shape of one observation, once one has been simulated.
        self.shape: tuple[int, ...] | None = None
        #: The first exception of a one-row function, in words.
        self.first_error: str | None = None
        #: If set, every row simulated is counted there.
        self.failures: Failures | None = None

    @property
    def columns(self) -> list[str] | None:
        return self.layout.columns

    def __call__(self, theta: Any, seed: int | None = None) -> Any:
        """One observation for each row of `theta`, as float64; NaN where the function failed."""
        theta = as_array(theta, "theta")
        if theta.ndim != 2 or not len(theta):
            raise InputError(f"theta must have shape (N, parameters), N > 0; got {theta.shape}.")
        if seed is None:
            with GLOBAL_GENERATORS:
                seed = int(np.random.randint(2**31))
        if self._cluster and not (self.is_steady and self._cluster.parcel):
            self._cluster.send(theta)
        blocks = self._blocks(len(theta))
        jobs, new = self._jobs(theta, blocks, seed), []
        outputs: dict[int, Output] = {}
        finished = progress(self._run(jobs), "Simulating", total=len(blocks))
        for block, rows, (*_, path) in zip(finished, blocks, jobs, strict=True):
            new += [path] if block.is_new else []
            self.first_error = self.first_error or block.error
            for first, result in block.results.items():
                self.layout.see(result)
                outputs[rows.start + first] = result
            if not rows.start:
                values = sum(max(math.prod(shape), 0) for shape in self.layout.shapes.values())
                what = f"{len(theta):,} observations"
                require_memory(8 * len(theta) * values, what, "simulate fewer at a time")
            if not self.layout.shapes and rows.stop >= _PATIENCE:
                break
        if not self.layout.shapes:
            cause = self.first_error or "The simulator returned NaN or nothing"
            raise CallFailed(
                f"{cause}, and no row succeeded. It gets theta as one array, in the order of "
                "the bounds: fix it, or narrow them."
            )
        self._cache.confirm(new, theta, self._in_a_worker if self._pool_key else None)
        x = self._shaped(self.layout.assemble(outputs, len(theta)))
        if self.failures is not None:
            self.failures.count(theta, x)
        return x

    def steady(self, resume_in: Path | None = None) -> "Simulator":
        """For one job, whose pairs must all be of one law: it stops if the function changes.

        Output that can't be reproduced from its seed is kept in `resume_in`.
        """
        if self.is_steady:
            return self
        steady = copy.copy(self)
        steady.is_steady = True
        steady._cluster = self._cluster and Cluster(self._caller, self._cluster.scheduler)
        runner = steady._cluster or self._caller
        steady._cache = Cache(runner, self.folder, self._cache.trusted, resume_in)
        steady._pool_key = None
        return steady

    def _blocks(self, count: int) -> list[slice]:
        """Blocks fix the seeds, so they depend on the count and never on the workers."""
        # The first is short, as it runs alone to find out which arrays the function takes.
        if not self.batched:
            return [slice(*ends) for ends in pairwise([0, *range(1, count, ROWS_PER_BLOCK), count])]
        first = min(7, self.block) if count > 8 else min(count, self.block)
        size = min(max(64, math.ceil(count / 64)), self.block)
        blocks = math.ceil((count - first) / size)
        if blocks > 8:  # so that 2, 4, 8 or 16 workers finish together
            blocks = min(16 * math.ceil(blocks / 16), count - first)
        edges = np.linspace(first, count, blocks + 1).round()
        return [slice(*ends) for ends in pairwise([0, *map(int, edges)])]

    def _jobs(self, theta: np.ndarray, blocks: list[slice], seed: int) -> list[Job]:
        def jobs() -> list[Job]:
            return [self._job(theta[rows], stream(seed, "block", rows.start)) for rows in blocks]

        if not self._cache.is_open:
            self._cache.open(theta)
        elif not self.is_steady:  # the function may have been changed on purpose since
            has_kept = any(path and path.exists() for *_, path in jobs())
            if has_kept or not self._cache.is_unchanged():
                self._pool_key = None
                self._cache.open(theta)
        return jobs()

    def _job(self, theta: np.ndarray, seed: int) -> Job:
        if self._cache.folder is None:
            return theta, seed, None
        key = hashlib.sha256(repr((seed, theta.shape)).encode() + theta.tobytes())
        return theta, seed, self._cache.folder / f"{key.hexdigest()[:32]}.block"

    def _run(self, jobs: list[Job]) -> Iterator[Block]:
        if self._cluster:
            yield from self._cluster.run_all(jobs)
            return
        for done, job in enumerate(jobs, 1):
            yield self._caller.run(*job)
            ready = len(self._caller.kinds) == 1 and self.layout.shapes
            if self.workers != 1 and ready and done < len(jobs):
                self._pool_key = self._pool_key or self._new_pool(jobs[done][0])
                yield from self._in_workers(jobs[done:], self._pool_key)
                return

    def _in_a_worker(self, *job: Any) -> Block:
        (block,) = self._in_workers([job], self._pool_key)
        return block

    def _in_workers(self, jobs: Iterable[Any], key: Any) -> Iterator[Block]:
        """joblib keeps its workers, and what they have imported, while `key` stays the same."""
        options = {"initializer": _start_worker, "initargs": (os.getpid(), key)}
        pool = Parallel(self.workers, "loky", return_as="generator", **options)
        return pool(delayed(self._caller.run)(*job) for job in jobs)

    def _new_pool(self, theta: np.ndarray) -> str:
        """Its key. A generator that we can't seed may start from one state in every worker."""
        key = fingerprint((self.function, os.getcwd(), self._cache.folder))
        if is_reproducible(self._caller, theta[:8]):
            return key
        jobs = [(theta.take(range(64), 0, mode="wrap"), seed, None) for seed in range(2)]
        (first,), (second,) = (self._in_workers([job], (key, job[1])) for job in jobs)
        if first.results and not share_differing(first, second):
            here = (self._caller.run(*job) for job in jobs)
            if share_differing(*here) > 0.25:  # or a few outcomes agreed by chance
                raise InputError(REPEATED_BY_WORKERS)
        return key

    def _shaped(self, x: Any) -> Any:
        if x.shape[1:] == () and self.shape == (1,):
            return x[:, None]
        before, self.shape = self.shape, None if self.layout.lacks_events else x.shape[1:]
        if self.is_steady and before not in (None, x.shape[1:]):
            raise SizesVary(
                f"The simulator returned observations of shape {before}, and then datasets of "
                "other sizes: start again, with this same Simulator."
            )
        return x


def _start_worker(parent: int, key: Any) -> None:
    end_with(parent)


def as_simulator(simulator: Callable[..., Any]) -> Simulator:
    """Wrap a plain function once, so that what is learnt about it is kept between calls."""
    return simulator if isinstance(simulator, Simulator) else Simulator(simulator)


def simulate(
    simulator: Callable[..., Any], theta: np.ndarray, seed: int, n: int | None = None
) -> Any:
    """x as `(N, ...)`, or datasets as `(N, n, ...)`, for θ `(N, parameters)`. Failures are NaN."""
    refuse_above(MAX_SIMULATIONS, len(theta) * (n or 1), "simulations", "ask for fewer")
    if n is None:
        return as_simulator(simulator)(theta, seed)
    x = as_simulator(simulator)(np.repeat(theta, n, axis=0), seed)
    if isinstance(x, Events):
        raise InputError("The simulator draws each dataset's size itself: leave out n.")
    return x.reshape(len(theta), n, *x.shape[1:])


def simulate_first(
    simulator: Simulator, theta: np.ndarray, count: int, seed: int
) -> tuple[Any, int]:
    """x for the first `count` rows of `theta`, and how many more it took to see any event."""
    first, more = simulator(theta[:count], seed), 0
    if not simulator.layout.lacks_events:
        return first, 0
    while simulator.layout.lacks_events:
        if more > _MOST_EMPTY:
            raise InputError(f"The simulator's first {more:,} datasets are all empty: fix it.")
        rows = count + np.arange(2 * (more + count))
        simulator(theta.take(rows, 0, mode="wrap"), stream(seed, "events", more))
        more += len(rows)
    return simulator(theta[:count], seed), more + count


def require_fresh_noise(
    simulator: Simulator, theta: np.ndarray, first: Any, seed: int, budget: float = 0
) -> int:
    """Refuse a simulator that repeats its noise. Returns how many rows it took to tell.

    `first` is its output under `seed` for the leading rows of `theta`. With a larger `budget` of
    rows, of which it takes a small share, the test sees more.
    """
    if simulator.has_fresh_noise:
        return len(first)

    def table(x: Any) -> np.ndarray:
        return x.description() if isinstance(x, Events) else x

    def draw(theta: np.ndarray, seed: int) -> np.ndarray:
        return table(simulator(theta, seed))

    rows = require_other_calls(draw, theta, table(first), seed)
    if simulator.batched:
        rows += require_independent_rows(draw, theta, seed, budget)
    simulator.has_fresh_noise = simulator.is_steady
    return rows


def as_count(value: Any, name: str, least: int = 1) -> int:
    """A whole number, which may be written as 1e5."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not whole or isinstance(value, bool) or value < least:
        raise InputError(f"{name} must be a whole number, {least:,} or more; got {value!r}.")
    return int(value)
