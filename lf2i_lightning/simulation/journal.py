"""A file of finished simulations, to which each is added as it ends."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock

_HEADER = struct.Struct("<QQI")  # the call's number, and its array's length and checksum


class Journal:
    """`results` by the number of the call. A torn or damaged record and all after it are cut."""

    def __init__(self, file: BinaryIO | None = None) -> None:
        self.file = file
        self.results: dict[int, np.ndarray] = {}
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
            self.results[number] = np.load(io.BytesIO(record), allow_pickle=False)
            end = start + length
        if end < len(content):
            file.truncate(end)

    def add(self, number: int, result: np.ndarray) -> None:
        self.results[number] = result
        if self.file is not None:
            buffer = io.BytesIO()
            np.save(buffer, result, allow_pickle=False)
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
