"""Reading the labelled rows of some files, and counting those that can't be used."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
from pandas.util import hash_array

from lf2i_lightning.core.batching import progress
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import Events
from lf2i_lightning.core.expressions import Expression
from lf2i_lightning.core.pairs import Pairs
from lf2i_lightning.core.space import Space
from lf2i_lightning.data.catalogue.features import Features
from lf2i_lightning.data.catalogue.labels import UNKNOWN, Labels
from lf2i_lightning.data.catalogue.reading import FeatureReader
from lf2i_lightning.data.tables.cells import Chunk
from lf2i_lightning.data.tables.files import Files
from lf2i_lightning.data.tables.spill import DEFAULT_MEMORY_MB, Spill
from lf2i_lightning.data.tables.terms import Filter, columns_of

#: Why a row is left out, as counted in `metrics.json` and as told to the user.
CAUSES = {
    "filtered_out": "fail the filter",
    "missing_labels": "have a missing label",
    "outside_bounds": "are outside the declared bounds, categories or `where`",
    "invalid_features": "have a feature that is infinite, or missing and not in data.missing",
    "shared_with_held_out": "repeat an object of a held-out file",
    "copies": "are copies of other rows",
    "used_by_the_run": "were used to make the run",
}
NO_OBJECT = np.uint64(0)


@dataclass(frozen=True)
class LabelledRows:
    pairs: Pairs
    #: A hash of each row's group column, or `NO_OBJECT`.
    objects: np.ndarray
    #: Where the selection's rule holds.
    selected: np.ndarray
    #: The rows read, and those left out for each of `CAUSES`.
    counts: Counter[str]

    def keeping(self, rows: np.ndarray, cause: str) -> "LabelledRows":
        counts = self.counts + Counter({cause: len(self.pairs) - len(rows)})
        return LabelledRows(self.pairs.take(rows), self.objects[rows], self.selected[rows], counts)

    def within(self, space: Space) -> "LabelledRows":
        """With periodic labels brought into their ranges, less the rows that break a constraint."""
        theta = space.wrapped(self.pairs.theta)
        rows = replace(self, pairs=Pairs(theta, self.pairs.x, self.pairs.groups))
        admitted = space.admits(theta, lenient=True)
        return rows if admitted.all() else rows.keeping(np.flatnonzero(admitted), "outside_bounds")


@dataclass(frozen=True)
class RowReader:
    features: Features | FeatureReader
    labels: Labels
    #: The columns of x that may be NaN.
    missing: Sequence[int] = ()
    #: Rows beyond these bounds are left out.
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    filter: Filter = field(default_factory=Filter)
    groups: Mapping[str, Expression] = field(default_factory=dict)
    selection: Expression | None = None
    group: str | None = None
    memory_mb: float = DEFAULT_MEMORY_MB

    @property
    def columns(self) -> list[str]:
        columns = [*self.labels.columns, *self.features.columns, *columns_of(self._rules)]
        return columns + ([self.group] if self.group else [])

    @property
    def _rules(self) -> list[Expression]:
        return [*self.groups.values(), self.selection or Expression("1")]

    def read(self, files: Files) -> LabelledRows:
        spill = Spill(len(self.features.names), files.options, self.memory_mb)
        counts: Counter[str] = Counter()
        thetas, objects, masks = (list[np.ndarray]() for _ in range(3))
        for chunk, passed in progress(
            self.filter.chunks(files, self.columns), "Reading", unit=" chunks"
        ):
            counts.update(read=len(passed), filtered_out=int((~passed).sum()))
            theta, x = self.labels.read(chunk), self.features.read(chunk)
            kept = np.ones(len(chunk), bool)
            if isinstance(self.features, FeatureReader):
                kept = ~self.features.failing(chunk)
                counts["filtered_out"] += int((~kept).sum())
            kept = self.usable(theta, x, kept, counts)
            spill.add(x[kept])
            thetas.append(theta[kept])
            for found, each in zip((objects, masks), self.membership(chunk), strict=True):
                found.append(each[kept])
        if not spill.rows:
            raise InputError(f"{files.path} has no usable row. {describe(counts)}")
        *groups, selected = np.concatenate(masks).T
        named = dict(zip(self.groups, groups, strict=True))
        pairs = Pairs(np.concatenate(thetas), spill.array(), named)
        return LabelledRows(pairs, np.concatenate(objects), selected, counts)

    def membership(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """Each row's object, and whether it is in each group and then in the selection."""
        plain = self.features.unmarked(chunk)[0]
        return self._objects(chunk), np.column_stack([rule.holds(plain) for rule in self._rules])

    def usable(
        self, theta: np.ndarray, x: Any, kept: np.ndarray, counts: Counter[str]
    ) -> np.ndarray:
        """Those of the `kept` pairs that can be used. The others are added to `counts`."""
        inside = np.ones(len(theta), bool)
        for name, column in zip(self.labels.names, theta.T, strict=True):
            if name in self.labels.categories:
                inside &= column != UNKNOWN
            elif name in self.bounds:
                lower, upper = self.bounds[name]
                inside &= (lower <= column) & (column <= upper)
        causes = {
            "missing_labels": np.isfinite(theta).all(1),
            "outside_bounds": inside,
            "invalid_features": self._valid(x),
        }
        for cause, usable in causes.items():
            counts[cause] += int((kept & ~usable).sum())
            kept = kept & usable
        return kept

    def _valid(self, x: Any) -> np.ndarray:
        if isinstance(x, Events):
            return x.reduce(np.logical_and, self._valid(x.flat()), True)
        valid, missing = np.isfinite(x), list(self.missing)
        valid[:, missing] |= np.isnan(x[:, missing])
        return valid.all(1)

    def _objects(self, chunk: Chunk) -> np.ndarray:
        if self.group is None:
            return np.full(len(chunk), NO_OBJECT)
        words = pc.utf8_normalize(chunk.words(self.group), "NFD")
        hashes = hash_array(words.fill_null("").to_numpy(zero_copy_only=False), categorize=False)
        return np.where(np.asarray(words.is_null()), NO_OBJECT, hashes)


def require_whole(theta: np.ndarray, names: Sequence[str], integers: Sequence[str]) -> None:
    for name, labels in zip(names, theta.T, strict=True):
        if name in integers and len(broken := labels[labels % 1 != 0]):
            raise InputError(
                f"{name} is declared an integer, but {len(broken):,} of its labels are not whole, "
                f"such as {broken[0]:g}: correct them, or take it out of data.integer."
            )


def describe(counts: Mapping[str, int]) -> str:
    causes = [f"{counts[cause]:,} {words}" for cause, words in CAUSES.items() if counts.get(cause)]
    left_out = f"; left out: {', '.join(causes)}" if causes else ""
    unit = "datasets" if counts.get("event_rows") else "rows"
    return f"Read {counts.get('read', 0):,} {unit}{left_out}."
