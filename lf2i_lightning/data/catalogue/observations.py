"""Tables, frames and arrays as the observations that a saved procedure expects."""

import logging
import math
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import Events, as_events, is_listed, varies, with_shape
from lf2i_lightning.core.expressions import Expression
from lf2i_lightning.core.pairs import (
    Datasets,
    Observations,
    Selected,
    as_array,
    as_observations,
    by_name,
    take,
)
from lf2i_lightning.core.shapes import Shape, by_shape
from lf2i_lightning.core.space import Space
from lf2i_lightning.data.catalogue.datasets import EventRows, ids_of, in_order
from lf2i_lightning.data.catalogue.features import Features, flags_of
from lf2i_lightning.data.catalogue.labels import Labels
from lf2i_lightning.data.catalogue.reading import FeatureReader, sources_of
from lf2i_lightning.data.tables.base import CHUNK_BYTES, CHUNK_ROWS
from lf2i_lightning.data.tables.files import Files
from lf2i_lightning.data.tables.names import canonical, listing
from lf2i_lightning.data.tables.options import FileOptions
from lf2i_lightning.data.tables.paths import find_paths
from lf2i_lightning.data.tables.spill import Spill
from lf2i_lightning.data.tables.terms import (
    Filter,
    Term,
    columns_of,
    find_terms,
    mentioned,
    with_widths,
)

log = logging.getLogger(__name__)

_USUAL_IDS = ("dataset", "dataset_id", "id")


@dataclass(frozen=True)
class RunInputs:
    """What a procedure was calibrated on. `reading` is its source's `reading()`."""

    space: Space
    columns: Sequence[str] | None
    shapes: Sequence[Shape]
    reading: Mapping[str, Any]

    @property
    def extended(self) -> bool:
        return varies(self.shapes[0])

    @property
    def features(self) -> Features | None:
        return Features.from_json(self.reading["features"]) if "features" in self.reading else None


@dataclass(frozen=True, kw_only=True)
class Batch(Selected):
    #: Each observation's number in the whole input.
    rows: np.ndarray
    ids: pa.Array | None


def read_observations(x: Any, run: RunInputs) -> Selected:
    """`x` by the run's own rules. It is a path or, for a run on a table, anything in memory."""
    features, is_x = run.features, False
    if run.extended and not isinstance(x, str | PathLike):
        return _events_in_memory(x, run)
    if isinstance(x, str | PathLike) or features is None:
        tables: Sequence[Any] = find_paths([x], "x")
    elif (columns := by_name(x, list({*features.columns, *features.names}))) is not None:
        tables = [{name: _sized(column) for name, column in columns.items()}]
    else:
        given = as_observations(x, run.columns)
        has_rules = features.censored or run.reading.get("cuts") or run.reading["null_values"]
        if not (has_rules and len(given)):
            return Selected(given)
        _, _, rows = next(by_shape(given, run.shapes))
        tables, is_x = [_columns_of_x(getattr(rows, "store", rows), features)], True
    with ObservationTable(tables, run, is_x=is_x) as table:
        if not is_x and (unchecked := table.unchecked_cuts()):
            log.warning(unchecked)
        return table.whole()


def _events_in_memory(x: Any, run: RunInputs) -> Selected:
    """A list of datasets, one dataset, or the rows of several with an id."""
    features, shape = run.features, run.shapes[0][1:]
    if hasattr(x, "columns") and any(getattr(getattr(x, "index", None), "names", ())):
        x = x.reset_index(allow_duplicates=True)
    named = by_name(x[0] if isinstance(x, list | tuple) and x else x, run.columns or ())
    ids = [name for name in (run.reading.get("id"), *_USUAL_IDS) if name in (named or ())]
    if named and ids and not any(map(is_listed, named.values())) and (rows := by_name(x)):
        with ObservationTable([rows], run, id=ids[0]) as table:
            return table.whole()
    cuts = columns_of(_cuts(run.reading, ()))
    used = [*features.columns, *features.names, *cuts] if features else run.columns or ()
    if hasattr(x, "columns") and named and len(named) > math.prod(shape):
        _require_one_dataset(named, used)
    if features is None:
        return Selected(as_events(x, shape, run.columns))
    if named is None:
        events = as_events(x, shape)
        columns = _columns_of_x(events.flat(), features)
    else:
        known = [name for name in named if name in used]
        events = as_events(x, (len(known),), known or features.columns)
        columns = dict(zip(known, events.flat().T, strict=True))
    if not events.sizes.any():
        return Selected(with_shape(events, shape))
    with ObservationTable([columns], run, is_x=named is None) as table:
        return Selected(table.as_events(events.sizes))


def _require_one_dataset(columns: Mapping[str, Any], used: Collection[str]) -> None:
    """A further column that varies may be an id by another name."""
    for name, cells in columns.items():
        if canonical(name) not in map(canonical, used) and len(set(map(str, cells))) > 1:
            raise InputError(
                f"This run takes datasets of events, and {name!r} may tell several apart: rename "
                "it to 'dataset' if so, and otherwise leave it out, or give a list of frames."
            )


def _sized(column: Any) -> Any:
    """A record's single value as a column of one row."""
    column = as_array(column, "x") if hasattr(column, "detach") else column
    single = np.isscalar(column) or column is None or getattr(column, "shape", None) == ()
    return [np.asarray(column).item()] if single else column


def _columns_of_x(x: Any, features: Features) -> dict[str, np.ndarray]:
    columns, start = {}, 0
    for term in features.terms:
        for name in (term.name, flags_of(term.name))[: 1 + (term.name in features.censored)]:
            columns[name] = x[:, start] if term.width is None else x[:, start : start + term.width]
            start += term.width or 1
    return columns


class ObservationTable:
    """Open files, with their columns matched to the procedure's.

    If the procedure was calibrated on datasets, rows that share a value of `id` are one dataset,
    wherever in the files they are. conf/evaluate.yaml explains the other arguments.
    """

    def __init__(
        self,
        paths: Sequence[Path | Mapping[str, Any]],
        run: RunInputs,
        options: FileOptions | None = None,
        features: Any = None,
        id: str | None = None,
        filter: Any = None,
        ignore_cuts: Collection[str] = (),
        is_x: bool = False,
    ) -> None:
        self.run, self.filter, reading, saved = run, Filter(filter), run.reading, run.features
        self.options = options = options or FileOptions()
        self.cuts = _cuts(reading, ignore_cuts)
        terms = reading.get("labels") or [{"name": name} for name in run.space.names]
        self.labels = Labels.from_json(terms, run.space.categories)
        names = reading.get("names", [])
        unlabelled = [name for name in names if name not in self.labels.columns]
        asked = list(features.values()) if isinstance(features, Mapping) else features
        wanted = [*(saved.columns if saved else ()), *(run.columns or ()), *columns_of(self.cuts)]
        wanted += [*self.labels.columns, *mentioned(asked, id)]
        # Columns that had no names in training need none here.
        numbered = [f"x{at}" for at, _ in enumerate(run.columns or ())]
        nameless = numbered if numbered == list(run.columns or ()) and not features else []
        merged = options.with_nulls(reading.get("null_values"))
        self.files = Files(paths, merged, wanted, [names, unlabelled, nameless])
        try:
            options.require_nulls_among([*self.files.names, *wanted])
            in_memory = isinstance(paths[0], Mapping)
            self.id = id if id is not None or in_memory else self._present([reading.get("id")])
            #: The run's names for which this table has others.
            self.sources: dict[str, Term] = {}
            if saved and features is not None:
                self.sources = sources_of(features, saved, self.files, self._keys())
            self.definition = saved or self._features(features)
            self.features = FeatureReader(
                self.definition, self.cuts, self.files, options, self.sources, is_x
            )
            self.width = len(self.features.names)
            self.sizes = self._dataset_shapes()
            if (self.sizes or run.extended) and self.id is None:
                self.id = self._present(_USUAL_IDS)
            self.files.require(self._columns())
            self.grouped = run.extended or (bool(self.sizes) and self.id is not None)
            self.shape = self._event_shape(in_memory) if run.extended else self._row_shape()
        except BaseException:
            self.__exit__()
            raise
        # With nothing but features in the file, empty cells may be an observation that is all NaN.
        self.files.keep_empty = (
            len(self.files.names) == len(self.features.columns) and not run.extended
        )

    def __enter__(self) -> "ObservationTable":
        return self

    def __exit__(self, *_: object) -> None:
        self.files.__exit__()

    @property
    def lacking_labels(self) -> list[str]:
        return [column for column in self.labels.columns if self.files.find(column) is None]

    def unchecked_cuts(self) -> str:
        """A sentence on the parts of the run's filter that this table has no columns for."""
        cuts = " and ".join(cut.text for cut in self.features.unchecked)
        return cuts and (
            f"The run's rows all have {cuts}, which {self.files.path} has no column to check: if "
            "that shapes the features, the sets hold only for observations that have it too."
        )

    def batches(self, shard: int = 0, shards: int = 1) -> Iterator[Batch]:
        """The observations, in order; of those, the `shard`th of `shards` consecutive parts."""
        if self.grouped:
            datasets, names = self._datasets()
            first, last = _part(len(datasets), shard, shards)
            size = 1 + int(np.mean(getattr(datasets, "sizes", [])) if len(datasets) else 0)
            step = int(np.clip(CHUNK_BYTES // (8 * self.width * size), 1, CHUNK_ROWS))
            for at in range(first, last, step):
                rows = np.arange(at, min(at + step, last))
                yield Batch(
                    take(datasets, rows), rows=rows, ids=names.take(rows) if self.id else None
                )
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
                x, failing = self.features.read(chunk), self.features.failing(chunk)
                gaps = np.delete(np.isnan(x), self.run.reading.get("missing", []), 1)
                failing &= ~gaps.any(1)  # those are invalid for a plainer reason
                x[failing] = np.inf  # which is invalid, even where NaN is not
                ids = chunk.texts(self.id) if self.id else None
                yield Batch(x.reshape(len(x), *self.shape), failing, rows=rows[own[kept]], ids=ids)
            if done >= stop:
                break

    def whole(self) -> Selected:
        if self.grouped:
            return Selected(self._datasets()[0])
        spill, masks = Spill(self.width, self.files.options), [np.zeros(0, bool)]
        for batch in self.batches():
            spill.add(np.asarray(batch.x).reshape(len(batch.rows), -1))
            masks.append(np.asarray(batch.filtered_out))
        x = as_observations(spill.array().reshape(-1, *self.shape))
        return Selected(x, np.concatenate(masks))

    def as_observations(self, x: Any, objects: np.ndarray) -> tuple[Observations, np.ndarray]:
        """Rows of features as observations, and each row's observation, in order of appearance."""
        if not self.grouped:
            return x.reshape(len(x), *self.shape), np.arange(len(x))
        _, first, inverse = np.unique(objects, return_index=True, return_inverse=True)
        numbers = np.argsort(np.argsort(first))[inverse]
        sizes = np.bincount(numbers)
        if len(wrong := np.flatnonzero(~np.isin(sizes, list(self.sizes)))):
            raise InputError(
                f"{len(wrong):,} of the {len(sizes):,} datasets in {self.files.path} have a "
                f"size that was not calibrated, the first (number {wrong[0]} by {self.id}) "
                f"n = {sizes[wrong[0]]}: the run knows n = {sorted(self.sizes)}, so train with "
                "data.n listing every size."
            )
        ordered = in_order(x, np.argsort(numbers, kind="stable"), self.files.options)
        return Datasets(ordered.reshape(len(x), *self.shape), sizes), numbers

    def as_events(self, sizes: np.ndarray) -> Events:
        """The rows as consecutive datasets of these `sizes`, less the events that fail a cut."""
        parts = [
            (self.features.read(chunk), ~self.features.failing(chunk))
            for chunk in self.files.chunks(self.features.columns)
        ]
        x, kept = map(np.concatenate, zip(*parts, strict=True))
        sizes = Events(x, sizes).reduce(np.add, kept.astype(int))
        return with_shape(Events(x[kept], sizes), self.shape)

    def _datasets(self) -> tuple[Observations, pa.Array]:
        """Every dataset, and its id."""
        if self.run.extended:
            keys = self.labels.columns
            table = EventRows(self.files, self.features, self.id, self.filter, keys)
            deque(table.read(), 0)
            events, ids, _ = table.gathered()
            if table.events_filtered_out:
                log.warning(
                    f"The filter took {table.events_filtered_out:,} events out of their datasets. "
                    "The sets hold only if the datasets of calibration had this cut too."
                )
            return events.with_values(events.values.reshape(-1, *self.shape)), ids
        assert self.id is not None
        spill, parts = Spill(self.width, self.files.options), []
        for chunk, _ in self.filter.chunks(self.files, self._columns()):
            parts.append(ids_of(chunk, self.id))
            spill.add(self.features.read(chunk))
        if not spill.rows:
            return np.empty(0), pa.array([], pa.string())
        encoded = pa.concat_arrays(parts).dictionary_encode()  # numbered in order of appearance
        datasets, _ = self.as_observations(spill.array(), encoded.indices.to_numpy())
        return datasets, encoded.dictionary

    def _id_columns(self) -> list[str]:
        return [] if self.id is None else [self.id]

    def _columns(self) -> dict[str, None]:
        return dict.fromkeys([*self.features.columns, *self._id_columns(), *self.filter.columns])

    def _present(self, names: Sequence[str | None]) -> str | None:
        return next((name for name in names if name and self.files.find(name)), None)

    def _keys(self) -> set[str]:
        """The columns that no pattern takes."""
        keys = [*self.labels.columns, *(self._id_columns() or _USUAL_IDS)]
        return set(map(self.files.spelling, keys))

    def _features(self, asked: Any) -> Features:
        names = self.run.columns
        if isinstance(asked, Mapping):
            if strays := set(map(str, asked)) - set(names or ()):
                raise InputError(f"features maps {min(strays)!r}, which is not among {names}.")
            asked = [asked.get(name, name) for name in names or ()]
        if asked is None and names is not None:
            if not any(name.endswith("]") for name in names):
                self.files.require(names)
                return Features([Term(name) for name in names])
            return Features(find_terms(names, self.files))  # columns, or elements of an array
        terms = find_terms(asked or "*", self.files, self._keys())
        return Features(with_widths(terms, self.files.chunks(columns_of(terms))))

    def _dataset_shapes(self) -> dict[int, tuple[int, ...]]:
        """The shape of a dataset's row, for each calibrated n; empty for single observations."""
        shapes = self.run.shapes
        per_row = len(self.run.columns) if self.run.columns else self.width
        if self.run.extended or per_row != self.width:
            return {}
        if all(math.prod(shape) == per_row for shape in shapes):
            return {}
        return {
            shape[0]: shape[1:] for shape in shapes if math.prod(shape[1:]) == per_row and shape
        }

    def _event_shape(self, in_memory: bool) -> tuple[int, ...]:
        shape, used = self.run.shapes[0][1:], set(map(self.files.spelling, self._columns()))
        if math.prod(shape) != self.width:
            raise InputError(
                f"This run takes events of {math.prod(shape)} numbers, and "
                f"{listing(self.features.columns)} give {self.width}: choose the columns, in "
                "order, with features=[a,b,...], and name the datasets' id, as in id=dataset."
            )
        is_one = len(self.files.paths) == 1 and not set(self.files.names) - used
        if self.id is None and not (in_memory or is_one):
            raise InputError(
                "This run takes datasets of events: name the column that tells them apart, as in "
                f"id=dataset. The file has {listing(self.files.names)}; a lone file with nothing "
                "but the features is a single dataset."
            )
        return shape

    def _row_shape(self) -> tuple[int, ...]:
        if self.grouped:
            return next(iter(self.sizes.values()))
        if fitting := [shape for shape in self.run.shapes if math.prod(shape) == self.width]:
            return fitting[0]
        if self.sizes:
            raise InputError(
                f"This run takes datasets of n = {sorted(self.sizes)} rows: name the column that "
                f"tells them apart, as in id=dataset. The file has {listing(self.files.names)}."
            )
        raise InputError(
            f"This run takes observations of shape {self.run.shapes[0]}, and "
            f"{listing(self.features.columns)} give {self.width} numbers a row: choose the "
            "columns, in order, with features=[a,b,...]."
        )


def _cuts(reading: Mapping[str, Any], ignored: Collection[str]) -> list[Expression]:
    cuts, names = list(map(Expression, reading.get("cuts", ()))), set(map(canonical, ignored))
    if strays := names - set(map(canonical, columns_of(cuts))):
        raise InputError(
            f"ignore_cuts has {min(strays)!r}, and the run cuts on {listing(columns_of(cuts))}."
        )
    return [cut for cut in cuts if not names & set(map(canonical, cut.columns))]


def _part(count: int, shard: int, shards: int) -> tuple[int, int]:
    return count * shard // shards, count * (shard + 1) // shards
