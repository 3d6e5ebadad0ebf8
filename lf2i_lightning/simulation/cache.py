"""Which kept simulations may be used again: those that the function still reproduces.

A function's source names a folder. In it lies a version for each way in which that source has
behaved, as it also depends on files, programs and values that no reading of it can find.
"""

import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from filelock import FileLock

from lf2i_lightning.core.errors import InputError, RunError
from lf2i_lightning.simulation.calling import ROWS_PER_BLOCK, Block, CallFailed
from lf2i_lightning.simulation.journal import REFERENCE, open_journal
from lf2i_lightning.simulation.outputs import differing

log = logging.getLogger(__name__)

#: The rows that a version starts with, which are simulated again to see that nothing has changed.
_REFERENCE_ROWS = 8
#: Before a version is used, about one of its calls in this many is made again.
_ONE_IN = 24
_MOST_BATCHES, _MOST_ROWS = 8, 1024


class Runner(Protocol):
    """A `Caller`, or a `Cluster` in its place."""

    batched: bool

    def run(self, theta: np.ndarray, seed: int, path: Path | None, /) -> Block: ...

    def run_all(self, jobs: Iterable[Any]) -> Iterator[Block]: ...


class Cache:
    """`folder` is where calls are kept now: in `shared`, in `private`, or nowhere.

    What can't be reproduced from its seed can't be checked, so it is kept in `private`, which
    belongs to one run, unless it is `trusted`.
    """

    def __init__(
        self, caller: Runner, shared: Path | None, trusted: bool, private: Path | None = None
    ) -> None:
        self.caller, self.shared, self.trusted, self.private = caller, shared, trusted, private
        self.folder: Path | None = None
        self.is_open = False
        self._reference: tuple[np.ndarray, Block] | None = None
        self._unconfirmed: list[Path | None] = []

    def open(self, theta: np.ndarray) -> None:
        """Find the version that the function reproduces, or start one at some rows of `theta`."""
        self.folder, self._reference, self._unconfirmed = None, None, []
        if self.shared is not None:
            if not self._adopt(tried := self._versions()):
                with FileLock(self.shared / "versions.lock"):  # jobs that start together share one
                    if not self._adopt(each for each in self._versions() if each not in tried):
                        self._start(theta)
        elif self.private is not None:
            self._start(theta)
        self.is_open = True

    def is_unchanged(self, run: Callable[..., Block] | None = None) -> bool:
        """Whether `run`, by default the caller's, gives the reference rows again."""
        if self._reference is None:
            return True
        theta, first = self._reference
        return not share_differing(first, (run or self.caller.run)(theta, 0, None))

    def confirm(
        self, paths: list[Path | None], theta: np.ndarray, run: Callable[..., Block] | None
    ) -> None:
        """Stop if the function has changed, and drop the blocks made since it last hadn't."""
        self._unconfirmed += paths
        if not self._unconfirmed or len(theta) <= _REFERENCE_ROWS:
            return
        suspects, self._unconfirmed = self._unconfirmed, []
        if self.is_unchanged(run):
            return
        if not is_reproducible(self.caller, theta[:128]):  # a few counts had agreed by chance
            return self._keep_unchecked()
        for path in filter(None, suspects):
            path.unlink(missing_ok=True)
        self.is_open = False
        raise RunError(
            "The simulator changed while it was in use: the same θ and seed now give another x. "
            "Leave the code, files and values that it reads as they are, and start again."
        )

    def _versions(self) -> list[Path]:
        assert self.shared is not None
        return [path.parent for path in _by_age(self.shared.glob(f"*/{REFERENCE}"))[::-1]]

    def _adopt(self, versions: Iterable[Path]) -> bool:
        for version in versions:
            with open_journal(version / REFERENCE) as journal:
                theta, first = journal.theta, Block(journal.results)
            if theta is not None and self._is_reproduced(version):
                self.folder, self._reference = version, (theta, first)
                return True
        return False

    def _is_reproduced(self, version: Path) -> bool:
        """In its first rows, in its last call, and in some that are drawn by lot."""
        paths = [path for path in _by_age(version.glob("*.block")) if path.name != REFERENCE]
        rng, batched = np.random.default_rng(), self.caller.batched
        if self._repeats([version / REFERENCE], list) is False:
            return False
        latest = (self._repeats([path], lambda calls: calls[-1:]) for path in reversed(paths))
        if (outcome := next((each for each in latest if each is not None), None)) is not True:
            return outcome is None
        if batched:
            count = min(max(len(paths) // _ONE_IN, 2), _MOST_BATCHES, len(paths))
        else:
            count = min(max(ROWS_PER_BLOCK * len(paths) // _ONE_IN, 8), _MOST_ROWS)
        sizes = np.array([_status(path)[1] + 1.0 for path in paths])
        drawn = rng.choice(len(paths), count, not batched, sizes / sizes.sum())
        return self._repeats([paths[i] for i in drawn], lambda c: [rng.choice(c)]) is not False

    def _repeats(self, paths: list[Path], choose: Callable[[list[int]], list[int]]) -> bool | None:
        """Whether the chosen calls of blocks give the same again; None if they have no calls."""
        jobs, kept = [], []
        for path in paths:
            with open_journal(path) as journal:
                if journal.theta is not None and journal.results:
                    calls = choose(list(journal.results))
                    jobs.append((journal.theta, journal.seed, None, calls))
                    kept.append(Block({call: journal.results[call] for call in calls}))
        if not jobs:
            return None
        try:
            both = zip(kept, self.caller.run_all(jobs), strict=True)
            return not any(again.error or share_differing(first, again) for first, again in both)
        except CallFailed:
            return False

    def _start(self, theta: np.ndarray) -> None:
        theta = theta[np.linspace(0, len(theta) - 1, _REFERENCE_ROWS).astype(int)]
        self._reference = theta, (first := self.caller.run(theta, 0, None))
        if not self.is_unchanged():
            self._keep_unchecked()
        elif self.shared is not None:
            self.folder = Path(tempfile.mkdtemp(prefix="version-", dir=self.shared))
            self.folder.chmod(self.shared.stat().st_mode)
            with open_journal(self.folder / REFERENCE) as journal:
                journal.begin(theta, 0)
                for number, result in first.results.items():
                    journal.add(number, result)

    def _keep_unchecked(self) -> None:
        self._reference, self.folder = None, self.private
        if self.shared is not None and self.trusted:
            self.folder = self.shared / "trusted"
        elif self.shared is not None:
            log.warning(
                "The simulator's output isn't fixed by its seed, so kept simulations can't be "
                "checked, and aren't shared between runs. Draw from its rng argument, or vouch "
                "for them with task.trust_cache=true (in Python, trust_cache=True)."
            )
        if self.folder is not None:
            make_folder(self.folder)


def is_reproducible(caller: Runner, theta: np.ndarray) -> bool:
    return not share_differing(caller.run(theta, 0, None), caller.run(theta, 0, None))


def make_folder(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The cache can't be made ({error}): choose another.") from None
    return folder


def share_differing(first: Block, second: Block) -> float:
    """Among the rows that were returned both times."""
    both = [(first.results[n], second.results[n]) for n in first.results if n in second.results]
    return float(np.concatenate([differing(*each) for each in both]).mean()) if both else 0


def _by_age(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=_status)


def _status(path: Path) -> tuple[int, int]:
    """When it was last used, and its size."""
    with suppress(FileNotFoundError):  # another job may be pruning
        return (status := path.stat()).st_mtime_ns, status.st_size
    return 0, 0
