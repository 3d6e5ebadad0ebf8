"""Which of a catalogue's columns are parameters, features and conditions."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.catalogue.features import Features
from lf2i_lightning.data.catalogue.labels import Labels
from lf2i_lightning.data.tables.cells import Chunk
from lf2i_lightning.data.tables.files import Files
from lf2i_lightning.data.tables.names import listing, matching
from lf2i_lightning.data.tables.options import as_list
from lf2i_lightning.data.tables.terms import Filter, Term, columns_of, find_terms, with_widths


class ColumnRoles:
    """The user's choice of columns, matched to an open table."""

    def __init__(self, files: Files, rows: Filter) -> None:
        self.files, self.filter = files, rows

    def labels(self, parameters: Any, categorical: Any, bounds: Mapping[str, Any]) -> Labels:
        """A parameter keeps the user's spelling, as `bounds` and `interest` use it."""
        terms = [
            term
            for text in map(str, as_list(parameters))
            for term in ([Term(text)] if self.files.find(text) else find_terms(text, self.files))
        ]
        if len(set(terms)) < len(terms):
            raise InputError(f"data.parameters names a column twice: {as_list(parameters)}.")
        first = next(self._chunks(terms))
        declared = among("categorical", categorical, terms)
        categories: dict[str, list[str] | None] = {}
        for term in terms:
            bound = as_list(bounds.get(term.name))
            listed = bool(bound) and all(isinstance(label, str | bool) for label in bound)
            if (
                listed
                or term.name in declared
                or (not term.derived and first.holds_text(term.name))
            ):
                categories[term.name] = [_label(label) for label in bound] or None
        numeric = [term for term in terms if term.name not in categories]
        sized = dict(zip(numeric, with_widths(numeric, self._chunks(numeric)), strict=True))
        return Labels([sized.get(term, term) for term in terms], categories)

    def features(
        self,
        features: Any,
        conditions: Any,
        censored: Mapping[str, Any],
        exclude: Any,
        labels: Labels,
        keys: Collection[str],
    ) -> tuple[Features, list[str]]:
        """The features with the conditions among them, and the conditions' names.

        No pattern takes a label, one of `keys` (the id and the group), or what `exclude` names.
        """
        avoid = self._own_names([*labels.columns, *keys])
        avoid |= {term.name for term in find_terms(exclude, self.files)}
        given = find_terms(conditions, self.files, avoid)
        terms = list(dict.fromkeys([*find_terms(features, self.files, avoid), *given]))
        rules = {
            name: rule for text, rule in censored.items() for name in among("censored", text, terms)
        }
        bare = Features(terms, rules)
        first = bare.unmarked(next(self._chunks([*terms, *labels.terms])))[0]
        for term in terms:
            if not term.derived and first.holds_text(term.name) and not _is_truth(first, term.name):
                raise InputError(
                    f"The feature {term.name!r} holds text: leave it out with data.exclude, or "
                    f"turn it into a number, as in \"{term.name}=='a'\"."
                )
        terms = with_widths(terms, (bare.unmarked(chunk)[0] for chunk in self._chunks(terms)))
        self._refuse_leaks(terms, labels, first)
        names = [term.name for term in given]
        if wide := [term.name for term in terms if term.name in names and (term.width or 1) > 1]:
            raise InputError(
                f"A condition is one number a row, and {wide[0]!r} is an array: choose an element "
                f"or reduce it, as in 'median({wide[0]})'."
            )
        return Features(terms, rules), names

    def _own_names(self, columns: Sequence[str]) -> set[str]:
        return set(map(self.files.spelling, columns))

    def _chunks(self, terms: Sequence[Term]) -> Iterator[Chunk]:
        if not terms:
            return
        chunks = (chunk for chunk, _ in self.filter.chunks(self.files, columns_of(terms)) if chunk)
        if (first := next(chunks, None)) is None:
            cause = " that passes data.filter" if self.filter.expressions else ""
            raise InputError(f"{self.files.path} has no row{cause}: give labelled rows.")
        yield first
        yield from chunks

    def _refuse_leaks(self, terms: Sequence[Term], labels: Labels, chunk: Chunk) -> None:
        for label in labels.terms:
            truth = None if label.name in labels.categories else label.matrix(chunk)
            for term in terms:
                if self._own_names(label.columns) <= self._own_names(term.columns):
                    raise InputError(
                        f"{term.name!r} can't be a feature or a condition, as it holds the "
                        f"parameter {label.name!r}, which new observations lack: leave it out."
                    )
                if truth is not None and _is_copy(term.matrix(chunk), truth):
                    raise InputError(
                        f"The feature {term.name!r} is a copy of the parameter {label.name!r}: "
                        f"leave it out, as with 'data.exclude=[{term.name}]'."
                    )


def among(option: str, texts: Any, terms: Sequence[Term]) -> list[str]:
    """The names of the terms that an option's names and patterns pick."""
    names, chosen = [term.name for term in terms], []
    for text in map(str, as_list(texts)):
        if not (found := [text] if text in names else matching(text, names)):
            raise InputError(f"data.{option} has {text!r}, which is not among {listing(names)}.")
        chosen += found
    return chosen


def _label(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _is_truth(chunk: Chunk, name: str) -> bool:
    words = chunk.words(name).drop_null().unique().to_pylist()
    return {word.lower() for word in words} <= {"true", "false"}


def _is_copy(values: np.ndarray, truth: np.ndarray) -> bool:
    if values.shape != truth.shape:
        return False
    known = np.isfinite(truth)
    return known.sum() > 20 and np.allclose(
        values[known], truth[known], rtol=0, atol=1e-6 * truth[known].std()
    )
