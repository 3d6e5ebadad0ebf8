"""Parquet."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lf2i_lightning.data.tables.base import CHUNK_BYTES, CHUNK_ROWS, Table
from lf2i_lightning.data.tables.cells import Chunk


class Parquet(Table):
    def open(self, source: Path, stack: ExitStack) -> None:
        # Without a buffer, a whole row group is read at once.
        self.file = stack.enter_context(pq.ParquetFile(source, buffer_size=2**16, pre_buffer=False))
        self.fields = _flat(self.file.schema_arrow.empty_table()).column_names
        # The row numbers that pandas saves have no name of their own.
        self.names = ["" if name.startswith("__index_level_") else name for name in self.fields]

    def count(self, columns: Sequence[int]) -> int:
        return self.file.metadata.num_rows

    def chunks(self, columns: Mapping[str, int]) -> Iterator[Chunk]:
        fields = list({self.fields[column] for column in columns.values()})
        sample = next(self.file.iter_batches(8, columns=fields), None)
        if sample is None:
            return
        step = int(np.clip(CHUNK_BYTES * len(sample) / max(sample.nbytes, 1), 1, CHUNK_ROWS))
        start = 0
        for batch in self.file.iter_batches(step, columns=fields, use_threads=False):
            table = _flat(pa.Table.from_batches([batch]))
            cells = {name: table[self.fields[at]].combine_chunks() for name, at in columns.items()}
            yield Chunk(cells, np.arange(start, start + len(batch)), "row", self.path, self.options)
            start += len(batch)


def _flat(table: pa.Table) -> pa.Table:
    """Each field of a struct as a column called struct.field."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table
