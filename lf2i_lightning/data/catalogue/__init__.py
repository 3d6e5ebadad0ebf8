"""Pairs from a labelled table."""

import logging
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from lf2i_lightning.core.copies import without_copies
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import VARIES
from lf2i_lightning.core.expressions import Expression
from lf2i_lightning.core.pairs import Pairs
from lf2i_lightning.core.seeds import stream
from lf2i_lightning.core.space import Categories, Space
from lf2i_lightning.data.catalogue import seen
from lf2i_lightning.data.catalogue.columns import ColumnRoles, among
from lf2i_lightning.data.catalogue.cuts import cuts_of, without_cuts_on
from lf2i_lightning.data.catalogue.datasets import DatasetReader
from lf2i_lightning.data.catalogue.rows import CAUSES, NO_OBJECT, RowReader, describe, require_whole
from lf2i_lightning.data.catalogue.splits import (
    FEWEST,
    Paths,
    check_size,
    deal,
    paths_of_splits,
    select,
    selection_rule,
    split_sizes,
)
from lf2i_lightning.data.dealt import SPLITS, Dealt
from lf2i_lightning.data.tables.files import Files
from lf2i_lightning.data.tables.options import FileOptions, as_list
from lf2i_lightning.data.tables.spill import DEFAULT_MEMORY_MB
from lf2i_lightning.data.tables.terms import Filter, mentioned

logger = logging.getLogger(__name__)


class Catalogue(Dealt):
    """A table's rows, shuffled and split. conf/data/table.yaml explains each argument.

    `options` holds the fields of `FileOptions`, for files that don't describe themselves.
    """

    def __init__(
        self,
        path: Any = None,
        parameters: Any = None,
        features: Any = None,
        *,
        exclude: Any = None,
        interest: Any = None,
        bounds: Mapping[str, Any] | None = None,
        categorical: Any = None,
        log: Any = None,
        periodic: Any = None,
        integer: Any = None,
        where: str | None = None,
        conditions: Any = None,
        missing: Any = None,
        censored: Mapping[str, Any] | None = None,
        id: str | None = None,
        extended: bool = False,
        group: str | None = None,
        filter: Any = None,
        groups: Mapping[str, str] | None = None,
        selection: str | None = None,
        selections: Mapping[str, Any] | None = None,
        train: float | None = None,
        calibration: float | None = None,
        diagnostics: float | None = None,
        reserve: float | None = None,
        train_path: Any = None,
        calibration_path: Any = None,
        diagnostics_path: Any = None,
        reserve_path: Any = None,
        seed: int = 0,
        memory_mb: float = DEFAULT_MEMORY_MB,
        **options: Any,
    ) -> None:
        sizes = dict(zip(SPLITS, (train, calibration, diagnostics, reserve), strict=True))
        for split, size in sizes.items():
            check_size(split, size)
        own_paths = (train_path, calibration_path, diagnostics_path, reserve_path)
        paths = paths_of_splits(path, dict(zip(SPLITS, own_paths, strict=True)))
        if not as_list(parameters) or not as_list(features):
            raise InputError(
                "Name the table's columns, as in data.parameters=[z] data.features=[u,g,r,i]."
            )
        bounds, groups = _mapping("bounds", bounds), _mapping("groups", groups)
        rule, share = selection_rule(selection, _mapping("selections", selections))
        self.options = FileOptions(**options, prefix="data.")
        self.id = None if id is None else str(id)
        _require_datasets(extended, self.id, conditions)
        group = (None if extended else self.id) if group is None else str(group)
        keys = [key for key in (self.id, group) if key is not None]
        expected = mentioned(parameters, features, conditions, keys)
        rows_kept = Filter(filter)

        with Files(paths["train"], self.options, expected) as files:
            files.require(keys)
            self.options.require_nulls_among(files.names)
            self.names = files.names if self.options.names or not files.first.named else []
            columns = ColumnRoles(files, rows_kept)
            self.labels = columns.labels(parameters, categorical, bounds)
            self.features, given = columns.features(
                features, conditions, _mapping("censored", censored), exclude, self.labels, keys
            )
            self.columns, self.shape = (
                self.features.names,
                (*[VARIES] * extended, len(self.features.names)),
            )
            self.conditions = self.features.positions(given)
            optional = among("missing", missing, self.features.terms)
            self.missing = self.features.positions(set(optional) - set(given))
            self.cuts = cuts_of(rows_kept, self.labels, self.features.columns, files.spelling)
            if extended:
                self.cuts = without_cuts_on(self.cuts, list(map(files.spelling, keys)))
            kinds = {"log": log, "periodic": periodic, "integer": integer, "where": where}
            declared = self._declared(bounds, interest, kinds)
            self.reader = RowReader(
                self.features,
                self.labels,
                self.missing,
                {name: ends for name, ends in declared.items() if name not in as_list(periodic)},
                rows_kept,
                {name: Expression(str(text)) for name, text in groups.items()},
                rule,
                group,
                memory_mb,
            )
            read = (DatasetReader(self.reader, self.id) if extended else self.reader).read
            tables = {paths["train"]: read(files)}
        for others in paths.values():
            if others not in tables:
                with Files(others, self.options, expected, [self.names]) as files:
                    tables[others] = read(files)
        self.labels.sort_categories([table.pairs.theta for table in tables.values()])
        declared |= {name: Categories(labels) for name, labels in self.labels.categories.items()}
        if any(kinds.values()):
            theta = np.concatenate([table.pairs.theta for table in tables.values()])
            require_whole(theta, self.labels.names, as_list(integer))
            whole = self._space_of(theta, declared, interest, kinds)
            tables = {files: table.within(whole) for files, table in tables.items()}
        self.counts = sum((table.counts for table in tables.values()), Counter())

        self._tables = {split: tables[paths[split]] for split in paths}
        self._rows = self._deal(paths, sizes, seed)
        self._require_enough()
        self.space = self._learn_space(declared, interest, kinds)
        # Whole, as what a selection leaves of it is no fair sample.
        self._training_split = self._rows["train"]
        if rule is not None:
            selected = self._tables["train"].selected[self._rows["train"]]
            self._rows["train"] = self._rows["train"][
                select(selected, share, stream(seed, "select"))
            ]
        self._require_enough()
        self._require_every_category()
        if any(self.counts[cause] for cause in CAUSES):
            logger.warning(describe(self.counts))

    def reading(self) -> dict[str, Any]:
        return {
            "features": self.features.as_json(),
            "labels": self.labels.as_json(),
            "bounds": {name: list(bound) for name, bound in self.reader.bounds.items()},
            "groups": {name: rule.text for name, rule in self.reader.groups.items()},
            "id": self.id,
            "group": self.reader.group,
            "names": self.names,
            "null_values": self.options.null_values,
            "missing": self.missing,
            "cuts": self.cuts,
            "trained_on": seen.record(self._tables["train"].pairs.take(self._training_split)),
            "calibrated_on": seen.record(self.calibration()),
        }

    def notes(self) -> dict[str, Any]:
        outside = ~self.space.holds(self._theta("diagnostics"))
        return {
            "rows_read": self.counts["read"],
            **{cause: self.counts[cause] for cause in CAUSES if cause != "used_by_the_run"},
            **{f"{split}_rows": len(rows) for split, rows in self._rows.items()},
            "diagnostics_outside_space": int(outside.sum()),
        }

    def pairs(self, split: str) -> Pairs:
        return self._tables[split].pairs.take(self._rows[split])

    def _theta(self, split: str) -> np.ndarray:
        return self._tables[split].pairs.theta[self._rows[split]]

    def _declared(
        self, bounds: Mapping[str, Any], interest: Any, kinds: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The continuous parameters' declared bounds, checked before the table is read."""
        names = self.labels.names
        if unknown := [name for name in bounds if name not in names]:
            raise InputError(f"data.bounds has {unknown}, which are not among {names}.")
        declared = {name: bounds[name] for name in bounds if name not in self.labels.categories}
        # Whether anything satisfies `where` depends on the bounds that the labels will give.
        unbounded: Any = {**kinds, "where": None}
        space = Space({name: declared.get(name, (1, 2)) for name in names}, interest, **unbounded)
        return {name: space.bounds[name] for name in declared}

    def _deal(
        self, paths: Mapping[str, Paths], sizes: Mapping[str, Any], seed: int
    ) -> dict[str, np.ndarray]:
        """Each split's rows in its table. What is in two files stays in the one held out most."""
        rows: dict[str, np.ndarray] = {}
        taken = np.empty(0, np.uint64)
        tables = {paths[split]: self._tables[split] for split in FEWEST}
        counted = without_copies(*(table.pairs for table in tables.values()))
        for (files, table), originals in zip(tables.items(), counted, strict=True):
            asked = {split: sizes[split] for split in paths if paths[split] == files}
            objects = table.objects
            unshared = np.flatnonzero((objects == NO_OBJECT) | ~np.isin(objects, taken))
            free = np.intersect1d(unshared, originals)
            self.counts["shared_with_held_out"] += len(objects) - len(unshared)
            self.counts["copies"] += len(unshared) - len(free)
            dealt = deal(objects[free], split_sizes(len(free), asked), stream(seed, "splits"))
            rows |= {split: free[part] for split, part in dealt.items()}
            taken = np.union1d(taken, objects)
        return rows

    def _space_of(
        self, theta: np.ndarray, declared: Mapping[str, Any], interest: Any, kinds: Any
    ) -> Space:
        for name, column in zip(self.labels.names, theta.T, strict=True):
            if name not in declared and column.min() == column.max():
                raise InputError(
                    f"{name} is {column[0]} in every row: choose a parameter that varies."
                )
        return Space.from_labels(theta, self.labels.names, interest, declared, **kinds)

    def _learn_space(self, declared: Mapping[str, Any], interest: Any, kinds: Any) -> Space:
        """From labels that are not held out, and before the selection, which must not move it."""
        theta = np.concatenate([self._theta("train"), self._theta("calibration")])
        space = self._space_of(theta, declared, interest, kinds)
        for split in (
            "train",
            "calibration",
        ):  # the region is drawn round a sample of a large table
            self._rows[split] = self._rows[split][space.holds(self._theta(split))]
        return space

    def _require_every_category(self) -> None:
        for name, labels in self.labels.categories.items():
            indices = self._theta("calibration")[:, self.labels.names.index(name)].astype(int)
            counts = np.bincount(indices, minlength=len(labels))
            if counts.min() < FEWEST["calibration"]:
                raise InputError(
                    f"Only {counts.min()} calibration rows have {name} = "
                    f"{labels[counts.argmin()]!r}, too few: correct the label, give more such "
                    f"rows, or list the others, as in 'data.bounds={{{name}:[a,b]}}'."
                )

    def _require_enough(self) -> None:
        for split, fewest in FEWEST.items():
            if (count := len(self._rows[split])) < fewest:
                raise InputError(
                    f"data.{split} gets {count} rows and needs at least {fewest}: give more rows, "
                    f"or change the sizes, the group or the selection. {describe(self.counts)}"
                )


def _require_datasets(extended: Any, id: str | None, conditions: Any) -> None:
    if not isinstance(extended, bool):
        raise InputError(f"data.extended must be true or false; got {extended!r}.")
    if extended and id is None:
        raise InputError(
            "With data.extended=true a row is an event: name the column that says which dataset "
            "it belongs to, as in data.id=dataset."
        )
    if extended and as_list(conditions):
        raise InputError("An empty dataset has no value of a condition: give no data.conditions.")


def _mapping(option: str, value: Any) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise InputError(
            f"data.{option} must map names to values, as in '{{name:...}}'; got {value}."
        )
    return {str(name): item for name, item in (value or {}).items()}
