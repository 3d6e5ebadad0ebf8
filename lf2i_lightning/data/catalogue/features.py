"""From a table's rows to x, in the same way when training and when evaluating."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.expressions import Expression
from lf2i_lightning.core.limits import MAX_ROW_WIDTH, refuse_above
from lf2i_lightning.data.tables.cells import Chunk
from lf2i_lightning.data.tables.terms import Term, columns_of


def flags_of(name: str) -> str:
    """The name of the column that says where a feature is censored."""
    return f"{name}:censored"


class Censoring:
    """How to tell that a feature's cell is a limit rather than a measurement.

    `rule` is `[lower, upper]`, the fixed ends of what can be measured (None for no end); or an
    expression that holds where the cell is the object's own limit; or None. A cell written as
    <0.3 or >25 is a limit under any rule.
    """

    def __init__(self, name: str, rule: Any) -> None:
        self.name, self.rule = name, rule
        self.flag = Expression(rule) if isinstance(rule, str) else None
        self.lower, self.upper = -np.inf, np.inf
        if rule is not None and self.flag is None:
            try:
                lower, upper = rule
                self.lower = -np.inf if lower is None else float(lower)
                self.upper = np.inf if upper is None else float(upper)
            except (TypeError, ValueError):
                self.lower = np.nan
            if not self.lower < self.upper:
                raise InputError(
                    f"data.censored.{name} must be [lower, upper] with null for an open end, an "
                    f"expression that is true where the cell is a limit, or null; got {rule!r}."
                )

    def unmarked(self, chunk: Chunk) -> tuple[Chunk, np.ndarray]:
        """The chunk without the < and > before this feature's cells; and -1, 0 or 1 for them."""
        column = chunk.columns.get(self.name)
        if column is None or column.type not in (pa.string(), pa.large_string()):
            return chunk, np.zeros(len(chunk))
        below, above = (
            pc.match_substring_regex(column, rf"^\s*{mark}").fill_null(False) for mark in "<>"
        )
        bare = pc.replace_substring_regex(column, r"^\s*[<>]=?", "")
        marks = np.asarray(above, float) - np.asarray(below, float)
        return replace(chunk, columns={**chunk.columns, self.name: bare}), marks

    def apply(self, values: np.ndarray, marks: np.ndarray, chunk: Chunk) -> list[np.ndarray]:
        """The values with limits in place of those beyond, and which are censored."""
        if flagged := (name := flags_of(self.name)) in chunk.columns:
            marks = chunk.numbers(name)
        marks = marks.reshape(len(values), -1) if len(values) else values
        side = (values >= self.upper).astype(float) - (values <= self.lower)
        side = np.where(marks != 0, marks, side)
        if self.flag is not None and not flagged:
            side = np.where((side == 0) & self.flag.holds(chunk)[:, None], 1, side)
        return [np.clip(values, self.lower, self.upper), side]


class Features:
    """x: each term's numbers, followed by its censoring flags if it has any."""

    def __init__(self, terms: Sequence[Term], censored: Mapping[str, Any] | None = None) -> None:
        self.terms = list(terms)
        self.censored = {name: Censoring(name, rule) for name, rule in (censored or {}).items()}
        flags = [rule.flag for rule in self.censored.values() if rule.flag is not None]
        #: The table's columns that are read.
        self.columns = columns_of([*self.terms, *flags])
        #: The names of x's columns.
        self.names: list[str] = []
        for term in self.terms:
            self.names += term.names
            if term.name in self.censored:
                self.names += [flags_of(name) for name in term.names]
        refuse_above(MAX_ROW_WIDTH, len(self.names), "features", "summarise them first")

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Features":
        return cls([Term(**term) for term in saved["terms"]], saved["censored"])

    def as_json(self) -> dict[str, Any]:
        censored = {name: censoring.rule for name, censoring in self.censored.items()}
        return {"terms": [asdict(term) for term in self.terms], "censored": censored}

    def positions(self, names: Iterable[str]) -> list[int]:
        """The columns of x that hold these terms' numbers."""
        chosen, position = set(names), {name: at for at, name in enumerate(self.names)}
        return [position[name] for term in self.terms if term.name in chosen for name in term.names]

    def unmarked(self, chunk: Chunk) -> tuple[Chunk, dict[str, np.ndarray]]:
        marks = {}
        for name, censoring in self.censored.items():
            chunk, marks[name] = censoring.unmarked(chunk)
        return chunk, marks

    def read(self, chunk: Chunk) -> np.ndarray:
        chunk, marks = self.unmarked(chunk)
        parts = []
        for term in self.terms:
            values = term.matrix(chunk)
            if term.name in self.censored:
                parts += self.censored[term.name].apply(values, marks[term.name], chunk)
            else:
                parts.append(values)
        return np.hstack(parts)
