"""One block of calls to the user's function, in this process or in a worker."""

import inspect
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.seeds import GLOBAL_GENERATORS, seeded
from lf2i_lightning.simulation.dependencies import generators
from lf2i_lightning.simulation.generators import restorers, seed_all
from lf2i_lightning.simulation.journal import open_journal
from lf2i_lightning.simulation.loading import in_one_line
from lf2i_lightning.simulation.outputs import Output, as_output, parts_of, rows_in, succeeds

# Each makes a copy, so that a function may write to its argument.
ARRAYS: dict[str, Callable[[np.ndarray], Any]] = {
    "torch": lambda theta: torch.tensor(theta, dtype=torch.float64),
    "numpy": np.array,
    "float32": lambda theta: torch.tensor(theta, dtype=torch.float32),
}
#: For a function that takes one row at a time.
ROWS_PER_BLOCK = 16


class CallFailed(InputError):
    """The function raised, or never gave an observation."""


@dataclass
class Block:
    """The observations of the calls that returned, by their first row, and the first error."""

    results: dict[int, Output]
    error: str | None = None
    is_new: bool = False


class Caller:
    """Calls `function` with the first kind of array in `kinds` that it turns out to accept."""

    def __init__(self, function: Callable[..., Any], batched: bool, kinds: list[str]) -> None:
        self.function, self.batched, self.kinds = function, batched, kinds
        try:
            self.takes_rng = "rng" in inspect.signature(function).parameters
        except ValueError:  # compiled functions may have no signature
            self.takes_rng = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Caller, (self.function, self.batched, self.kinds)

    def run(
        self, theta: np.ndarray, seed: int, path: Path | None, only: Iterable[int] | None = None
    ) -> Block:
        """Make those calls for `theta`, or `only` some, that the journal at `path` lacks."""
        calls = theta[None] if self.batched else theta
        # A seed for each call, so that a block can be taken up where it was left.
        seeds = np.random.SeedSequence(seed).generate_state(len(calls)).tolist()
        with (
            open_journal(path) as journal,
            GLOBAL_GENERATORS,
            seeded(seed),
            ExitStack() as afterwards,
            warnings.catch_warnings(),
        ):
            # NumPy code mostly works on the tensors that we hand it, but grumbles about torch.
            warnings.filterwarnings("ignore", "__array(_wrap)?__ ", DeprecationWarning)
            for generator in self.generators:
                for restore in restorers(generator):
                    afterwards.callback(restore)
            journal.begin(theta, seed)
            block = Block(journal.results)
            for number in range(len(calls)) if only is None else only:
                if number in journal.results:
                    continue
                block.is_new, start = True, time.perf_counter()
                try:
                    x = self._call(calls[number], seeds[number])
                except CallFailed as error:
                    if self.batched:
                        raise CallFailed(
                            f"{error}. It gets one array, with a column for each of the bounds: "
                            "if it takes one row at a time, set task.batched=false (in Python, "
                            "batched=False); if it fails for some rows, return NaN for those."
                        ) from error.__cause__
                    # Not journalled, as the cause may be gone by the next run.
                    block.error = block.error or str(error)
                else:
                    journal.add(number, x, time.perf_counter() - start)
        return block

    def run_all(self, jobs: Iterable[Any]) -> Iterator[Block]:
        return (self.run(*job) for job in jobs)

    def _call(self, theta: np.ndarray, seed: int) -> Output:
        errors: dict[str, Exception] = {}
        for kind in self.kinds:
            seed_all(self.generators, seed)
            extra = {"rng": np.random.default_rng(seed)} if self.takes_rng else {}
            try:
                output = self.function(ARRAYS[kind](theta), **extra)
            except MemoryError:
                raise
            except Exception as error:
                errors[kind] = error
                continue
            x = self._as_rows(output, theta)
            # A failure may be returned before the function has made any use of its argument.
            if len(self.kinds) > 1 and succeeds(x):
                self.kinds = [kind]
            return x
        kinds = {in_one_line(error): kind for kind, error in reversed(errors.items())}
        causes = [f"{cause} (given {kind})" for cause, kind in reversed(kinds.items())]
        cause = "; ".join(causes if len(kinds) > 1 else kinds)
        raise CallFailed(f"The simulator raised {cause}") from errors[self.kinds[0]]

    def _as_rows(self, output: Any, theta: np.ndarray) -> Output:
        x = as_output(output, self.batched)
        if self.batched and rows_in(x) != {len(theta)}:
            shapes = (f"{name} shape {part.shape}".strip() for name, part in parts_of(x).items())
            got = "nothing" if output is None else ", ".join(shapes)
            raise InputError(
                f"The simulator returned {got} for theta of shape {theta.shape}: it must return "
                f"({len(theta)}, ...), a row for each row, or have task.batched=false."
            )
        return x

    @cached_property
    def generators(self) -> list[Any]:
        return generators(self.function)
