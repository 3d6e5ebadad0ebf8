"""A column of any library as an Arrow array of plain numbers, text or lists of them."""

import math
from typing import Any

import numpy as np
import pyarrow as pa


def as_column(values: Any) -> pa.Array:
    """Masked cells become null, and cells of several axes are flattened."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _plain(values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values)
    if isinstance(values, list):  # whose cells may be anything
        return _from_objects(values)
    mask = np.asarray(values.mask) if np.any(getattr(values, "mask", False)) else None
    # A copy, as Windows can't delete a file while a view of it is alive.
    values = np.array(values, order="C")
    if values.ndim > 1:
        flat = np.ma.masked_array(values, False if mask is None else mask).reshape(-1)
        return pa.FixedSizeListArray.from_arrays(as_column(flat), math.prod(values.shape[1:]))
    if values.dtype == object:
        return _from_objects(values if mask is None else np.where(mask, None, values))
    if values.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8")
    if values.dtype.kind == "f":
        values = values.astype(np.float64, copy=False)
    return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False), mask=mask)


def _from_objects(cells: Any) -> pa.Array:
    arrays = {at: np.ma.ravel(cell) for at, cell in enumerate(cells) if np.ndim(cell)}
    if arrays:
        offsets = np.cumsum([0, *(len(arrays.get(at, ())) for at in range(len(cells)))])
        joined = as_column(np.ma.concatenate(list(arrays.values())))
        return pa.LargeListArray.from_arrays(offsets, joined)
    try:
        return _plain(pa.array(cells, from_pandas=True))
    except (pa.ArrowException, OverflowError):  # numbers among words
        return pa.array([None if cell is None else str(cell) for cell in cells])


def _plain(column: pa.Array) -> pa.Array:
    kind = column.type
    if isinstance(kind, pa.FixedShapeTensorType) and kind.permutation and not column.null_count:
        return as_column(column.to_numpy_ndarray())
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.uuid":
            return pa.array([cell and str(cell) for cell in column.to_pylist()], pa.string())
        return _plain(column.storage)
    if pa.types.is_dictionary(kind):
        return _plain(column.dictionary).take(column.indices)
    if kind in (pa.string_view(), pa.binary_view()):  # few of pyarrow's functions take these
        return pa.array(column.to_pylist(), pa.large_string())
    return column.cast(pa.large_string()) if kind in (pa.binary(), pa.large_binary()) else column
