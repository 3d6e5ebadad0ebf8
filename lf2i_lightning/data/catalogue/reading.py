"""A saved run's way from a table to x, applied to observations in whatever form they come."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.expressions import Expression
from lf2i_lightning.data.catalogue.cuts import computed, linear_weights, weighted_sum
from lf2i_lightning.data.catalogue.features import Features, flags_of
from lf2i_lightning.data.tables.cells import Chunk
from lf2i_lightning.data.tables.columns import as_column
from lf2i_lightning.data.tables.files import Files
from lf2i_lightning.data.tables.names import listing
from lf2i_lightning.data.tables.options import FileOptions
from lf2i_lightning.data.tables.terms import Term, columns_of, find_terms, with_widths


class FeatureReader:
    """A run's features and cuts, matched to an open table.

    Each feature is computed from the columns that it was in training or, where those are lacking
    or the table `is_x`, taken from a column of its own name. `sources` maps any of the run's
    names to what stands for it here. `files` has the run's missing-value rules and the user's;
    `own` has the user's alone, which are all that apply to a number already computed.
    """

    def __init__(
        self,
        features: Features,
        cuts: Sequence[Expression],
        files: Files,
        own: FileOptions,
        sources: Mapping[str, Term],
        is_x: bool = False,
    ) -> None:
        self.names, self._files, self._own, self._sources = features.names, files, own, sources
        self._stacked: dict[str, list[str]] = {}
        self._flagged = [
            term.name
            for term in features.terms
            if term.name in features.censored
            and self._gather(flags_of(term.name), list(map(flags_of, term.names)))
        ]
        is_x = is_x or bool(self._flagged)  # a limit can't be told from its value again
        self._computed = [
            term
            for term in features.terms
            if (not term.derived or is_x or term.name in sources or not self._has(*term.columns))
            and self._gather(term.name, term.names)
            and term.derived
        ]
        terms = [replace(t, derived=False) if t in self._computed else t for t in features.terms]
        rules = {name: censoring.rule for name, censoring in features.censored.items()}
        rules |= {name: None for name in self._flagged if isinstance(rules[name], str)}
        self._features, self._terms = Features(terms, rules), features.terms
        self._summed: dict[str, dict[Term, float]] = {}
        #: The cuts that the table has too few columns for.
        self.unchecked: list[Expression] = []
        self._cuts = self._usable(cuts, features, is_x)

        flags = list(map(flags_of, self._flagged))
        asked = [*self._features.columns, *flags, *columns_of(cut for cut, _ in self._cuts)]
        asked = [part for name in asked for part in self._stacked.get(name, [name])]
        self._asked = [name for name in dict.fromkeys(asked) if name not in self._summed]
        #: The table's columns that are read.
        self.columns = columns_of(sources.get(name, Term(name)) for name in self._asked)

    def read(self, chunk: Chunk) -> np.ndarray:
        return self._features.read(self._in_run_names(chunk))

    def unmarked(self, chunk: Chunk) -> tuple[Chunk, dict[str, np.ndarray]]:
        return self._features.unmarked(self._in_run_names(chunk))

    def failing(self, chunk: Chunk) -> np.ndarray:
        """The rows that training would have left out."""
        failing = np.zeros(len(chunk), bool)
        chunk = self.unmarked(chunk)[0] if self._cuts else chunk
        for cut, must_be_known in self._cuts:
            truth = cut.truth(chunk)
            fails = truth != 1 if must_be_known else truth == 0
            for name in set(cut.columns) & set(self._flagged):  # the value cut on is lost
                fails &= ~chunk.numbers(flags_of(name)).reshape(len(chunk), -1).any(1)
            failing |= fails
        return failing

    def _has(self, *names: str) -> bool:
        # A column that was given another role no longer goes by its own name.
        taken = {term.name for term in self._sources.values()}
        return all(
            name in self._sources
            or name in self._stacked
            or self._files.find(name) not in {None, *taken}
            for name in names
        )

    def _gather(self, name: str, elements: list[str]) -> bool:
        """Whether the table has `name`, as one column or as one for each element."""
        if not self._has(name) and self._has(*elements):
            self._stacked[name] = elements
        return self._has(name)

    def _usable(
        self, cuts: Sequence[Expression], features: Features, is_x: bool
    ) -> list[tuple[Expression, bool]]:
        """Each cut as this table can have it, and whether a missing value fails it."""
        usable = []
        plain = [term for term in features.terms if term.name not in features.censored]
        for cut in cuts:
            on_features = set(cut.columns) <= set(features.columns)
            if is_x or not self._has(*cut.columns):
                cut = computed(cut, self._computed)
            at_hand = [term for term in plain if not term.derived or term in self._computed]
            sums = {
                name: linear_weights(name, at_hand) for name in cut.columns if not self._has(name)
            }
            if all(sums.values()):
                self._summed |= sums  # type: ignore[arg-type]
                usable.append((cut, on_features and not sums))
            else:
                self.unchecked.append(cut)
        return usable

    def _in_run_names(self, chunk: Chunk) -> Chunk:
        ready = {name for term in self._computed for name in (term.name, *term.names)}
        whole = {part: name for name, parts in self._stacked.items() for part in parts}
        columns = dict(chunk.columns)
        nulls: dict[str, list[Any]] = {}
        for name in self._asked:
            source, has_rule = (
                self._sources.get(name),
                name not in ready and ":censored" not in name,
            )
            if source is None and has_rule and name not in whole:
                continue
            source = source or Term(name)
            rule = chunk.nulls_of(whole.get(name, name)) if has_rule else []
            if source.derived:  # the rules are for the cells that it reads
                inputs = next((term.columns for term in self._terms if term.name == name), [])
                rule = [*rule, *(null for each in inputs for null in chunk.nulls_of(each))]
                rules = {each: rule + self._own.nulls_of(each) for each in source.columns}
                columns[name], nulls[name] = (
                    as_column(source.values(replace(chunk, nulls=rules))),
                    [],
                )
            else:
                columns[name] = chunk.columns[source.name]
                nulls[name] = rule + self._own.nulls_of(source.name)
        chunk = replace(chunk, columns=columns, nulls=nulls)
        for name, parts in self._stacked.items():
            columns[name], nulls[name] = (
                as_column(np.column_stack([*map(chunk.numbers, parts)])),
                [],
            )
        for name, weights in self._summed.items():
            columns[name], nulls[name] = as_column(weighted_sum(weights, chunk)), []
        return chunk


def sources_of(
    asked: Any, features: Features, files: Files, avoid: Collection[str]
) -> dict[str, Term]:
    """What `features=` puts in place of the run's names. It maps them, or lists in their order."""
    names = [term.name for term in features.terms]
    if isinstance(asked, Mapping):
        known = list(dict.fromkeys([*features.columns, *names, *features.names]))
        found = {str(name): find_terms(text, files) for name, text in asked.items()}
        if wrong := [name for name, terms in found.items() if name not in known or len(terms) != 1]:
            raise InputError(
                f"features must map some of the run's {listing(known)} to one column or "
                f"expression each, and doesn't for {wrong[0]!r}."
            )
        sources = {name: terms[0] for name, terms in found.items()}
    else:
        sources = _in_order(find_terms(asked, files, avoid), features, files)
    for term in features.terms:  # the run's own expression, in other names, renames its columns
        given = sources.get(term.name, term)
        renamed = dict(zip(term.columns, given.columns, strict=False))
        alike = term.expression.renaming(renamed).text == given.expression.renaming({}).text
        if term.derived and given is not term and alike:
            del sources[term.name]
            sources = {old: Term(new) for old, new in renamed.items()} | sources
    return sources


def _in_order(given: Sequence[Term], features: Features, files: Files) -> dict[str, Term]:
    orders = [[term.name for term in features.terms], features.names]
    if not any(term.derived for term in given):
        orders.append(features.columns)
    fitting = list({tuple(order) for order in orders if len(order) == len(given)})
    if len(fitting) > 1:
        first, second = sorted(fitting)[:2]
        raise InputError(
            f"features may stand for the run's {listing(first)} or for its {listing(second)}: "
            f"say which is which, as in 'features={{{features.columns[0]}:{given[0].name}}}'."
        )
    if fitting:
        return dict(zip(fitting[0], given, strict=True))
    sized = with_widths(given, files.chunks(columns_of(given)))
    elements = [
        term if term.width is None else Term(f"({term.expression.text})[{at}]", derived=True)
        for term in sized
        for at in range(term.width or 1)
    ]
    if len(elements) != len(features.names):
        raise InputError(
            f"This run reads {listing(features.columns)}, and {listing(columns_of(given))} give "
            f"{len(elements)} numbers a row: list one column for each, in order, with "
            "features=[a,b,...]."
        )
    return dict(zip(features.names, elements, strict=True))
