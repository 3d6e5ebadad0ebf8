"""A file of finished simulations, to which each is added as it ends."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock

from lf2i_lightning.simulation.outputs import Output, read, write

_HEADER = struct.Struct("<QQI")  # the call's number, and its array's length and checksum
_SEED, _THETA = 2**63, 2**63 + 1  # the numbers of the two records that say what was asked


class Journal:
    """The `results` for `theta` and `seed`, by call. A damaged record and all after it are cut."""

    def __init__(self, file: BinaryIO | None = None) -> None:
        self.file = file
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
            self.results[number] = read(io.BytesIO(record))
            end = start + length
        if end < len(content):
            file.truncate(end)
        self.seed, self.theta = int(self.results.pop(_SEED, 0)), self.results.pop(_THETA, None)

    def begin(self, theta: np.ndarray, seed: int) -> None:
        if self.theta is None:
            self._write(_SEED, np.array(seed))
            self._write(_THETA, theta)

    def add(self, number: int, result: Output) -> None:
        self.results[number] = result
        self._write(number, result)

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
        yield Journal(file)


def _checksum(number: int, record: bytes) -> int:
    return zlib.crc32(record, number % 2**32)
