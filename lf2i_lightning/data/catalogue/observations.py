"""A table's rows as the observations that a saved procedure expects."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import Datasets, Observations, take
from lf2i_lightning.core.space import Space
from lf2i_lightning.data.catalogue.features import Features
from lf2i_lightning.data.catalogue.labels import Labels
from lf2i_lightning.data.tables.base import CHUNK_BYTES, CHUNK_ROWS
from lf2i_lightning.data.tables.files import Files
from lf2i_lightning.data.tables.names import listing
from lf2i_lightning.data.tables.options import FileOptions
from lf2i_lightning.data.tables.spill import Spill
from lf2i_lightning.data.tables.terms import (
    Filter,
    Term,
    columns_of,
    find_terms,
    mentioned,
    with_widths,
)

_USUAL_IDS = ("dataset", "dataset_id", "id")


@dataclass(frozen=True)
class Expectation:
    """What a procedure was calibrated on. `reading` is its source's `reading()`."""

    space: Space
    columns: Sequence[str] | None
    shapes: Sequence[tuple[int, ...]]
    reading: Mapping[str, Any]


@dataclass(frozen=True)
class Batch:
    #: Each observation's number in the whole input.
    rows: np.ndarray
    x: Observations
    ids: pa.Array | None


class ObservationTable:
    """Open files, with their columns matched to the procedure's.

    If the procedure was calibrated on datasets, rows that share a value of `id` are one dataset,
    wherever in the files they are.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        expected: Expectation,
        options: FileOptions | None = None,
        features: Any = None,
        id: str | None = None,
        filter: Any = None,
    ) -> None:
        self.expected, self.filter, reading = expected, Filter(filter), expected.reading
        options = options or FileOptions()
        if not options.null_values:
            options = replace(options, null_values=reading.get("null_values"))
        space = expected.space
        saved = Features.from_json(reading["features"]) if "features" in reading else None
        terms = reading.get("labels") or [{"name": name} for name in space.names]
        self.labels = Labels.from_json(terms, space.categories)
        names = reading.get("names", [])
        unlabelled = [name for name in names if name not in self.labels.columns]
        wanted = saved.columns if saved else list(expected.columns or ())
        wanted = [*wanted, *self.labels.columns, *mentioned(features, id)]
        # Columns that had no names in training need none here.
        numbered = [f"x{at}" for at, _ in enumerate(expected.columns or ())]
        plain = numbered if numbered == list(expected.columns or ()) and not features else []
        self.files = Files(paths, options, wanted, [names, unlabelled, plain])
        try:
            self.id = id if id is not None else self._present([reading.get("id")])
            self.features = saved if saved and features is None else self._features(features)
            self.width = len(self.features.names)
            self.sizes = self._dataset_shapes()
            if self.sizes and self.id is None:
                self.id = self._present(_USUAL_IDS)
            self.files.require([*self.features.columns, *self._id_columns(), *self.filter.columns])
            self.grouped = bool(self.sizes) and self.id is not None
            self.shape = self._row_shape()
        except BaseException:
            self.__exit__()
            raise
        # With nothing but features in the file, empty cells may be an observation that is all NaN.
        self.files.keep_empty = len(self.files.names) == len(self.features.columns)

    def __enter__(self) -> "ObservationTable":
        return self

    def __exit__(self, *_: object) -> None:
        self.files.__exit__()

    @property
    def lacking_labels(self) -> list[str]:
        return [column for column in self.labels.columns if self.files.find(column) is None]

    def batches(self, shard: int = 0, shards: int = 1) -> Iterator[Batch]:
        """The observations, in order; of those, the `shard`th of `shards` consecutive parts."""
        if self.grouped:
            yield from self._datasets(shard, shards)
            return
        start, stop, done = 0, math.inf, 0
        if shards > 1:
            start, stop = _part(self.files.count(self.features.columns), shard, shards)
        for chunk in self.files.chunks(self._columns()):
            rows = np.arange(done, done := done + len(chunk))
            own = np.flatnonzero((start <= rows) & (rows < stop))
            chunk = chunk.take(own) if len(own) < len(rows) else chunk
            if len(chunk) and len(kept := np.flatnonzero(self.filter.holds(chunk))):
                chunk = chunk.take(kept) if len(kept) < len(chunk) else chunk
                x = self.features.read(chunk).reshape(len(chunk), *self.shape)
                yield Batch(rows[own[kept]], x, chunk.texts(self.id) if self.id else None)
            if done >= stop:
                break

    def as_observations(self, x: Any, objects: np.ndarray) -> tuple[Observations, np.ndarray]:
        """Rows of features as observations, and each row's observation, in order of appearance."""
        if not self.grouped:
            return x.reshape(len(x), *self.shape), np.arange(len(x))
        _, first, inverse = np.unique(objects, return_index=True, return_inverse=True)
        numbers = np.argsort(np.argsort(first))[inverse]
        sizes = np.bincount(numbers)
        if len(wrong := np.flatnonzero(~np.isin(sizes, list(self.sizes)))):
            raise InputError(
                f"{len(wrong):,} of the {len(sizes):,} datasets in {self.files.paths[0]} have a "
                f"size that was not calibrated, the first (number {wrong[0]} by {self.id}) "
                f"n = {sizes[wrong[0]]}: the run knows n = {sorted(self.sizes)}, so train with "
                "data.n listing every size."
            )
        order = np.argsort(numbers, kind="stable")
        ordered = Spill(self.width, self.files.options)
        for rows in chunks(len(order), CHUNK_BYTES // (8 * self.width)):
            ordered.add(x[order[rows]])
        return Datasets(ordered.array().reshape(len(x), *self.shape), sizes), numbers

    def _datasets(self, shard: int, shards: int) -> Iterator[Batch]:
        assert self.id is not None
        spill, parts = Spill(self.width, self.files.options), []
        for chunk, _ in self.filter.chunks(self.files, self._columns()):
            parts.append(ids := chunk.texts(self.id))
            if ids.null_count:
                row = np.flatnonzero(np.asarray(ids.is_null()))[0]
                chunk.refuse(row, self.id, "the cell is empty: give every row its dataset's id")
            spill.add(self.features.read(chunk))
        if not spill.rows:
            return
        encoded = pa.concat_arrays(parts).dictionary_encode()  # numbered in order of appearance
        datasets, _ = self.as_observations(spill.array(), encoded.indices.to_numpy())
        start, stop = _part(len(datasets), shard, shards)
        step = int(np.clip(CHUNK_BYTES // (8 * self.width * max(self.sizes)), 1, CHUNK_ROWS))
        for first in range(start, stop, step):
            rows = np.arange(first, min(first + step, stop))
            yield Batch(rows, take(datasets, rows), encoded.dictionary.take(rows))

    def _id_columns(self) -> list[str]:
        return [] if self.id is None else [self.id]

    def _columns(self) -> dict[str, None]:
        return dict.fromkeys([*self.features.columns, *self._id_columns(), *self.filter.columns])

    def _present(self, names: Sequence[str | None]) -> str | None:
        return next((name for name in names if name and self.files.find(name)), None)

    def _features(self, asked: Any) -> Features:
        names = self.expected.columns
        if asked is None and names is not None:
            if not all(name.endswith("]") for name in names):
                self.files.require(names)
                return Features([Term(name) for name in names])
            return Features(find_terms(names, self.files))  # columns, or elements of an array
        keys = [*self.labels.columns, *(self._id_columns() or _USUAL_IDS)]
        terms = find_terms(asked or "*", self.files, {self.files.find(key) or key for key in keys})
        return Features(with_widths(terms, self.files.chunks(columns_of(terms))))

    def _dataset_shapes(self) -> dict[int, tuple[int, ...]]:
        """The shape of a dataset's row, for each calibrated n; empty for single observations."""
        shapes = self.expected.shapes
        per_row = len(self.expected.columns) if self.expected.columns else self.width
        if all(math.prod(shape) == per_row for shape in shapes) or per_row != self.width:
            return {}
        return {
            shape[0]: shape[1:] for shape in shapes if math.prod(shape[1:]) == per_row and shape
        }

    def _row_shape(self) -> tuple[int, ...]:
        if self.grouped:
            return next(iter(self.sizes.values()))
        if fitting := [shape for shape in self.expected.shapes if math.prod(shape) == self.width]:
            return fitting[0]
        if self.sizes:
            raise InputError(
                f"This run takes datasets of n = {sorted(self.sizes)} rows: name the column that "
                f"tells them apart, as in id=dataset. The file has {listing(self.files.names)}."
            )
        raise InputError(
            f"This run takes observations of shape {self.expected.shapes[0]}, and "
            f"{listing(self.features.columns)} give {self.width} numbers a row: choose the "
            "columns, in order, with features=[a,b,...]."
        )


def _part(count: int, shard: int, shards: int) -> tuple[int, int]:
    return count * shard // shards, count * (shard + 1) // shards
