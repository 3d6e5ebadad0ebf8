"""Unordered datasets whose size is part of the data, as in an extended likelihood."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import (
    Datasets,
    StoredRows,
    as_array,
    by_name,
    element_names,
    named_columns,
    take,
)
from lf2i_lightning.core.saveable import Saveable

#: In a shape, the axis whose length varies.
VARIES = -1
_VALUES_PER_BLOCK, _ROWS_PER_BLOCK = 2**22, 2**15
_DESCRIBED_COLUMNS = 32


class Events(Datasets, Saveable):
    """One dataset for each row: all their events in turn, `values`, and their `sizes`.

    It is indexed like an array, and a whole dataset is one observation.

    >>> x = Events(np.arange(3.0), [2, 0, 1])
    >>> x.shape, x[0], x[1:].sizes
    ((3, -1), array([0., 1.]), array([0, 1]))
    """

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), VARIES, *self.values.shape[1:])

    @property
    def size(self) -> int:
        """The numbers that it takes to hold them."""
        return len(self) + int(self.sizes.sum()) * math.prod(self.shape[2:])

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, int | np.integer):
            return self.values[self.starts[rows] : self.starts[rows] + self.sizes[rows]]
        return take(self, rows)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"Events({len(self):,} datasets, {self.sizes.sum():,} events)"

    def with_values(self, values: np.ndarray) -> "Events":
        """These datasets, with `values` in the place of `flat()`."""
        return Events(values, self.sizes)

    def blocks(self) -> list[np.ndarray]:
        """Row numbers, in groups of like size that take bounded memory even if padded."""
        kinds = np.log2(self.sizes.clip(16)).astype(int)
        blocks: list[np.ndarray] = []
        for kind in np.unique(kinds):
            rows = np.flatnonzero(kinds == kind)
            rows = rows[self.sizes[rows].argsort(kind="stable")]
            fitting = _VALUES_PER_BLOCK // (2 ** (kind + 1) * math.prod(self.shape[2:]))
            step = int(np.clip(fitting, 1, _ROWS_PER_BLOCK))
            blocks += map(np.sort, np.split(rows, range(step, len(rows), step)))
        return blocks

    def reduce(self, how: np.ufunc, values: np.ndarray, empty: Any = 0) -> np.ndarray:
        """`how`, such as `np.add`, over each dataset, of `values` in the order of `flat()`."""
        result = np.full((len(self), *values.shape[1:]), empty, values.dtype)
        if (filled := self.sizes > 0).any():
            starts = (np.cumsum(self.sizes) - self.sizes)[filled]
            result[filled] = how.reduceat(np.ascontiguousarray(values.T), starts, -1).T  # quicker
        return result

    def description(self) -> np.ndarray:
        """`(N, k)`: the size, and each column's mean, sd, least and greatest value, or NaN."""
        width = math.prod(self.shape[2:])
        step = math.ceil(width / _DESCRIBED_COLUMNS)
        result = np.empty((len(self), 1 + 4 * math.ceil(width / step)))
        for rows in self.blocks():
            part = self[rows]
            values, n = part.flat().reshape(-1, width)[:, ::step], part.sizes[:, None]
            with np.errstate(all="ignore"):
                mean = part.reduce(np.add, values) / n
                squares = part.reduce(np.add, np.square(values - mean.repeat(part.sizes, 0))) / n
            ends = (part.reduce(how, values, np.nan) for how in (np.fmin, np.fmax))
            result[rows] = np.hstack([n, mean, np.sqrt(squares), *ends])
        return result


def varies(shape: Sequence[int]) -> bool:
    """Whether an observation of this shape is a dataset of any size."""
    return tuple(shape[:1]) == (VARIES,)


def join(parts: Sequence[Any]) -> Any:
    """Arrays, or `Events`, one after the other."""
    if not isinstance(parts[0], Events):
        return np.concatenate(parts)
    values = [part.flat() for part in parts if part.sizes.any()] or [parts[0].flat()]
    return Events(np.concatenate(values), np.concatenate([part.sizes for part in parts]))


def is_listed(x: Any) -> bool:
    """Whether `x` is a list of arrays, rather than an array or a list of numbers."""
    boxed = getattr(x, "dtype", None) == np.dtype(object) and np.ndim(x) == 1
    return isinstance(x, Events) or (
        (boxed or isinstance(x, list | tuple)) and any(map(_is_array, x))
    )


def from_list(datasets: Any, what: str) -> Events:
    """A list of `(nᵢ, ...)` arrays. None or NaN in the place of one is a single NaN event."""
    if isinstance(datasets, Events):
        return datasets
    parts = [each if type(each) is np.ndarray else _converted(each, what) for each in datasets]
    filled = [part for part in parts if part.ndim and len(part)]
    shapes = {part.shape[1:] for part in filled or [max(parts, key=np.ndim)]}
    if len(shapes) > 1:
        raise InputError(
            f"The datasets in {what} may differ in size, but not in their columns: "
            f"their events have the shapes {sorted(shapes)}."
        )
    failed = np.full((1, *shapes.pop()), np.nan)
    if any(not part.ndim and not np.isnan(part) for part in parts):
        raise InputError(f"{what} mixes arrays with single numbers: give each dataset as an array.")
    parts = [part if part.ndim else failed for part in parts]
    values = np.concatenate([failed[:0], *filter(len, parts)])
    return Events(as_array(values, what), np.fromiter(map(len, parts), np.int64, len(parts)))


def side_by_side(parts: Mapping[str, Any], what: str) -> tuple[Any, list[str]]:
    """Named arrays or `Events`, each with a row for each observation, as x and its columns.

    Beside events, an array holds values of whole datasets, which each event repeats.
    """
    ragged = {name: part for name, part in parts.items() if isinstance(part, Events)}
    first = next(iter(ragged.values()), None)
    if len({len(part) for part in parts.values()}) > 1 or any(
        first is not None and (part.sizes != first.sizes).any() for part in ragged.values()
    ):
        raise InputError(
            f"The entries {list(ragged or parts)} of {what} differ in length. Each is a column of "
            "the same events: put events of several kinds in one array, with a column for the kind."
        )
    columns, names = [], []
    for name, part in parts.items():
        if name in ragged:
            part = part.flat()
        elif first is not None:
            part = part.repeat(first.sizes, 0)
        columns.append(part.reshape(len(part), math.prod(part.shape[1:])))
        names += element_names(name, columns[-1].shape[1])
    values = np.hstack(columns)
    return values if first is None else first.with_values(values), names


def as_events(
    x: Any, shape: Sequence[int] | None = None, columns: Sequence[str] | None = None
) -> Events:
    """The user's datasets. Given the `shape` of an event, an array of them is one dataset."""
    return read_events(x, shape, columns)[0]


def read_events(
    x: Any, shape: Sequence[int] | None = None, columns: Sequence[str] | None = None
) -> tuple[Events, Sequence[str] | None]:
    """`as_events`, and the names of its columns."""
    if isinstance(x, Datasets):
        found = Events(x.values, x.sizes, x.starts)
    elif (named := by_name(x, columns or ())) is not None:
        found, columns = _from_columns(named, columns)
    elif isinstance(x, list | tuple) and not x:
        found = Events(np.zeros(0), np.zeros(0, np.int64))
    elif isinstance(x, list | tuple) and by_name(x[0], columns or ()) is not None:
        columns = columns or read_events(max(x, key=len))[1]
        found = join([as_events(each, shape, columns) for each in x])
    elif is_listed(x):
        found = from_list(x, "x")
    else:
        array = as_array(x[np.arange(len(x))] if isinstance(x, StoredRows) else x, "x")
        alone = array.ndim < 2 or (shape is not None and array.shape[1:] == tuple(shape))
        found = from_dense(np.atleast_1d(array)[None] if alone else array)
    return found if shape is None else with_shape(found, tuple(shape)), columns


def one_dataset(x: Any, shape: Sequence[int], columns: Sequence[str] | None) -> Events:
    """A dataset with no batch axis, whose events have `shape`."""
    is_plain = not isinstance(x, Datasets) and by_name(x, columns or ()) is None
    found = as_events([np.atleast_1d(as_array(x, "x"))] if is_plain else x, shape, columns)
    if len(found) != 1:
        raise InputError(f"x must be one dataset; got {len(found):,}.")
    return found


def from_dense(x: np.ndarray) -> Events:
    """`(N, n, ...)`, whose datasets happen to share a size."""
    return Events(x.reshape(len(x) * x.shape[1], *x.shape[2:]), np.full(len(x), x.shape[1]))


def with_shape(x: Events, shape: tuple[int, ...]) -> Events:
    """`x` with events of `shape`. Axes of length 1 may be left out."""
    if not x.sizes.any():
        return x.with_values(np.zeros((0, *shape)))
    if [each for each in x.shape[2:] if each != 1] != [each for each in shape if each != 1]:
        raise InputError(
            f"x must be a list of datasets, each of shape ({', '.join(['n', *map(str, shape)])}), "
            f"but its events have shape {x.shape[2:]}: give the same columns, and a single "
            "dataset as [dataset]."
        )
    return Events(x.values.reshape(len(x.values), *shape), x.sizes, x.starts)


def _from_columns(
    named: Mapping[str, Any], columns: Sequence[str] | None
) -> tuple[Events, Sequence[str]]:
    """Lists with an array for each dataset, or else the columns of one dataset."""
    if columns is not None:
        keys = dict.fromkeys(c if c in named else c.partition("[")[0] for c in columns)
        named = dict(zip(keys, named_columns(named, list(keys), "x"), strict=True))
    parts: dict[str, Any]
    if any(map(is_listed, named.values())):
        parts = {
            name: from_list(each, "x") if is_listed(each) else np.atleast_1d(as_array(each, "x"))
            for name, each in named.items()
        }
    else:
        parts = {name: as_array(each, "x")[None] for name, each in named.items()}
        parts = {name: from_dense(each) if each.ndim > 1 else each for name, each in parts.items()}
    found, names = side_by_side(parts, "x")
    found = found if isinstance(found, Events) else from_dense(found[:, None])
    if columns is None or names == list(columns) or not found.sizes.any():
        return found, columns or names
    order = named_columns({name: at for at, name in enumerate(names)}, columns, "x")
    return found.with_values(found.flat()[:, order]), columns


def _is_array(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _converted(dataset: Any, what: str) -> np.ndarray:
    if isinstance(dataset, torch.Tensor) and dataset.dtype == torch.float64:
        return dataset.numpy(force=True)
    return as_array(np.nan if dataset is None else dataset, what)
