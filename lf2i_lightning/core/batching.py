"""Work in chunks of bounded size, shared between processes where there are several."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor
from tqdm import tqdm

_sharded = ContextVar("sharded", default=False)


@contextmanager
def sharded() -> Iterator[None]:
    """Split each `in_chunks` over the ranks, which must all make the same calls meanwhile."""
    token = _sharded.set(distributed.is_available() and distributed.is_initialized())
    try:
        yield
    finally:
        _sharded.reset(token)


def progress(items: Any, description: str | None, **options: Any) -> Any:
    """A progress bar that shows only once the work has taken a while."""
    quiet = description is None
    return tqdm(items, description, leave=False, delay=2, mininterval=1, disable=quiet, **options)


def chunks(count: int, size: int) -> list[slice]:
    size = max(1, size)
    return [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)]


def large_chunks(count: int, size: int) -> Iterator[slice]:
    """`chunks` of many megabytes each, with what one has freed given back before the next.

    Small results pin glibc's heap, which would otherwise grow with the number of chunks.
    """
    for rows in chunks(count, size):
        if (
            rows.start
            and sys.platform == "linux"
            and hasattr(libc := ctypes.CDLL(None), "malloc_trim")
        ):
            libc.malloc_trim(0)
        yield rows


def in_chunks(
    work: Callable[[slice], Tensor], count: int, size: int, description: str | None = None
) -> Tensor:
    """`work` on consecutive slices of `range(count)`, joined along the first axis."""
    slices = chunks(count, size)
    if not _sharded.get():
        return torch.cat([work(rows) for rows in progress(slices, description)])
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    token = _sharded.set(False)  # the ranks hold different chunks, so inner calls are their own
    try:
        own = [work(rows) for rows in slices[rank::ranks]]
    finally:
        _sharded.reset(token)
    gathered: list[Any] = [None] * ranks
    distributed.all_gather_object(gathered, own)
    return torch.cat([gathered[i % ranks][i // ranks] for i in range(len(slices))])
