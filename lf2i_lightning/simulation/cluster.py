"""A simulator's calls on the workers of a Dask scheduler. The cache stays on this machine."""

import asyncio
import atexit
import functools
import hashlib
import logging
import math
import pickle
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count, groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from lf2i_lightning.core.errors import InputError, RunError
from lf2i_lightning.core.extras import library
from lf2i_lightning.simulation.cache import share_differing
from lf2i_lightning.simulation.calling import ROWS_PER_BLOCK, Block, Caller, CallFailed
from lf2i_lightning.simulation.journal import open_journal
from lf2i_lightning.simulation.loading import in_one_line
from lf2i_lightning.simulation.noise import REPEATED_BY_WORKERS
from lf2i_lightning.simulation.parcels import Unpacked, pack

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 5
#: A one-row function's calls are grouped to last about this long, which hides Dask's overhead.
_TASK_SECONDS, _MOST_CALLS = 0.5, 1024
# Calls must be this many times slower than the trial's to shorten the tasks.
_SLOWER = 4
#: The most tasks that wait for a worker, or to be collected.
_AHEAD = 2048
#: A larger parcel is sent to each worker once, and not with every task.
_INLINE_BYTES = 2**16
_RESUME = "Calls that were finished are in the cache, if there is one."

_clients: dict[str, Any] = {}


@dataclass(eq=False)
class _Job:
    """The arguments of `Caller.run`, what has come back, and the number of tasks still out."""

    theta: np.ndarray
    seed: int
    path: Path | None
    only: Iterable[int] | None = None
    block: Block = field(default_factory=lambda: Block({}))
    out: int = 0


#: Some of a job's calls.
Piece = tuple[_Job, list[int]]


class Cluster:
    """Stands in for `caller`, whose function never runs here. `send` comes first."""

    def __init__(self, caller: Caller, scheduler: Any) -> None:
        distributed = _distributed()
        is_address = isinstance(scheduler, str) and scheduler.strip()
        if not (is_address or isinstance(scheduler, distributed.Client)):
            raise InputError(
                f"scheduler must be an address, tcp://host:port, or a Client; got {scheduler!r}."
            )
        self.caller, self.batched, self.scheduler = caller, caller.batched, scheduler
        self.address = scheduler if is_address else getattr(scheduler.scheduler, "address", None)
        self.parcel: bytes | None = None
        self._held: Any = None
        self._calls_in_a_task = 1

    def __reduce__(self) -> tuple[Any, ...]:
        return Cluster, (self.caller, self.address)

    def send(self, theta: np.ndarray) -> None:
        """Pack the function as it is now, and if that is new, try it at some rows of `theta`."""
        with self._connection() as client:
            is_held = isinstance(self._held, bytes | None) or self._held.client is client
            if (parcel := pack(self.caller)) == self.parcel and is_held:
                return
            if not client.nthreads():
                log.warning(f"The scheduler at {self.address} has no workers yet: waiting.")
            self.parcel, self._held = None, parcel
            if len(parcel) > _INLINE_BYTES:  # a task, as scattered data would die with its worker
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Sending large graph")
                    self._held = client.submit(bytes, parcel)
            tasks = self._submit(client, [(None, _try, theta[:8])] * 2, 0)
            (first, second), seconds = zip(*map(self._opened, client.gather(tasks)), strict=True)
        if first and second and not any(map(share_differing, first, second)):
            raise InputError(REPEATED_BY_WORKERS)
        self.parcel, self._calls_in_a_task = parcel, 1 if self.batched else _MOST_CALLS
        self._keep_tasks_short(min(seconds))

    def _keep_tasks_short(self, seconds_a_call: float) -> None:
        """A task is journalled only when whole, and the first rows may have been cheap ones."""
        fitting = math.ceil(_TASK_SECONDS / (seconds_a_call + 1e-9))
        self._calls_in_a_task = min(self._calls_in_a_task, fitting)

    def run(self, *job: Any) -> Block:
        (block,) = self.run_all([job])
        return block

    def run_all(self, jobs: Iterable[Sequence[Any]]) -> Iterator[Block]:
        """`Caller.run` for each job, in order. Calls are journalled as soon as they come back."""
        left, due = (_Job(*job) for job in jobs), deque[_Job]()
        out: dict[str, tuple[Any, list[Piece]]] = {}
        with self._connection() as client:
            finished = _distributed().as_completed(loop=client.loop)
            # Each turn has a task for every worker, so that they finish together.
            width = len(client.nthreads()) or 1
            size = math.ceil(
                width * self._calls_in_a_task / (1 if self.batched else ROWS_PER_BLOCK)
            )
            try:
                for turn in count():
                    # Blocks go one by one until it is known which arrays the function takes.
                    is_known = len(self.caller.kinds) == 1
                    due += (new := list(islice(left, size if is_known else 1)))
                    shares = self._shares(new, width)
                    tasks = self._submit(client, list(map(_request, shares)), turn)
                    out |= {
                        task.key: (task, share) for task, share in zip(tasks, shares, strict=True)
                    }
                    finished.update(tasks)
                    while due and not (new and is_known and due[0].out and len(out) < _AHEAD):
                        if not due[0].out:
                            yield due.popleft().block
                            continue
                        batch = finished.next_batch()
                        for task, answer in zip(batch, client.gather(batch), strict=True):
                            blocks, seconds = self._opened(answer)
                            self._keep_tasks_short(seconds / _SLOWER)
                            for (job, _), block in zip(out.pop(task.key)[1], blocks, strict=True):
                                self._receive(job, block, seconds)
                    if not new:
                        return
            finally:
                for task, _ in out.values():
                    task.release()

    def _shares(self, jobs: list[_Job], width: int) -> list[list[Piece]]:
        """The calls that the jobs' journals lack, dealt evenly into `width` tasks or more."""
        calls: list[tuple[_Job, int]] = []
        for job in jobs:
            with open_journal(job.path) as journal:
                job.block.results = journal.results
            asked = range(1 if self.batched else len(job.theta)) if job.only is None else job.only
            calls += [(job, call) for call in asked if call not in journal.results]
        tasks = min(len(calls), max(width, len(calls) // self._calls_in_a_task))
        shares = []
        for number in range(tasks):
            own = calls[number * len(calls) // tasks : (number + 1) * len(calls) // tasks]
            shares.append(
                [(job, [c for _, c in each]) for job, each in groupby(own, itemgetter(0))]
            )
            for job, _ in shares[-1]:
                job.out, job.block.is_new = job.out + 1, True
        return shares

    def _receive(self, job: _Job, block: Block, seconds: float) -> None:
        with open_journal(job.path) as journal:
            journal.begin(job.theta, job.seed)
            for number, result in block.results.items():
                if number not in journal.results:  # or another job has got there first
                    journal.add(number, result, seconds)
        job.block.results = dict(sorted((job.block.results | journal.results).items()))
        job.block.error = job.block.error or block.error
        job.out -= 1

    def _submit(self, client: Any, requests: list[tuple[Any, ...]], turn: int) -> list[Any]:
        """A request starts with its place in the cache, by which jobs share a task, or None."""

        def task(request: bytes, parcel: bytes) -> Any:
            # Nested, so that it travels by value and the scheduler imports nothing of ours.
            work, *arguments = pickle.loads(request)
            return work(parcel, *arguments)

        names = (repr(place or uuid.uuid4()).encode() for place, *_ in requests)
        keys = [f"simulate-{hashlib.sha256(name).hexdigest()[:32]}" for name in names]
        sent = [pickle.dumps((_answer, self.caller.kinds, *rest)) for _, *rest in requests]
        return sent and client.map(task, sent, [self._held] * len(sent), key=keys, priority=-turn)

    def _opened(self, answer: tuple[Any, list[str]]) -> Any:
        result, kinds = answer
        if isinstance(result, CallFailed):
            raise CallFailed(f"{result} It ran on a worker, which has none of your data files.")
        if isinstance(result, InputError):
            raise result
        if len(self.caller.kinds) > 1:
            self.caller.kinds = kinds
        return result

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        distributed = _distributed()
        client = _connect(self.scheduler) if isinstance(self.scheduler, str) else self.scheduler
        try:
            if client.status == "closed":
                raise CancelledError
            yield client
        except distributed.KilledWorker as error:
            raise RunError(
                f"{error.allowed_failures + 1} workers died in turn on one call of the simulator: "
                f"their logs say if it crashed, or ran out of memory or time. {_RESUME}"
            ) from None
        except ImportError as error:
            raise InputError(
                f"A worker can't load the simulator ({in_one_line(error)}): install the same "
                "packages there as here."
            ) from None
        except Exception as error:
            if client.status == "running" and not isinstance(error, CancelledError):
                raise
            self.parcel = None  # it is sent again if the scheduler comes back
            raise RunError(
                f"The connection to the Dask scheduler at {self.address} was lost. {_RESUME}"
            ) from None


def _request(share: list[Piece]) -> tuple[Any, ...]:
    place = [(job.path, only) for job, only in share]
    jobs = [(job.theta, job.seed, None, only) for job, only in share]
    return place if all(path for path, _ in place) else None, _run, jobs


def _distributed() -> Any:
    return library("distributed", "dask", "Simulating on a cluster")


def _connect(address: str) -> Any:
    if address not in _clients or _clients[address].status != "running":
        try:
            with ThreadPoolExecutor(1) as thread:  # a notebook's own has a loop already
                thread.submit(asyncio.run, _greet(address)).result()
        except Exception as error:  # whatever listens there may answer anything
            cause = in_one_line(error).rstrip(": ")
            raise InputError(
                f"No Dask scheduler answers at {address} ({cause}): start one, "
                "correct the address, or leave the scheduler out to simulate here."
            ) from None
        _clients[address] = _distributed().Client(address, set_as_default=False)
        atexit.register(_clients[address].close)
    return _clients[address]


async def _greet(address: str) -> None:
    """A client would wait without end on a port that accepts, and never answers."""
    distributed = _distributed()
    security = distributed.Security().get_connection_args("client")
    async with asyncio.timeout(_CONNECT_SECONDS):
        await (await distributed.comm.connect(address, **security)).close()


# What follows runs on the workers.

_unpacked = functools.lru_cache(4)(Unpacked)


def _answer(parcel: bytes, kinds: list[str], work: Callable[..., Any], *arguments: Any) -> Any:
    """What `work` gives, or our refusal, and the arrays that the function may take."""
    # A trial starts from the state in which each worker would.
    with (Unpacked if work is _try else _unpacked)(parcel).in_use(kinds) as caller:
        try:
            return work(caller, *arguments), caller.kinds
        except InputError as error:  # without its cause, which may not unpickle
            return type(error)(str(error)), kinds


def _run(caller: Caller, jobs: list[Any]) -> tuple[list[Block], float]:
    """The blocks, and the seconds that a call took."""
    start, calls = time.perf_counter(), sum(len(only) for *_, only in jobs)
    return list(caller.run_all(jobs)), (time.perf_counter() - start) / calls


def _try(caller: Caller, theta: np.ndarray) -> tuple[list[Block], float]:
    """Two calls' output if the seed doesn't fix it, and the seconds that a row takes."""
    first, start = caller.run(theta, 0, None), time.perf_counter()
    is_fixed = not share_differing(first, caller.run(theta, 0, None))
    seconds = (time.perf_counter() - start) / len(theta)
    rows = theta.take(range(64), 0, mode="wrap")
    blocks = [] if is_fixed else [caller.run(rows, 0, None) for _ in range(2)]
    # With fewer that differ, two workers could agree by chance.
    return blocks if blocks and share_differing(*blocks) > 0.25 else [], seconds
