"""Tables with a row for each event. Rows that share an id are one dataset, wherever they lie."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lf2i_lightning.core.batching import chunks, progress
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import Events
from lf2i_lightning.core.pairs import Pairs
from lf2i_lightning.data.catalogue.features import Features, flags_of
from lf2i_lightning.data.catalogue.reading import FeatureReader
from lf2i_lightning.data.catalogue.rows import LabelledRows, RowReader, describe
from lf2i_lightning.data.tables.base import CHUNK_BYTES
from lf2i_lightning.data.tables.cells import Chunk
from lf2i_lightning.data.tables.files import Files
from lf2i_lightning.data.tables.options import FileOptions
from lf2i_lightning.data.tables.spill import DEFAULT_MEMORY_MB, Spill
from lf2i_lightning.data.tables.terms import Filter


def ids_of(chunk: Chunk, id: str) -> pa.Array:
    if (ids := chunk.texts(id)).null_count:
        row = np.flatnonzero(np.asarray(ids.is_null()))[0]
        chunk.refuse(row, id, "the cell is empty: give every row its dataset's id")
    return ids


def in_order(
    x: np.ndarray, rows: np.ndarray, options: FileOptions, memory_mb: float = DEFAULT_MEMORY_MB
) -> np.ndarray:
    """`x[rows]`, on disk if it is large."""
    ordered = Spill(x.shape[1], options, memory_mb)
    for part in chunks(len(rows), CHUNK_BYTES // (8 * x.shape[1])):
        ordered.add(x[rows[part]])
    return ordered.array()


class EventRows:
    """Gathers rows into `Events`. An id whose one row has no features is an empty dataset.

    A cut on the id or the `labels` alone leaves out datasets. Any other leaves out events, and
    may empty a dataset. With no `id`, all the rows are one dataset.
    """

    def __init__(
        self,
        files: Files,
        features: Features | FeatureReader,
        id: str | None,
        filter: Filter,
        labels: Collection[str],
        memory_mb: float = DEFAULT_MEMORY_MB,
    ) -> None:
        self.files, self.features, self.id, self.filter = files, features, id, filter
        self.memory_mb = memory_mb
        keys = {files.spelling(name) for name in [*labels, *([id] if id else [])]}
        self._of_datasets, self._of_events = Filter(), Filter()
        for cut in (part for whole in filter.expressions for part in whole.conjuncts()):
            on_keys = set(map(files.spelling, cut.columns)) <= keys
            (self._of_datasets if on_keys else self._of_events).expressions.append(cut)
        self._spill = Spill(len(features.names), files.options, memory_mb)
        self._ids = [pa.array([], pa.string())]
        self._marks = [np.zeros((0, 3), bool)]
        self._left_out: set[str] = set()

    @property
    def filtered_out(self) -> int:
        return len(self._left_out)

    @property
    def events_filtered_out(self) -> int:
        return sum(int((~blank & ~passes).sum()) for blank, passes, _ in (m.T for m in self._marks))

    def read(self, columns: Iterable[str] = ()) -> Iterator[Chunk]:
        """The rows of the datasets that are kept, for the caller to read its own `columns` of."""
        wanted = [*self.features.columns, *columns, *self.filter.columns]
        for chunk in self.files.chunks(dict.fromkeys(wanted + ([self.id] if self.id else []))):
            ids = ids_of(chunk, self.id) if self.id else pa.repeat("", len(chunk))
            failed = np.zeros(len(chunk), bool)
            for cut in self._of_datasets.expressions:
                failed |= cut.truth(chunk) == 0
            if failed.any():
                self._left_out.update(ids.filter(failed).unique().to_pylist())
                chunk, ids = chunk.take(np.flatnonzero(~failed)), ids.filter(~failed)
            x, passes = self.features.read(chunk), self._of_events.holds(chunk)
            kept = passes
            if isinstance(self.features, FeatureReader):
                kept = passes & ~self.features.failing(chunk)
            self._spill.add(x)
            self._ids.append(ids)
            self._marks.append(np.column_stack([self._blank(chunk, x), passes, kept]))
            yield chunk

    def gathered(self) -> tuple[Events, pa.Array, np.ndarray]:
        """After `read`: the datasets in order of appearance, their ids, and each row's dataset."""
        encoded = pa.concat_arrays(self._ids).dictionary_encode()
        numbers, count = encoded.indices.to_numpy(), len(encoded.dictionary) if self.id else 1
        blank, passes, kept = np.concatenate(self._marks).T
        rows = np.bincount(numbers, minlength=count)
        self._require_cuts_on_events(rows, np.bincount(numbers, passes, count))
        events = np.flatnonzero(kept & ~(blank & (rows == 1)[numbers]))
        order = events[np.argsort(numbers[events], kind="stable")]
        values = in_order(self._spill.array(), order, self.files.options, self.memory_mb)
        sizes = np.bincount(numbers[events], minlength=count)
        return Events(values, sizes), encoded.dictionary, numbers

    def _blank(self, chunk: Chunk, x: np.ndarray) -> np.ndarray:
        """The rows with no features. One whose features work out as NaN is an invalid event."""
        flags = set(map(flags_of, self.features.names))
        blank = np.isnan(x[:, [name not in flags for name in self.features.names]]).all(1)
        if len(rows := np.flatnonzero(blank)):
            part = chunk.take(rows)
            for name in self.features.columns:
                if not part.holds_text(name):
                    blank[rows] &= np.isnan(part.numbers(name)).reshape(len(rows), -1).all(1)
        return blank

    def _require_cuts_on_events(self, rows: np.ndarray, passed: np.ndarray) -> None:
        """A cut that was meant for datasets would leave them in, as empty ones."""
        inputs = set(map(self.files.spelling, self.features.columns))
        cuts = self._of_events.expressions
        others = [cut for cut in cuts if not inputs & set(map(self.files.spelling, cut.columns))]
        is_split = ((passed > 0) & (passed < rows)).any()
        if others and not is_split and ((passed == 0) & (rows > 1)).any():
            raise InputError(
                f"The filter {others[0].text!r} keeps or drops whole datasets, but only a cut on "
                f"{self.id} or the parameters can leave one out, and any other selects events: "
                "take those datasets out of the file."
            )


@dataclass(frozen=True)
class DatasetReader:
    """`rows`, for a table of events. A dataset is in a group if any of its rows is."""

    rows: RowReader
    id: str | None
    #: The shape of an event, if it is not a row of features.
    shape: tuple[int, ...] | None = None

    def read(self, files: Files) -> LabelledRows:
        reader = self.rows
        labels = [*reader.labels.columns, *([reader.group] if reader.group else [])]
        table = EventRows(files, reader.features, self.id, reader.filter, labels, reader.memory_mb)
        parts = [
            (reader.labels.read(chunk), *reader.membership(chunk))
            for chunk in progress(table.read(reader.columns), "Reading", unit=" chunks")
        ]
        x, ids, numbers = table.gathered()
        counts = Counter(read=len(x) + table.filtered_out, filtered_out=table.filtered_out)
        counts["event_rows"] = len(numbers)
        if not len(numbers):
            raise InputError(f"{files.path} has no usable dataset. {describe(counts)}")
        theta, objects, masks = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(numbers, kind="stable")
        by_dataset = Events(order, np.bincount(numbers))
        theta, highest = (by_dataset.reduce(how, theta[order]) for how in (np.fmin, np.fmax))
        if len(wrong := np.flatnonzero((theta < highest).any(1))):
            raise InputError(
                f"The rows with {self.id} = {ids[wrong[0]]} have different labels: give each "
                "dataset one θ, and an id of its own over all the files."
            )
        kept = reader.usable(theta, x, np.ones(len(x), bool), counts)
        if not kept.any():
            raise InputError(f"{files.path} has no usable dataset. {describe(counts)}")
        *groups, selected = by_dataset.reduce(np.logical_or, masks[order])[kept].T
        x = x if self.shape is None else x.with_values(x.values.reshape(-1, *self.shape))
        pairs = Pairs(theta[kept], x[kept], dict(zip(reader.groups, groups, strict=True)))
        return LabelledRows(pairs, objects[order[by_dataset.starts]][kept], selected, counts)
