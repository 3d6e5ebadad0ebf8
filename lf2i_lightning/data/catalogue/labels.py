"""From a table's rows to θ."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.limits import MAX_CALIBRATED_PARAMETERS, MAX_CATEGORIES, refuse_above
from lf2i_lightning.data.tables.cells import Chunk
from lf2i_lightning.data.tables.names import canonical
from lf2i_lightning.data.tables.terms import Term, columns_of

#: The index of a label that is not among the declared categories: outside every space.
UNKNOWN = -1


class Labels:
    """θ, with NaN for a missing label and its index for a category.

    `categories` maps each categorical parameter to its labels, or to None to learn them.
    """

    def __init__(
        self, terms: Sequence[Term], categories: Mapping[str, Sequence[str] | None]
    ) -> None:
        self.terms, self.columns = list(terms), columns_of(terms)
        self.names = [name for term in terms for name in term.names]
        refuse_above(MAX_CALIBRATED_PARAMETERS, len(self.names), "parameters", "choose fewer")
        self.categories = {name: list(labels or ()) for name, labels in categories.items()}
        self.learning = [name for name, labels in categories.items() if labels is None]

    @classmethod
    def from_json(cls, saved: Any, categories: Mapping[str, Sequence[str]]) -> "Labels":
        return cls([Term(**term) for term in saved], categories)

    def as_json(self) -> list[dict[str, Any]]:
        return [asdict(term) for term in self.terms]

    def read(self, chunk: Chunk) -> np.ndarray:
        return np.column_stack(
            [
                self._indices(term, chunk) if term.name in self.categories else term.matrix(chunk)
                for term in self.terms
            ]
        )

    def sort_categories(self, thetas: Sequence[np.ndarray]) -> None:
        """End the learning, and renumber `thetas` in place, so that row order doesn't matter."""
        for name in self.learning:
            labels, column = self.categories[name], self.names.index(name)
            if len(labels) < 2:
                raise InputError(f"{name} has only the labels {labels}: it needs two or more.")
            if len(set(map(_loosely, labels))) < len(labels):
                raise InputError(
                    f"Some labels of {name} differ only in case, spacing or a full stop, "
                    f"{sorted(labels)}: list the categories, as in 'data.bounds={{{name}:[a,b]}}', "
                    "and any other spelling counts as the listed one."
                )
            ranks = np.argsort(np.argsort(labels))
            for theta in thetas:
                theta[:, column] = ranks[theta[:, column].astype(int)]
            labels.sort()
        self.learning = []

    def _indices(self, term: Term, chunk: Chunk) -> np.ndarray:
        if term.derived:
            numbers = term.matrix(chunk)[:, 0]
            chunk = replace(chunk, columns={term.name: pa.array(numbers, from_pandas=True)})
        labels = self.categories[term.name]
        encoded = chunk.words(term.name, keep=labels).dictionary_encode()
        seen = [normalize("NFC", label) for label in encoded.dictionary.to_pylist()]
        if term.name in self.learning:
            new = set(seen) - set(labels)
            remedy = "merge the rare ones, or correct the column if it should hold numbers"
            refuse_above(MAX_CATEGORIES, len(labels) + len(new), f"labels of {term.name}", remedy)
            labels += sorted(new)
        loose = {_loosely(label): number for number, label in enumerate(labels)}
        indices = [
            labels.index(label) if label in labels else loose.get(_loosely(label), UNKNOWN)
            for label in seen
        ]
        return np.array([*indices, np.nan])[encoded.indices.fill_null(len(seen)).to_numpy()]


def _loosely(label: str) -> str:
    return canonical(label).rstrip(".")
