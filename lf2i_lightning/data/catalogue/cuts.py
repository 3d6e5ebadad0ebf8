"""The parts of a run's filter that observations must pass, as its labelled rows did.

A cut on the labels leaves the law of x given θ as it is. Any other may change it, so a run knows
nothing of the rows that fail one.
"""

import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.expressions import Expression, column
from lf2i_lightning.data.catalogue.labels import Labels
from lf2i_lightning.data.tables.cells import Chunk
from lf2i_lightning.data.tables.options import FileOptions
from lf2i_lightning.data.tables.terms import Filter, Term, columns_of

log = logging.getLogger(__name__)


def cuts_of(
    rows: Filter, labels: Labels, features: Collection[str], spell: Callable[[str], str]
) -> list[str]:
    """`spell` gives the one spelling of each column, and `features` are the columns behind x."""
    inputs = {spell(name): name for name in features}
    truths = {spell(name) for name in labels.columns} - set(inputs)

    def spelled(expression: Expression) -> Expression:
        return expression.renaming({name: spell(name) for name in expression.columns})

    parameters = {spelled(term.expression): Expression("0") for term in labels.terms}
    cuts = []
    for cut in (spelled(part) for whole in rows.expressions for part in whole.conjuncts()):
        if not truths & set(cut.columns):
            cuts.append(cut.renaming(inputs).text)
        elif mixed := set(cut.replacing(parameters).columns) & set(inputs):
            raise InputError(
                f"The filter {cut.text!r} ties the feature {min(mixed)!r} to a parameter. New "
                "observations can't be cut alike, so their sets would not cover: leave it out, or "
                "apply it to the training rows alone with data.selection."
            )
        elif others := set(cut.columns) - truths - set(inputs):
            log.warning(
                f"The filter {cut.text!r} ties {min(others)!r} to a parameter, and observations "
                "can't be cut alike. If that column depends on the features, as an estimate made "
                "from them does, the sets will not cover: move the cut to data.selection."
            )
    return cuts


def linear_weights(name: str, terms: Sequence[Term]) -> dict[Term, float] | None:
    """How a column follows from terms, as r does from r-i and i; None if it is no sum of them."""
    derived = [term for term in terms if term.derived]
    inputs = columns_of(derived)
    if name not in inputs:
        return None
    related = [*derived, *(term for term in terms if not term.derived and term.name in inputs)]
    probe = np.random.default_rng(0).uniform(1, 2, (len(inputs), 2 * len(related) + 8))
    cells = dict(zip(inputs, map(pa.array, probe), strict=True))
    chunk, basis = Chunk(cells, np.arange(probe.shape[1]), "row", Path(), FileOptions()), {}
    for term in related:
        with suppress(InputError):  # it reads arrays
            if term.width is None and np.isfinite(values := term.values(chunk)).all():
                basis[term] = values
    if not basis:
        return None
    matrix, target = np.column_stack(list(basis.values())), probe[inputs.index(name)]
    weights = np.linalg.lstsq(matrix, target)[0]
    if not np.allclose(matrix @ weights, target, rtol=1e-12, atol=0):
        return None
    return {term: w for term, w in zip(basis, weights, strict=True) if abs(w) > 1e-9}


def weighted_sum(weights: dict[Term, float], chunk: Chunk) -> np.ndarray:
    """To ten digits, so that rounding moves no value across a cut."""
    parts = np.array([weight * chunk.numbers(term.name) for term, weight in weights.items()])
    scale = 10.0 ** (10 - np.ceil(np.log10(abs(parts).max(0).clip(1e-290, 1e290))))
    with np.errstate(invalid="ignore"):
        return np.round(parts.sum(0) * scale) / scale


def without_cuts_on(cuts: Sequence[str], keys: Collection[str]) -> list[str]:
    """A cut on a dataset's id leaves out that dataset, and says nothing of any other's events."""
    return [cut for cut in cuts if not set(Expression(cut).columns) <= set(keys)]


def computed(cut: Expression, terms: Sequence[Term]) -> Expression:
    """The cut on these terms' own columns, wherever it repeats their expressions."""
    return cut.replacing({term.expression: column(term.name) for term in terms})
