"""Observations and labelled pairs, in memory or on disk."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.limits import MAX_ROW_WIDTH, refuse_above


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
        self.starts = np.cumsum(sizes) - sizes if starts is None else starts

    def __len__(self) -> int:
        return len(self.sizes)

    def dense(self, rows: np.ndarray) -> np.ndarray:
        """Datasets `rows`, which share a size n, as `(len(rows), n, ...)`."""
        return self.values[self.starts[rows, None] + np.arange(self.sizes[rows[0]])]


Observations = Rows | Datasets


def as_array(values: Any, what: str) -> np.ndarray:
    """An array, tensor, data frame or list of any numeric type, as float64."""
    if isinstance(values, torch.Tensor):
        return values.detach().cpu().double().numpy()
    if isinstance(values, list | tuple) and values and isinstance(values[0], torch.Tensor):
        values = [as_array(value, what) for value in values]
    try:
        if hasattr(values, "to_numpy") and hasattr(values, "isna"):
            values = values.to_numpy(dtype=np.float64, na_value=np.nan)
        if np.iscomplexobj(values):
            raise TypeError("complex numbers must be split into two columns")
        return np.require(values, np.float64, ["C", "W", "E"])
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be a regular array of numbers: {error}.") from None


def named_columns(frame: Any, names: Sequence[str], what: str) -> list[Any]:
    """The columns `names` of a data frame or a mapping."""
    present = {str(name): name for name in frame}
    if missing := [name for name in names if name not in present]:
        raise InputError(f"{what} lacks the columns {missing}; it has {list(present)}.")
    return [frame[present[name]] for name in names]


def has_names(values: Any) -> bool:
    return isinstance(values, Mapping) or hasattr(values, "columns")


def as_observations(x: Any, columns: Sequence[str] | None = None) -> Observations:
    """The user's `x`, normalised once. A frame's columns are matched by name, if we know any."""
    if isinstance(x, Datasets | StoredRows):
        return x
    if isinstance(x, np.memmap):
        return StoredRows(x, np.arange(len(x)))
    if has_names(x):
        names = [str(name) for name in x] if columns is None else columns
        x = np.column_stack([as_array(column, "x") for column in named_columns(x, names, "x")])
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
        return Datasets(x.values, x.sizes[rows], x.starts[rows])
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
