"""Observations and labelled pairs, in memory or on disk."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.limits import MAX_ROW_WIDTH, refuse_above

# Datasets of more values than this are quicker to read one by one.
_LONG = 256


@runtime_checkable
class Rows(Protocol):
    """Observations of one shape: an array, or a store that reads the rows it is asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


class StoredRows:
    """Some rows of a store, read only when indexed. Subclass it for a new kind of store."""

    def __init__(self, store: Rows, rows: np.ndarray) -> None:
        self.store, self.rows = store, rows

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.store.shape[1:])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        return np.asarray(self.store[self.rows[rows]])


class Datasets:
    """Datasets of unequal size: dataset i is `values[starts[i] : starts[i] + sizes[i]]`."""

    def __init__(
        self, values: np.ndarray, sizes: np.ndarray, starts: np.ndarray | None = None
    ) -> None:
        self.values, self.sizes = values, np.asarray(sizes)
        self.starts = np.cumsum(self.sizes) - self.sizes if starts is None else starts

    def __len__(self) -> int:
        return len(self.sizes)

    def flat(self) -> np.ndarray:
        """The values of every dataset in turn."""
        shifts, total = self.starts - (np.cumsum(self.sizes) - self.sizes), self.sizes.sum()
        if len(shifts) and not np.ptp(shifts):  # a view
            return self.values[shifts[0] : shifts[0] + total]
        if total > _LONG * len(shifts):
            ends = zip(self.starts, self.starts + self.sizes, strict=True)
            return np.concatenate([self.values[start:stop] for start, stop in ends])
        return self.values[np.repeat(shifts, self.sizes) + np.arange(total)]

    def dense(self, rows: np.ndarray) -> np.ndarray:
        """Datasets `rows`, which share a size n, as `(len(rows), n, ...)`."""
        flat = Datasets(self.values, self.sizes[rows], self.starts[rows]).flat()
        return np.array(flat).reshape(len(rows), self.sizes[rows[0]], *flat.shape[1:])


Observations = Rows | Datasets


@dataclass(frozen=True)
class Selected:
    """Observations that a run's rules have been applied to."""

    x: Observations
    #: The rows that fail the run's filter, which are invalid in `x`.
    filtered_out: np.ndarray | None = None


def as_array(values: Any, what: str) -> np.ndarray:
    """An array, tensor, data frame or list of any numeric type, as float64."""
    if isinstance(values, torch.Tensor):
        return values.detach().cpu().double().numpy()
    if isinstance(values, list | tuple) and values and isinstance(values[0], torch.Tensor):
        values = [as_array(value, what) for value in values]
    try:
        if isinstance(values, list | tuple) and any(map(_is_masked, values)):
            values = [as_array(value, what) for value in values]
        if _is_masked(values):
            return np.where(values.mask, np.nan, as_array(np.asarray(values), what))
        if hasattr(values, "to_numpy") and hasattr(values, "isna"):
            values = values.to_numpy(dtype=np.float64, na_value=np.nan)
        if np.iscomplexobj(values):
            raise TypeError("complex numbers must be split into two columns")
        return np.require(values, np.float64, ["C", "W", "E"])
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be a regular array of numbers: {error}.") from None


def _is_masked(values: Any) -> bool:
    return hasattr(values, "filled") and hasattr(values, "mask")  # NumPy's, or astropy's


def by_name(values: Any, known: Sequence[str] = ()) -> dict[str, Any] | None:
    """The columns of a frame, a mapping, a record array or a list of records; None for others.

    A Series is a record if its index holds `known` names, and otherwise a column.
    """
    if _is_series(values):
        matches = {str(label).casefold() for label in values.index[: len(known) + 1000]}
        matches &= {name.casefold() for name in known}
        if not matches or not (len(known) > 1 or _is_worded(values)):
            return None
        return _unique([(name, [cell]) for name, cell in values.items()], known)
    if isinstance(values, list | tuple) and values:
        first = by_name(values[0], known) if not hasattr(values[0], "columns") else None
        if first is None or any(np.ndim(cell) > _is_series(values[0]) for cell in first.values()):
            return None
        records = [by_name(record, known) or {} for record in values]
        return {
            name: [np.squeeze(each.get(name, np.nan))[()] for each in records] for name in first
        }
    if hasattr(values, "items") and (isinstance(values, Mapping) or hasattr(values, "iloc")):
        return _unique(values.items(), known)
    names = getattr(getattr(values, "dtype", None), "names", None)
    names = names or getattr(values, "column_names", None) or getattr(values, "columns", None)
    return None if names is None else {str(name): values[name] for name in names}


def column_names(values: Any) -> list[str] | None:
    if (columns := by_name(values)) is None:
        return None
    widths = {name: math.prod(np.shape(column)[1:]) for name, column in columns.items()}
    return [each for name, width in widths.items() for each in element_names(name, width)]


def element_names(name: str, width: int) -> list[str]:
    """The columns of x that an entry of `width` numbers becomes."""
    return [name] if width == 1 else [f"{name}[{at}]" for at in range(width)]


def _as_columns(named: Mapping[str, Any], names: Sequence[str]) -> np.ndarray:
    """`(N, names)`. An entry may hold several of them, as `flux` does `flux[0]` and `flux[1]`."""
    entries = [name if name in named else name.partition("[")[0] for name in names]
    widths, found = Counter(entries), {}
    for entry, values in zip(widths, named_columns(named, list(widths), "x"), strict=True):
        array = np.atleast_1d(as_array(values, "x"))
        if entry in names or widths[entry] == 1:
            found[entry] = array.reshape(len(array), math.prod(array.shape[1:]))
        elif widths[entry] in (array.size, math.prod(array.shape[1:])):
            found[entry] = array.reshape(-1, widths[entry])
        else:
            raise InputError(
                f"x's {entry} must hold {widths[entry]} numbers for each observation; got shape "
                f"{array.shape}."
            )
    if len({len(array) for array in found.values()}) > 1:
        lengths = {entry: len(array) for entry, array in found.items()}
        raise InputError(f"x's columns must have a row for each observation; they have {lengths}.")
    x = np.hstack(list(found.values()))
    # Elements are in their own order, but other columns may lie between them.
    places = {entry: at for at, entry in enumerate(widths)}
    order = np.argsort([places[entry] for entry in entries], kind="stable").argsort()
    return x if (np.diff(order) > 0).all() else x[:, order]


def _is_series(values: Any) -> bool:
    return hasattr(values, "iloc") and not hasattr(values, "columns")


def _is_worded(series: Any) -> bool:
    return series.index.inferred_type == "string"


def _unique(columns: Iterable[tuple[Any, Any]], known: Sequence[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, column in columns:
        if str(name) in found and (str(name) in known or not known):
            raise InputError(f"Two columns are called {name!r}: rename one.")
        found[str(name)] = column
    return found


def named_columns(columns: Mapping[str, Any], names: Sequence[str], what: str) -> list[Any]:
    if missing := [name for name in names if name not in columns]:
        raise InputError(f"{what} lacks the columns {missing}; it has {list(columns)}.")
    return [columns[name] for name in names]


def as_observations(x: Any, columns: Sequence[str] | None = None) -> Observations:
    """The user's `x`, normalised once. Named columns are matched by name, if we know any."""
    if isinstance(x, Datasets | StoredRows):
        return x
    if (named := by_name(x, columns or ())) is not None:
        x = _as_columns(named, list(named) if columns is None else columns)
    elif _is_series(x) and _is_worded(x) and len(columns or ()) > 1:
        raise InputError(f"x lacks the columns {columns}; it has {list(x.index[:30])}.")
    elif isinstance(x, np.memmap):
        return StoredRows(x, np.arange(len(x)))
    elif isinstance(x, list | tuple) and x and (first := by_name(x[0])):
        return as_observations([as_observations(each, columns or list(first)) for each in x])
    elif isinstance(x, list | tuple) and x and hasattr(x[0], "__len__") and np.ndim(x[0]):
        sizes = np.array([len(dataset) for dataset in x])
        if (sizes != sizes[0]).any():
            parts = [as_array(dataset, "x") for dataset in x]
            if len({part.shape[1:] for part in parts}) > 1:
                raise InputError("The datasets in x may differ in size, but not in their columns.")
            return Datasets(np.concatenate(parts), sizes)
    array = np.atleast_1d(as_array(x, "x"))
    refuse_above(MAX_ROW_WIDTH, math.prod(array.shape[1:]), "values in a row", "summarise x first")
    return array


def take(x: Observations, rows: np.ndarray) -> Observations:
    """Rows of `x`, given by number. What is on disk stays there."""
    if isinstance(x, Datasets):
        return type(x)(x.values, x.sizes[rows], x.starts[rows])
    if isinstance(x, np.ndarray) and not isinstance(x, np.memmap):
        return x[rows]
    return StoredRows(x, rows)


def by_size(x: Observations) -> Iterator[tuple[np.ndarray, Rows]]:
    """Row numbers and their observations, once for each dataset size in `x`."""
    if not isinstance(x, Datasets):
        yield np.arange(len(x)), x
        return
    for size in np.unique(x.sizes):
        rows = np.flatnonzero(x.sizes == size)
        yield rows, x.dense(rows)


@dataclass(frozen=True)
class Pairs:
    """Observations with their true parameters.

    `theta` is `(N, all parameters)` in the space's order and physical units; a category is its
    index. `groups` holds named row masks, whose coverage is reported separately.
    """

    theta: np.ndarray
    x: Observations
    groups: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.theta) != len(self.x):
            raise InputError(
                f"theta has {len(self.theta):,} rows and x has {len(self.x):,}: "
                "give one row of each for every pair."
            )

    def __len__(self) -> int:
        return len(self.theta)

    def take(self, rows: np.ndarray) -> "Pairs":
        groups = {name: mask[rows] for name, mask in self.groups.items()}
        return Pairs(self.theta[rows], take(self.x, rows), groups)
