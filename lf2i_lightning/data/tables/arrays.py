"""Tables kept as arrays, as NumPy's files and HDF5 do."""

import zipfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.tables.base import SlicedTable, numbered
from lf2i_lightning.data.tables.columns import as_column

#: A column's array, and its field or index in the array, or None for the whole of each row.
ArrayColumn = tuple[Any, str | int | None]


class ArrayTable(SlicedTable):
    def use(self, columns: Mapping[str, ArrayColumn]) -> None:
        self.names, self.columns = list(columns), list(columns.values())
        self.block: tuple[Any, slice, np.ndarray] | None = None

    def use_array(self, array: Any) -> None:
        """A record array, or a matrix whose columns have no names."""
        if array.dtype.names:
            self.use({name: (array, name) for name in array.dtype.names})
            return
        self.named = False
        indices = list(range(array.shape[1])) if array.ndim == 2 else [None]
        self.use(
            {name: (array, at) for name, at in zip(numbered(len(indices)), indices, strict=True)}
        )

    def use_one_of(
        self, arrays: Mapping[str, Any], groups: Mapping[str, dict[str, ArrayColumn]]
    ) -> None:
        """Choose among the record arrays, the groups of plain arrays and, by key, the matrices."""
        key = str(self.options.key).strip("/")
        tables = {name: array.dtype.names for name, array in arrays.items() if array.dtype.names}
        lone = len(arrays) == 1 and not self.expected & {name.casefold() for name in arrays}
        if key in arrays or (lone and self.options.key is None and self._is_matrix(arrays)):
            self.use_array(arrays.get(key, next(iter(arrays.values()))))
            return
        key = self.choose(tables | {name: list(group) for name, group in groups.items()}, "table")
        if key in groups:
            self.use(groups[key])
        else:
            self.use_array(arrays[key])

    def _is_matrix(self, arrays: Mapping[str, Any]) -> bool:
        name, array = next(iter(arrays.items()))
        return array.ndim == 2 and name.rpartition("/")[2].casefold() not in self.expected

    def count(self, columns: Sequence[int]) -> int:
        return self.common_length({column: len(self.columns[column][0]) for column in columns})

    def read(self, column: int, rows: slice) -> pa.Array:
        array, part = self.columns[column]
        if part is None:
            return as_column(array[rows])
        if isinstance(part, str) and isinstance(array, np.ndarray):
            return as_column(array[part][rows])
        # Rows lie together on disk, so they are read once for all their columns.
        if self.block is None or self.block[0] is not array or self.block[1] != rows:
            self.block = (array, rows, array[rows])
        return as_column(self.block[2][part] if isinstance(part, str) else self.block[2][:, part])

    def row_bytes(self, columns: Sequence[int]) -> float:
        arrays = {id(self.columns[column][0]): self.columns[column][0] for column in columns}
        stored = sum(array.dtype.itemsize * array.size / len(array) for array in arrays.values())
        return max(stored, super().row_bytes(columns))


class Npy(ArrayTable):
    def open(self, source: Path, stack: ExitStack) -> None:
        self.use_array(np.atleast_1d(np.load(source, mmap_mode="r", allow_pickle=False)))


class Npz(ArrayTable):
    """The members are unpacked to disk, as NumPy would load each whole."""

    def open(self, source: Path, stack: ExitStack) -> None:
        folder = self.options.temporary_folder(stack)
        arrays = {}
        with zipfile.ZipFile(source) as archive:
            members = [name for name in archive.namelist() if name.endswith(".npy")]
            if not members:
                raise InputError(
                    f"{self.path} is a workbook or a zip archive, not a table: save the sheet as "
                    "CSV, or unpack the archive."
                )
            for number, member in enumerate(members):
                try:
                    array = np.load(archive.extract(member, folder / str(number)), mmap_mode="r")
                except ValueError:  # pickled objects are no columns
                    continue
                if array.ndim:
                    arrays[member.removesuffix(".npy")] = array
        plain: dict[str, ArrayColumn] = {
            name: (array, None) for name, array in arrays.items() if not array.dtype.names
        }
        self.use_one_of(arrays, {"/": plain} if plain else {})
