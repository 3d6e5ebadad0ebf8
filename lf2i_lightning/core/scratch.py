"""Arrays too large for memory, in the temporary folder."""

import copy
import math
import weakref
from bisect import bisect, bisect_left
from collections.abc import Sequence
from tempfile import TemporaryFile
from typing import Any, Self

import numpy as np

#: An array of more values than this is kept on disk.
MAX_IN_MEMORY = 2**24


def narrowed(values: np.ndarray) -> np.ndarray:
    """float64 `values` in the smallest type that gives back every bit, such as counts in a byte."""

    def holds(kind: type, part: np.ndarray) -> bool:
        with np.errstate(all="ignore"):
            again = part.astype(kind).astype(np.float64)
        return np.array_equal(again.view(np.int64), part.view(np.int64))

    flat = values.ravel()
    for kind in (np.uint8, np.uint16, np.float32):
        if holds(kind, flat[:256]) and holds(kind, flat):
            return values.astype(kind)
    return values


class Scratch:
    """float64 rows of one `shape`, appended in blocks, and indexed by a slice or by numbers.

    The file has no name, so it goes when the process does, however that ends.
    """

    def __init__(self, shape: Sequence[int]) -> None:
        self._row_shape = tuple(shape)
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        #: Each block's first row, and the end of the last; each block's type and first byte.
        self._starts = [0]
        self._blocks: list[tuple[np.dtype, int]] = []
        self._bytes = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self._row_shape)

    def __len__(self) -> int:
        return self._starts[-1]

    def append(self, block: np.ndarray) -> None:
        if len(block):
            block = np.ascontiguousarray(narrowed(block))
            self._blocks.append((block.dtype, self._bytes))
            self._starts.append(len(self) + len(block))
            self._file.seek(self._bytes)
            self._bytes += self._file.write(block.data)
            self._file.flush()

    def reshape(self, *shape: int) -> Self:
        """The same rows, each in another shape."""
        view = copy.copy(self)
        view._row_shape, view._owner = shape[1:], self  # type: ignore[attr-defined]
        return view

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        if isinstance(rows, slice) and rows.step is None:
            return self._stretch(*rows.indices(len(self))[:2])
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        flat, width = rows.ravel(), math.prod(self._row_shape)
        result = np.empty((len(flat), width))
        owners = np.searchsorted(self._starts, flat, "right") - 1
        order = owners.argsort(kind="stable")
        for places in (
            np.split(order, np.flatnonzero(np.diff(owners[order])) + 1) if len(flat) else ()
        ):
            number = owners[places[0]]
            (kind, offset), (first, end) = self._blocks[number], self._starts[number : number + 2]
            # Mapped anew each time, or every page that was ever read would count as our memory.
            block = np.memmap(self._file, kind, "r", offset, (end - first, width))
            result[places] = block[flat[places] - first]
        return result.reshape(*rows.shape, *self._row_shape)

    def _stretch(self, start: int, stop: int) -> np.ndarray:
        width, parts = math.prod(self._row_shape), [np.zeros(0)]
        for number in range(bisect(self._starts, start) - 1, bisect_left(self._starts, stop)):
            (kind, offset), (first, end) = self._blocks[number], self._starts[number : number + 2]
            self._file.seek(offset + max(start - first, 0) * width * kind.itemsize)
            count = max(min(stop, end) - max(start, first), 0) * width
            parts.append(np.frombuffer(self._file.read(count * kind.itemsize), kind))
        return np.concatenate(parts).reshape(-1, *self._row_shape)
