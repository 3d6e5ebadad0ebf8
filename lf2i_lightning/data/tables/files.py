"""One table from one file or many, in any format."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.tables.base import Table
from lf2i_lightning.data.tables.cells import Chunk
from lf2i_lightning.data.tables.columns import as_column
from lf2i_lightning.data.tables.formats import FORMATS, open_table
from lf2i_lightning.data.tables.memory import InMemory
from lf2i_lightning.data.tables.names import canonical, listing
from lf2i_lightning.data.tables.options import FileOptions


class Files:
    """The rows of `paths` one after another, with columns matched by name in each file.

    A name also finds a column that differs from it in case or spacing, unless that column's own
    name is in `expected`: where both z and Z are in use, one never stands in for the other.
    A file that names no columns takes the list in `default_names` that is as long as its rows.
    Columns in memory, by name, may stand in for a file.
    """

    def __init__(
        self,
        paths: Sequence[Path | Mapping[str, Any]],
        options: FileOptions | None = None,
        expected: Collection[str] = (),
        default_names: Sequence[Sequence[str]] = (),
    ) -> None:
        self.paths, self.options = list(paths), options or FileOptions()
        self.expected, self.default_names = set(expected), list(filter(None, default_names))
        self.keep_empty, self.empty_rows = False, 0
        # The first file stays open, as unpacking it again may take long.
        self._stack = ExitStack()
        self.first = self._stack.enter_context(self._opened(self.paths[0]))
        self.path, self.names = self.first.path, self.first.names
        if not self.first.named:
            self.default_names = [self.names]

    def __enter__(self) -> "Files":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def find(self, name: str) -> str | None:
        """The first file's name for a column, if it has the column."""
        position = self._position(self.first, name)
        return None if position is None else self.names[position]

    def spelling(self, name: str) -> str:
        return self.find(name) or name

    def require(self, names: Collection[str]) -> None:
        self._positions(self.first, names)

    def count(self, names: Collection[str]) -> int:
        total = 0
        for table in self._tables():
            with _faults_of(table.path):
                total += table.count(list(self._positions(table, names).values()))
        return total

    def chunks(self, names: Collection[str]) -> Iterator[Chunk]:
        self.empty_rows = 0
        for table in self._tables():
            positions = self._positions(table, names)
            # Astropy may save a column's mask as a second column.
            masks = {
                name: table.names.index(mask)
                for name, position in positions.items()
                if (mask := f"{table.names[position]}.mask") in table.names
            }
            wanted = positions | {f"{name}.mask": position for name, position in masks.items()}
            with _faults_of(table.path):
                for chunk in table.chunks(wanted):
                    yield _masked(chunk, masks)
            self.empty_rows += table.empty_rows

    def _tables(self) -> Iterator[Table]:
        self.first.keep_empty = self.keep_empty
        yield self.first
        for path in self.paths[1:]:
            with self._opened(path) as table:
                table.keep_empty = self.keep_empty
                yield table

    @contextmanager
    def _opened(self, path: Path | Mapping[str, Any]) -> Iterator[Table]:
        with ExitStack() as stack:
            if isinstance(path, Mapping):
                yield InMemory(Path("x"), path, self.options, list(self.expected), stack)
                return
            with _faults_of(path):
                table = open_table(path, self.options, list(self.expected), stack)
            if self.options.names:
                if len(self.options.names) != len(table.names):
                    raise InputError(
                        f"{path} has {len(table.names)} columns, and {self.options.prefix}names "
                        f"has {len(self.options.names)}: give one name for each."
                    )
                table.names, table.named = [str(name) for name in self.options.names], True
            elif not table.named and self.default_names:
                fitting = [names for names in self.default_names if len(names) == len(table.names)]
                if not fitting:
                    raise InputError(
                        f"{path} has no header{table.doubt} and {len(table.names)} columns, where "
                        f"{listing(self.default_names[0])} are expected: give it a header, or name "
                        f"its columns with {self.options.prefix}names=[a,b,...]."
                    )
                table.names, table.named = list(fitting[0]), True
            yield table

    def _position(self, table: Table, name: str) -> int | None:
        if table.names.count(name) == 1:
            return table.names.index(name)
        found = [at for at, column in enumerate(table.names) if column == name] or [
            at
            for at, column in enumerate(table.names)
            if canonical(column) == canonical(name) and column not in self.expected
        ]
        if len(found) > 1:
            raise InputError(
                f"{table.path} has {len(found)} columns that could be {name!r}, numbers "
                f"{[at + 1 for at in found]}: rename them, or set {self.options.prefix}names."
            )
        return found[0] if found else None

    def _positions(self, table: Table, names: Collection[str]) -> dict[str, int]:
        found = {name: self._position(table, name) for name in names}
        if lacking := [name for name, position in found.items() if position is None]:
            option = f"{self.options.prefix}names"
            remedy = (
                f"it has {listing(table.names)}. Correct the name, or rename them with {option}"
                if table.named
                else f"it has no header{table.doubt}, so its columns are col1 to "
                f"col{len(table.names)}. Use those names, or give your own as {option}=[a,b,...]"
            )
            if type(table) is InMemory:
                raise InputError(f"x lacks the columns {lacking}; it has {listing(table.names)}.")
            raise InputError(f"{table.path} has no column {listing(lacking)[1:-1]}: {remedy}.")
        return {name: position for name, position in found.items() if position is not None}


@contextmanager
def _faults_of(path: Path) -> Iterator[None]:
    """Each library has its own errors for a damaged file, with no common base."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{path} can't be read ({type(error).__name__}: {cause}): check that it is whole, and "
            "a table in one of the formats " + ", ".join(FORMATS) + "."
        ) from error


def _masked(chunk: Chunk, names: Collection[str]) -> Chunk:
    columns = dict(chunk.columns)
    for name in names:
        mask = chunk.numbers(f"{name}.mask") == 1
        if mask.ndim == 1:
            columns[name] = pc.if_else(mask, None, columns[name])
        else:
            columns[name] = as_column(np.ma.masked_array(chunk.numbers(name), mask))
    return replace(chunk, columns=columns)
