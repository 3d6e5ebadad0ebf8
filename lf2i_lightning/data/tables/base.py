"""What every format's reader offers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from xopen import xopen

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.extras import library
from lf2i_lightning.data.tables.cells import Chunk
from lf2i_lightning.data.tables.names import canonical, listing
from lf2i_lightning.data.tables.options import FileOptions

CHUNK_ROWS = 65_536
CHUNK_BYTES = 32 * 2**20


class Table(ABC):
    """One open file.

    `source` is the file to read, which is an unpacked copy if `path` is compressed. `expected`
    holds names that the caller will ask for: they tell the table from the file's other content.
    """

    names: list[str]
    #: False where the file names no columns, so that they are col1, col2, ...
    named = True
    #: Why a line that may be a header was not taken for one.
    doubt = ""
    #: Whether a line of empty cells between two rows is a row too.
    keep_empty = False
    empty_rows = 0

    def __init__(
        self,
        path: Path,
        source: Any,
        options: FileOptions,
        expected: Sequence[str],
        stack: ExitStack,
    ) -> None:
        self.path, self.options = path, options
        self.expected = {canonical(name) for name in expected}
        self.open(source, stack)
        # Windows can't delete an unpacked copy until its memory maps have gone.
        stack.callback(vars(self).clear)

    @abstractmethod
    def open(self, source: Path, stack: ExitStack) -> None:
        """Set `names`, and leave whatever must be closed on `stack`."""

    @abstractmethod
    def chunks(self, columns: Mapping[str, int]) -> Iterator[Chunk]:
        """The columns with these positions in `names`, under the caller's names for them."""

    @abstractmethod
    def count(self, columns: Sequence[int]) -> int:
        """The number of rows."""

    def library(self, module: str, extra: str) -> Any:
        return library(module, extra, f"Reading {self.path}")

    def choose(self, candidates: Mapping[str, Sequence[str]], what: str) -> str:
        """Which of the file's tables, given with their column names, is meant."""
        option = f"{self.options.prefix}key"
        if not candidates:
            raise InputError(f"{self.path} holds no {what}: give a file that has a table.")
        if self.options.key is not None:
            key = str(self.options.key).strip("/") or "/"
            if key not in candidates:
                raise InputError(
                    f"{self.path} has no {what} {key!r}: set {option} to one of "
                    f"{listing(list(candidates))}."
                )
            return key
        fitting = [
            key for key, names in candidates.items() if self.expected & set(map(canonical, names))
        ]
        if len(keys := fitting or list(candidates)) > 1:
            raise InputError(
                f"{self.path} holds several tables: set {option} to one of {listing(keys)}."
            )
        return keys[0]


class SlicedTable(Table):
    """A format that can read any range of rows."""

    @abstractmethod
    def read(self, column: int, rows: slice) -> pa.Array: ...

    def common_length(self, lengths: Mapping[int, int]) -> int:
        """The one length of these columns."""
        if len(names := {length: self.names[column] for column, length in lengths.items()}) > 1:
            found = ", ".join(f"{name!r} has {length:,}" for length, name in names.items())
            raise InputError(
                f"The columns of {self.path} differ in their number of rows ({found}): choose "
                "arrays that have one row for each object."
            )
        return next(iter(names), 0)

    def row_bytes(self, columns: Sequence[int]) -> float:
        sample = slice(0, min(self.count(columns), 8))
        return sum(self.read(column, sample).nbytes for column in columns) / sample.stop

    def chunks(self, columns: Mapping[str, int]) -> Iterator[Chunk]:
        count = self.count(list(columns.values()))
        if not count:
            return
        size = self.row_bytes(list(columns.values()))
        step = int(np.clip(CHUNK_BYTES / max(size, 1), 1, CHUNK_ROWS))
        for start in range(0, count, step):
            rows = slice(start, min(start + step, count))
            cells = {name: self.read(column, rows) for name, column in columns.items()}
            yield Chunk(cells, np.arange(rows.start, rows.stop), "row", self.path, self.options)


@contextmanager
def unpacked(path: Path, mode: Any, **options: Any) -> Iterator[IO[Any]]:
    # xopen would believe a name, and browsers unpack a .gz without renaming it.
    nameless = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    with open(nameless, "rb") as file, xopen(file, mode, threads=0, **options) as content:
        yield content


def numbered(count: int) -> list[str]:
    return [f"col{number}" for number in range(1, count + 1)]
