"""Writing a table in chunks, as CSV or Parquet, whole or not at all."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from xopen import xopen

from lf2i_lightning.data.tables.paths import suffix_of

_TEXT = (pa.string(), pa.large_string())


def as_spreadsheet_text(cells: pa.Array) -> pa.Array:
    """An apostrophe before whatever a spreadsheet would run as a formula."""
    risky = pc.match_substring_regex(cells, r"^(\s*[=+\-@＝＋－＠]|[\t\r])")
    if not pc.any(risky).as_py():
        return cells
    number = pc.match_substring_regex(cells, r"^-\d+\.?\d*$")
    marked = pc.replace_substring_regex(cells, "(?s)^(.*)$", r"'\1", max_replacements=1)
    return pc.if_else(pc.and_not(risky, number), marked, cells)


class TableWriter:
    def __init__(self, file: IO[bytes], suffix: str, stack: ExitStack) -> None:
        self.is_text, self.stack, self.file = suffix != ".parquet", stack, file
        if suffix == ".csv.gz":
            self.file = stack.enter_context(xopen(file, "wb", 3, threads=0, format="gz"))
        self.writer: Any = None

    def write(self, table: pa.Table) -> None:
        if self.is_text:
            columns = [
                as_spreadsheet_text(column) if column.type in _TEXT else column for column in table
            ]
            table = pa.table(columns, as_spreadsheet_text(pa.array(table.column_names)).to_pylist())
        if self.writer is None:
            self.schema = table.schema.remove_metadata()
            kind = pyarrow.csv.CSVWriter if self.is_text else pq.ParquetWriter
            self.writer = self.stack.enter_context(kind(self.file, self.schema))
        self.writer.write_table(table.cast(self.schema))


@contextmanager
def writing(paths: Sequence[Path]) -> Iterator[list[TableWriter]]:
    """A writer for each path. The files appear, the first one last, once all are complete."""
    partials = [path.with_name(f".{path.name}.{os.getpid()}.partial") for path in paths]
    try:
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            files = [stack.enter_context(partial.open("wb")) for partial in partials]
            with ExitStack() as writers:
                yield [
                    TableWriter(file, suffix_of(path), writers)
                    for file, path in zip(files, paths, strict=True)
                ]
            for file in files:
                file.flush()
                os.fsync(file.fileno())
        for partial, path in reversed(list(zip(partials, paths, strict=True))):
            partial.replace(path)
    finally:
        for partial in partials:
            partial.unlink(missing_ok=True)
