"""Tables kept as arrays: NumPy's files and HDF5."""

import zipfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.tables.base import SlicedTable, numbered
from lf2i_lightning.data.tables.cells import as_arrow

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
        lengths = {len(self.columns[column][0]): self.names[column] for column in columns}
        if len(lengths) > 1:
            found = ", ".join(f"{name!r} has {length:,}" for length, name in lengths.items())
            raise InputError(
                f"The columns of {self.path} differ in their number of rows ({found}): choose "
                "arrays that have one row for each object."
            )
        return next(iter(lengths), 0)

    def read(self, column: int, rows: slice) -> pa.Array:
        array, part = self.columns[column]
        if part is None:
            return as_arrow(array[rows])
        if isinstance(part, str) and isinstance(array, np.ndarray):
            return as_arrow(array[part][rows])
        # Rows lie together on disk, so they are read once for all their columns.
        if self.block is None or self.block[0] is not array or self.block[1] != rows:
            self.block = (array, rows, array[rows])
        return as_arrow(self.block[2][part] if isinstance(part, str) else self.block[2][:, part])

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


class Hdf5(ArrayTable):
    """A compound dataset, a group with a dataset for each column, or a frame saved by pandas."""

    def open(self, source: Path, stack: ExitStack) -> None:
        h5py = self.library("h5py", "hdf5")
        file = stack.enter_context(h5py.File(source, "r"))
        arrays: dict[str, Any] = {}
        groups: dict[str, dict[str, ArrayColumn]] = {}

        def visit(name: str, item: Any) -> None:
            if not isinstance(item, h5py.Dataset) or not item.shape or name.endswith("_meta__"):
                return
            arrays[name] = item
            parent, _, leaf = name.rpartition("/")
            kind = item.parent.attrs.get("pandas_type")
            if kind == b"frame_table":
                raise InputError(
                    f"{self.path} is in pandas' table format, which keeps its column names in a "
                    "pickle: save the frame with to_parquet, or with to_hdf(format='fixed')."
                )
            if kind is None and not item.dtype.names:
                groups.setdefault(parent or "/", {})[leaf] = (item, None)
            elif kind == b"frame" and leaf.endswith("_values") and item.ndim == 2:
                names = item.parent[leaf.removesuffix("values") + "items"][:].astype(str)
                columns = {str(column): (item, at) for at, column in enumerate(names)}
                groups.setdefault(parent or "/", {}).update(columns)

        file.visititems(visit)
        self.use_one_of(arrays, groups)
