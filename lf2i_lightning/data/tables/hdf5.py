"""HDF5: a compound dataset, a group with a dataset for each column, netCDF-4, or a pandas frame."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.tables.arrays import ArrayColumn, ArrayTable

# What netCDF leaves in cells that were never written, if the variable names no value for that.
_NETCDF_FILLS = {
    "i2": -(2**15) + 1,
    "i4": -(2**31) + 1,
    "i8": -(2**63) + 2,
    "u2": 2**16 - 1,
    "u4": 2**32 - 1,
    "u8": 2**64 - 2,
    "f4": 15 * 2.0**119,
    "f8": 15 * 2.0**119,
}


class Hdf5(ArrayTable):
    def open(self, source: Path, stack: ExitStack) -> None:
        self.h5py = h5py = self.library("h5py", "hdf5")
        file = stack.enter_context(h5py.File(source, "r"))
        arrays: dict[str, Any] = {}
        groups: dict[str, dict[str, ArrayColumn]] = {}

        def visit(name: str, item: Any) -> None:
            if not isinstance(item, h5py.Dataset) or not item.shape or name.endswith("_meta__"):
                return
            if _text(item.attrs.get("NAME", "")).startswith("This is a netCDF dimension but not"):
                return
            arrays[name] = decoded = _Decoded(item, h5py)
            parent, _, leaf = name.rpartition("/")
            kind = _text(item.parent.attrs.get("pandas_type", ""))
            if kind == "frame_table":
                raise InputError(
                    f"{self.path} is in pandas' table format, which keeps its column names in a "
                    "pickle: save the frame with to_parquet, or with to_hdf(format='fixed')."
                )
            if kind == "frame":
                groups.setdefault(parent or "/", {}).update(_frame_columns(decoded, leaf))
            elif not kind and not item.dtype.names:
                groups.setdefault(parent or "/", {})[leaf] = (decoded, None)

        file.visititems(visit)
        self.use_one_of(arrays, groups)

    def count(self, columns: Sequence[int]) -> int:
        for column in columns:
            if "PSEUDOATOM" in self.columns[column][0].item.attrs:
                raise InputError(
                    f"{self.path} keeps the column {self.names[column]!r} in a pickle, as pandas "
                    "does with text: leave it out, or save the frame with to_parquet."
                )
        return super().count(columns)

    def read(self, column: int, rows: slice) -> pa.Array:
        stored = self.columns[column][0].item.id.get_create_plist()
        filters = (stored.get_filter(number)[0] for number in range(stored.get_nfilters()))
        if not all(map(self.h5py.h5z.filter_avail, filters)):
            self.library("hdf5plugin", "hdf5")  # which registers blosc, zstd, lz4 and others
        return super().read(column, rows)


class _Decoded:
    """A dataset's values as netCDF's conventions, or pandas, mean them."""

    def __init__(self, item: Any, h5py: Any) -> None:
        self.item, self.h5py = item, h5py
        self.shape, self.ndim, self.size, self.dtype = item.shape, item.ndim, item.size, item.dtype

    def __len__(self) -> int:
        return len(self.item)

    def __getitem__(self, rows: slice) -> np.ndarray:
        attributes, stored = self.item.attrs, self.item.id.get_type()
        if stored.get_class() == self.h5py.h5t.BITFIELD and self.dtype.itemsize == 1:
            # PyTables' truth values, for which HDF5 has no conversion.
            space, (start, stop, _) = self.item.id.get_space(), rows.indices(len(self))
            values = np.empty((stop - start, *self.shape[1:]), np.uint8)
            space.select_hyperslab((start, *[0] * (self.ndim - 1)), values.shape)
            self.item.id.read(self.h5py.h5s.create_simple(values.shape), space, values, stored)
            return values
        values = self.item[rows]
        if time := re.match(
            r"(\w+time|timedelta)64(?:\[(\w+))?", _text(attributes.get("value_type"))
        ):
            return values.view(f"{time[1]}64[{time[2] or 'ns'}]")
        return self._unpacked(values) if values.dtype.kind in "iuf" else values

    def _unpacked(self, values: np.ndarray) -> np.ndarray:
        attributes, stored = self.item.attrs, values.dtype
        if _text(attributes.get("_Unsigned", "")).lower() == "true":
            values = values.view(stored.str.replace("i", "u"))

        def numbers(name: str, *default: Any) -> np.ndarray:
            given = np.ravel(attributes.get(name, default))
            return (
                given.astype(stored).view(values.dtype) if given.dtype.kind in "iuf" else given[:0]
            )

        unwritten = _NETCDF_FILLS.get(stored.str[1:])
        fills = [unwritten] if unwritten is not None and self.item.fillvalue == unwritten else []
        missing = np.isin(values, [*numbers("_FillValue", *fills), *numbers("missing_value")])
        for lowest in (*numbers("valid_range")[:1], *numbers("valid_min")):
            missing |= values < lowest
        for highest in (*numbers("valid_range")[1:], *numbers("valid_max")):
            missing |= values > highest
        if "scale_factor" in attributes or "add_offset" in attributes:
            scale, offset = attributes.get("scale_factor", 1), attributes.get("add_offset", 0)
            values = values * np.float64(np.ravel(scale)[0]) + np.ravel(offset)[0]
        return np.ma.masked_array(values, missing)


def _frame_columns(array: _Decoded, leaf: str) -> dict[str, ArrayColumn]:
    """The columns in one dataset of pandas' fixed format: a block of one type, or the index."""
    group = array.item.parent
    if leaf == "axis1":
        name = _text(array.item.attrs.get("name", "N."))
        return {} if name == "N." else {name: (array, None)}  # None, pickled
    if (
        not leaf.endswith("_values")
        or (items := leaf.removesuffix("values") + "items") not in group
    ):
        return {}
    encoding = _text(group.attrs.get("encoding", "utf-8"))
    names = [_text(name, encoding) for name in group[items][:]]
    return {name: (array, at if array.ndim == 2 else None) for at, name in enumerate(names)}


def _text(value: Any, encoding: str = "utf-8") -> str:
    return value.decode(encoding, "replace") if isinstance(value, bytes) else str(value)
