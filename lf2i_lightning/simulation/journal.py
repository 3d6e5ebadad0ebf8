"""A file of finished simulations, to which each is added as it ends."""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock

from lf2i_lightning.core.scratch import narrowed
from lf2i_lightning.simulation.outputs import Output, parts_of, read, write

_HEADER = struct.Struct("<QQI")  # the call's number, and its array's length and checksum
_SEED, _THETA = 2**63, 2**63 + 1  # the numbers of the two records that say what was asked
#: The block that marks a folder whose calls can be made again, with the same output.
REFERENCE = "reference.block"
#: There, output is kept if it is small, or took two minutes a gigabyte.
_FREE_BYTES_A_ROW, _BYTES_A_SECOND = 1024, 1e9 / 120


class Journal:
    """The `results` for `theta` and `seed`, by call. A damaged record and all after it are cut."""

    def __init__(self, file: BinaryIO | None = None, keeps_all: bool = True) -> None:
        self.file, self.keeps_all = file, keeps_all
        self.results: dict[int, Any] = {}
        self.theta: np.ndarray | None = None
        self.seed = 0
        if file is None:
            return
        file.seek(0)
        content, end = file.read(), 0
        while end + _HEADER.size <= len(content):
            number, length, checksum = _HEADER.unpack_from(content, end)
            start = end + _HEADER.size
            record = content[start : start + length]
            if not record or _checksum(number, record) != checksum:
                break
            result = read(io.BytesIO(record))
            is_plain = isinstance(result, np.ndarray) and number < _SEED
            self.results[number] = result.astype(np.float64, copy=False) if is_plain else result
            end = start + length
        if end < len(content):
            file.truncate(end)
        self.seed, self.theta = int(self.results.pop(_SEED, 0)), self.results.pop(_THETA, None)

    def begin(self, theta: np.ndarray, seed: int) -> None:
        if self.theta is None:
            self._write(_SEED, np.array(seed))
            self._write(_THETA, theta)

    def add(self, number: int, result: Output, seconds: float = math.inf) -> None:
        """`seconds` is what the call took."""
        self.results[number] = result
        if self.file is None:
            return
        stored = narrowed(result) if isinstance(result, np.ndarray) else result
        parts = list(parts_of(stored).values())
        size = sum(part.size * getattr(part, "itemsize", 8) for part in parts)
        if self.keeps_all or size <= _FREE_BYTES_A_ROW * len(parts[0]) + _BYTES_A_SECOND * seconds:
            self._write(number, stored)

    def _write(self, number: int, result: Output) -> None:
        if self.file is not None:
            buffer = io.BytesIO()
            write(buffer, result)
            record = buffer.getvalue()
            self.file.write(_HEADER.pack(number, len(record), _checksum(number, record)) + record)
            self.file.flush()


@contextmanager
def open_journal(path: Path | None) -> Iterator[Journal]:
    """The journal at `path`, or one in memory. Another job that wants it waits, then reads it."""
    if path is None:
        yield Journal()
        return
    with FileLock(path.with_suffix(".lock")), path.open("a+b") as file:
        path.touch()  # a shared cache is pruned by the time of last use
        yield Journal(file, keeps_all=not path.with_name(REFERENCE).exists())


def _checksum(number: int, record: bytes) -> int:
    return zlib.crc32(record, number % 2**32)
