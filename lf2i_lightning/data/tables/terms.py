"""What the user asks of a table: columns, patterns of columns, and expressions."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.expressions import Expression, column
from lf2i_lightning.data.tables.cells import Chunk
from lf2i_lightning.data.tables.files import Files
from lf2i_lightning.data.tables.names import listing, matching
from lf2i_lightning.data.tables.options import as_list


@dataclass(frozen=True)
class Term:
    """A column, or an expression if `derived`. `width` is None unless its cells are arrays."""

    name: str
    derived: bool = False
    width: int | None = None

    @cached_property
    def expression(self) -> Expression:
        return Expression(self.name) if self.derived else column(self.name)

    @property
    def columns(self) -> list[str]:
        return self.expression.columns if self.derived else [self.name]

    @property
    def names(self) -> list[str]:
        """One name for each number that a row gives."""
        if self.width is None:
            return [self.name]
        stem = f"({self.name})" if self.derived else self.name
        return [f"{stem}[{element}]" for element in range(self.width)]

    def values(self, chunk: Chunk) -> np.ndarray:
        return self.expression.values(chunk) if self.derived else chunk.numbers(self.name)

    def matrix(self, chunk: Chunk) -> np.ndarray:
        """`values` as `(N, width)`."""
        values, width = self.values(chunk), self.width or 1
        values = values[:, None] if values.ndim == 1 else values
        if values.shape[1] == width:
            return values
        if len(filled := np.flatnonzero(~np.isnan(values).all(1))):
            chunk.refuse(
                filled[0],
                self.name,
                f"it has {values.shape[1]} values a row where {width} are expected: give cells of "
                f"one length, or choose elements when training, as in '{self.columns[0]}[:2]'",
            )
        return np.full((len(chunk), width), np.nan)


class Filter:
    """The rows for which every expression holds."""

    def __init__(self, expressions: Any = None) -> None:
        self.expressions = [Expression(str(text)) for text in as_list(expressions)]
        self.columns = columns_of(self.expressions)

    def holds(self, chunk: Chunk) -> np.ndarray:
        kept = np.ones(len(chunk), bool)
        for expression in self.expressions:
            kept &= expression.holds(chunk)
        return kept

    def chunks(self, files: Files, columns: Iterable[str]) -> Iterator[tuple[Chunk, np.ndarray]]:
        """The rows that pass, and for each chunk of the file, which those were."""
        for chunk in files.chunks(dict.fromkeys([*columns, *self.columns])):
            kept = self.holds(chunk)
            yield chunk if kept.all() else chunk.take(np.flatnonzero(kept)), kept


def columns_of(terms: Iterable[Term | Expression]) -> list[str]:
    return list(dict.fromkeys(column for term in terms for column in term.columns))


def mentioned(*options: Any) -> list[str]:
    """The names that these options may be asking for, before any file is open."""
    names = [str(text) for option in options for text in as_list(option)]
    for text in list(names):
        with suppress(InputError):
            names += Expression(text).columns
    return names


def find_terms(texts: Any, files: Files, avoid: Collection[str] = ()) -> list[Term]:
    """Each text as a column, or else a pattern (which skips `avoid`), or else an expression."""
    terms: list[Term] = []
    for text in map(str, as_list(texts)):
        is_pattern = "*" in text or "?" in text
        if (name := files.find(text)) is not None:
            terms.append(Term(name))
        elif is_pattern and (names := matching(text, files.names, avoid)):
            terms += [Term(name) for name in names if not name.endswith(".mask")]
        elif _is_expression(text):
            files.require(Expression(text).columns)
            terms.append(Term(text, derived=True))
        elif is_pattern:
            raise InputError(
                f"The pattern {text!r} fits no column of {files.path} that is free to use: it "
                f"has {listing(files.names)}."
            )
        else:
            files.require([text])
    return list(dict.fromkeys(terms))


def with_widths(terms: Sequence[Term], chunks: Iterable[Chunk]) -> list[Term]:
    """The terms, each with the width of the first cells that are not empty."""
    found: dict[Term, Term] = {}
    for chunk in chunks:
        for term in set(terms) - set(found):
            values = term.values(chunk)
            if not np.isnan(values).all():
                found[term] = replace(term, width=values.shape[1] if values.ndim > 1 else None)
        if len(found) == len(terms):
            break
    if empty := [term.name for term in terms if term not in found]:
        raise InputError(f"No row has a value of {listing(empty)}: leave out what is empty.")
    return [found[term] for term in terms]


def _is_expression(text: str) -> bool:
    try:
        return Expression(text).columns not in ([], [text])
    except InputError:
        if "(" in text and " (" not in text:  # more like a call than a name with its unit
            raise
        return False
