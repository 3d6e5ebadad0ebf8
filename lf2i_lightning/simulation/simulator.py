"""A user's function as a seeded, parallel and cached source of observations."""

import hashlib
import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from lf2i_lightning.core.batching import progress
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.limits import MAX_SIMULATIONS, refuse_above
from lf2i_lightning.core.pairs import as_array
from lf2i_lightning.core.seeds import stream
from lf2i_lightning.simulation.calling import ARRAYS, Block, Caller, CallFailed
from lf2i_lightning.simulation.dependencies import fingerprint
from lf2i_lightning.simulation.failures import Failures

# A function that raises for this many rows, and has never returned, is taken to be broken.
_PATIENCE = 200


class Simulator:
    """`function` maps θ `(N, parameters)` to x `(N, ...)`, or one row to one if not `batched`.

    - `arrays`: what it is given: `torch` (float64), `numpy`, `float32` (torch), or `auto` for the
      first of those that it accepts.
    - `workers`: processes to run it in, -1 for one per core. The output doesn't depend on them.
    - `cache`: a folder that keeps each call's output, for the function as it is at this moment.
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
    ) -> None:
        if not callable(function):
            raise InputError(f"A simulator must be a function from theta to x; got {function!r}.")
        if not isinstance(batched, bool):
            raise InputError(f"batched must be true or false; got {batched!r}.")
        if arrays not in ("auto", *ARRAYS):
            raise InputError(f"arrays must be one of {['auto', *ARRAYS]}; got {arrays!r}.")
        self.workers = -1 if workers == -1 else as_count(workers, "workers")
        self.block = as_count(block, "block")
        self.function, self.batched = function, batched
        self._caller = Caller(function, batched, list(ARRAYS) if arrays == "auto" else [arrays])
        self.folder: Path | None = None
        if cache is not None:
            name = fingerprint((function, batched, arrays))[:24]
            self.folder = Path(cache).expanduser().resolve() / "simulations" / name
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"The cache can't be made ({error}): choose another.") from None
        #: The shape of one observation, once one has been simulated.
        self.shape: tuple[int, ...] | None = None
        #: The first exception of a one-row function, in words.
        self.first_error: str | None = None
        #: If set, every row simulated is counted there.
        self.failures: Failures | None = None

    def __call__(self, theta: Any, seed: int | None = None) -> np.ndarray:
        """One observation for each row of `theta`, as float64; NaN where the function failed."""
        theta = as_array(theta, "theta")
        if theta.ndim != 2 or not len(theta):
            raise InputError(f"theta must have shape (N, parameters), N > 0; got {theta.shape}.")
        seed = int(np.random.randint(2**31)) if seed is None else seed
        blocks = self._blocks(len(theta))
        x = None if self.shape is None else np.full((len(theta), *self.shape), np.nan)
        finished = progress(self._run(theta, blocks, seed), "Simulating", total=len(blocks))
        for block, rows in zip(finished, blocks, strict=True):
            self.first_error = self.first_error or block.error
            for first, result in block.results.items():
                if result.ndim == 1 and np.isnan(result).all() and not self.batched:
                    continue  # a bare NaN stands for a failure of any shape
                if x is None:
                    self.shape = result.shape[1:]
                    x = np.full((len(theta), *self.shape), np.nan)
                x[rows][first : first + len(result)] = self._shaped(result)
            if x is None and rows.stop >= _PATIENCE:
                break
        if x is None:
            cause = self.first_error or "The simulator returned NaN or nothing"
            raise CallFailed(
                f"{cause}, and no row succeeded. It gets theta as one array, in the order of "
                "the bounds: fix it, or narrow them."
            )
        if self.failures is not None:
            self.failures.count(theta, x)
        return x

    def _blocks(self, count: int) -> list[slice]:
        """Blocks fix the seeds, so they depend on the count and never on the workers."""
        # The first is short, as it runs alone to find out which arrays the function takes.
        if not self.batched:
            return [slice(*ends) for ends in pairwise([0, *range(1, count, 16), count])]
        first = min(7, self.block) if count > 8 else min(count, self.block)
        size = min(max(64, math.ceil(count / 64)), self.block)
        edges = np.linspace(first, count, math.ceil((count - first) / size) + 1).round()
        return [slice(*ends) for ends in pairwise([0, *map(int, edges)])]

    def _run(self, theta: np.ndarray, blocks: list[slice], seed: int) -> Iterator[Block]:
        jobs = (self._job(theta[rows], stream(seed, "block", rows.start)) for rows in blocks)
        for job in jobs:
            yield self._caller.run(*job)
            if self.workers != 1 and len(self._caller.kinds) == 1 and self.shape is not None:
                pool = Parallel(self.workers, return_as="generator")
                yield from pool(delayed(self._caller.run)(*job) for job in jobs)

    def _job(self, theta: np.ndarray, seed: int) -> tuple[np.ndarray, int, Path | None]:
        if self.folder is None:
            return theta, seed, None
        key = hashlib.sha256(repr((seed, theta.shape)).encode() + theta.tobytes())
        return theta, seed, self.folder / f"{key.hexdigest()[:32]}.block"

    def _shaped(self, result: np.ndarray) -> np.ndarray:
        if result.ndim == 1 and self.shape == (1,):
            return result[:, None]
        if result.shape[1:] != self.shape:
            raise InputError(
                f"The simulator returned an observation of shape {self.shape}, then one of shape "
                f"{result.shape[1:]}: all must have one shape, so pad or summarise them."
            )
        return result


def as_simulator(simulator: Callable[..., Any]) -> Simulator:
    """Wrap a plain function once, so that what is learnt about it is kept between calls."""
    return simulator if isinstance(simulator, Simulator) else Simulator(simulator)


def simulate(
    simulator: Callable[..., Any], theta: np.ndarray, seed: int, n: int | None = None
) -> np.ndarray:
    """x as `(N, ...)`, or datasets as `(N, n, ...)`, for θ `(N, parameters)`. Failures are NaN."""
    refuse_above(MAX_SIMULATIONS, len(theta) * (n or 1), "simulations", "ask for fewer")
    if n is None:
        return as_simulator(simulator)(theta, seed)
    x = as_simulator(simulator)(np.repeat(theta, n, axis=0), seed)
    return x.reshape(len(theta), n, *x.shape[1:])


def require_fresh_noise(
    simulator: Simulator, theta: np.ndarray, first: np.ndarray, seed: int
) -> int:
    """Refuse a simulator that repeats itself. Returns how many rows it took to tell.

    `first` is its output under `seed` for the leading rows of `theta`.
    """

    def repeats(x: np.ndarray) -> bool:
        return np.array_equal(x, simulator(theta[: len(x)], seed + 1), equal_nan=True)

    # Few outcomes repeat by chance. So may a few rows of counts, but not of fractions.
    if len(np.unique(np.nan_to_num(first), axis=0)) < len(first) // 2:
        return 0
    if not repeats(first):
        return len(first)
    fractions = np.unique(first[np.isfinite(first) & (first != first.round())])
    if len(fractions) < len(first) and not repeats(simulator(theta, seed)):
        return len(first) + 2 * len(theta)
    raise InputError(
        "The simulator gives the same x at every call, so its noise is not fresh: "
        "remove any fixed seed inside it, and draw from its rng argument."
    )


def as_count(value: Any, name: str, least: int = 1) -> int:
    """A whole number, which may be written as 1e5."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not whole or isinstance(value, bool) or value < least:
        raise InputError(f"{name} must be a whole number, {least:,} or more; got {value!r}.")
    return int(value)
