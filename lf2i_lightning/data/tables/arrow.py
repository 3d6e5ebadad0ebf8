"""Arrow's formats: a Parquet file, a partitioned folder of them, and Feather."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from lf2i_lightning.data.tables.base import CHUNK_BYTES, CHUNK_ROWS, Table
from lf2i_lightning.data.tables.cells import Chunk
from lf2i_lightning.data.tables.columns import as_column


class Parquet(Table):
    FORMAT = "parquet"

    def open(self, source: Path, stack: ExitStack) -> None:
        self.dataset = ds.dataset(
            source.absolute(), format=self.FORMAT, partitioning="hive" if source.is_dir() else None
        )
        self.file = None
        if self.FORMAT == "parquet" and source.is_file():
            # Without a buffer, a whole row group is read at once.
            self.file = stack.enter_context(
                pq.ParquetFile(source, buffer_size=2**16, pre_buffer=False)
            )
        self.fields = [
            (field.name, name)
            for field in self.dataset.schema
            for name in _flat(pa.Table.from_batches([], pa.schema([field]))).column_names
        ]
        # The row numbers that pandas saves have no name of their own.
        self.names = ["" if name.startswith("__index_level_") else name for _, name in self.fields]

    def count(self, columns: Sequence[int]) -> int:
        return self.dataset.count_rows()

    def chunks(self, columns: Mapping[str, int]) -> Iterator[Chunk]:
        fields = [self.fields[column] for column in set(columns.values())]
        sample = next(filter(len, self._batches(fields, 8)), None)
        if sample is None:
            return
        step = int(np.clip(CHUNK_BYTES * len(sample) / max(sample.nbytes, 1), 1, CHUNK_ROWS))
        done = 0
        for batch in filter(len, self._batches(fields, step)):
            table = _flat(pa.Table.from_batches([batch]))
            cells = {name: as_column(table[self.fields[at][1]]) for name, at in columns.items()}
            yield Chunk(
                cells, np.arange(done, done := done + len(batch)), "row", self.path, self.options
            )

    def _batches(self, fields: Sequence[tuple[str, str]], rows: int) -> Iterator[pa.RecordBatch]:
        if self.file is not None:
            yield from self.file.iter_batches(
                rows, columns=[f[1] for f in fields], use_threads=False
            )
            return
        wanted = list({outer for outer, _ in fields})
        for part in self.dataset.get_fragments():
            yield from part.to_batches(
                self.dataset.schema, wanted, batch_size=rows, batch_readahead=1, use_threads=False
            )


class Feather(Parquet):
    FORMAT = "ipc"


def _flat(table: pa.Table) -> pa.Table:
    """Each field of a struct as a column called struct.field."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table
