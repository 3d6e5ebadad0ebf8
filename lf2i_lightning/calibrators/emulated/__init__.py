"""The default calibrator. `docs/method.md` gives the construction in formulas.

1. `emulation`: a first guess at the law of T given θ, from an emulator of x. Where none fits,
   `recombining` real rows may give one, or `reweighting` them if T has ties; see `choosing`.
2. `law`: a Bayesian regression of it on real pairs, raised by the fit's own uncertainty.
3. With nuisances, the same for T's p-value at their estimate, and then the worst case over them.
4. `hunting`: with a simulator, more pairs where coverage may be least, and the regression again.
   They repeat each θ, which measures any error too fine for it, and raises the thresholds there.
   For labelled pairs along many axes, `rehearsal` does that with the emulator.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from lf2i_lightning.calibrators.base import Calibrator, Null
from lf2i_lightning.calibrators.emulated.choosing import TELLING_PAIRS, best_law
from lf2i_lightning.calibrators.emulated.emulation import emulate
from lf2i_lightning.calibrators.emulated.hunting import hunt, simulated
from lf2i_lightning.calibrators.emulated.law import Law
from lf2i_lightning.calibrators.emulated.rehearsal import rehearsed
from lf2i_lightning.calibrators.nulls.combined import WorstOf
from lf2i_lightning.calibrators.nulls.profile import Profile
from lf2i_lightning.calibrators.nulls.quantiles import TOP, QuantileTable
from lf2i_lightning.calibrators.nulls.surfaces import NearestSurface, Nodes
from lf2i_lightning.calibrators.nulls.tables import TableNull, ranks, worst_case
from lf2i_lightning.calibrators.problem import Problem, Sample
from lf2i_lightning.calibrators.sparsity import margin_or_nothing
from lf2i_lightning.core.batching import in_chunks
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.seeds import stream

RULES = ("pivot", "maximum", "average", "plug_in")


class Emulated(Calibrator):
    """Emulate the null, and correct it on real pairs. `nuisances` says how they are removed:

    - `pivot`: score T at their estimate, then take the worst case over them. Valid and tight.
    - `maximum`: the largest critical value over them. Valid, and wider.
    - `average`: pool them. Right on average only.
    - `plug_in`: the critical value at their estimate. Approximate.
    """

    upfront = 0.5

    def __init__(self, nuisances: str = "pivot") -> None:
        if nuisances not in RULES:
            raise InputError(f"nuisances must be one of {list(RULES)}; got {nuisances!r}.")
        self.rule = nuisances
        self.repairs = nuisances in ("pivot", "maximum")

    def fit(self, problem: Problem) -> Null:
        problem = replace(problem, pooled=self.rule == "average")
        sample = problem.sample
        if problem.dimensions == 0:
            nowhere, seed = torch.zeros(problem.spare, 0), stream(problem.seed, "round", 0)
            more = [simulated(problem, nowhere, seed)] if problem.spare else []
            return ranks(Sample.join([sample, *more]).value)

        if not problem.nuisances or self.rule == "maximum":
            law = _fitted(problem, _values, emulate(problem, profiled=False).table)
            return TableNull(_worst(law, problem))

        emulation = emulate(problem, profiled=True)
        guess, profile = emulation.table, emulation.profile
        if self.rule == "plug_in":
            tables = _tables(_fitted(problem, _values, guess), problem)
            return TableNull(tables, profile, len(tables))

        if guess is None or _is_gross(guess, problem):
            pivot, pivoted = _pivot(problem, profile), None
        else:
            pivot, pivoted = TableNull([guess], profile, 1), emulation.pivoted
        first = pivot.tables
        # A stepped table holds the score's ties. Any other law needs them scattered.
        scores = partial(_scores, pivot, problem, spread=not pivot.ragged)
        law = _fitted(problem, scores, pivoted, scores=True)
        return TableNull([*first, *_worst(law, problem)], profile, len(first))

    def repair(self, null: Null, problem: Problem) -> Null:
        """The same regression on the scores of `null`, where it raises their quantiles."""
        assert isinstance(null, TableNull)
        if problem.dimensions == 0:
            return WorstOf([null, ranks(problem.sample.value)])
        values = _scores(null, problem, problem.sample, spread=True)
        law = Law(problem, problem.points(problem.sample), values, scores=True)
        law.regression.grow(expects_base=True)
        # `null` has the margin of a worst case already.
        tables = [*null.tables, *_worst(law, problem, cautious=False)]
        return WorstOf([null, TableNull(tables, null.profile, null.profiled)])


def _values(sample: Sample) -> Tensor:
    return sample.value


def _is_gross(guess: QuantileTable, problem: Problem) -> bool:
    """A few pairs can tell."""
    sample = problem.sample[:TELLING_PAIRS]
    return Law(problem, problem.points(sample), sample.value, guess).move.is_gross


def _pivot(problem: Problem, profile: Profile | None) -> TableNull:
    """T's score at ν̂; and then that one's, which makes up for an estimate that is blurred.

    Each fit adds noise that its own pairs can't show, so the second takes a simulator's fresh ones.
    """
    sample, points = problem.sample, problem.points(problem.sample)
    tables = Law(problem, points, sample.value).tables()
    if problem.spare:
        scores = _scores(TableNull(tables, profile, len(tables)), problem, sample, spread=True)
        tables.append(Law(problem, points, scores, scores=True).table())
    return TableNull(tables, profile, len(tables))


def _scores(null: TableNull, problem: Problem, sample: Sample, spread: bool) -> Tensor:
    def of(rows: slice) -> Tensor:
        part = sample[rows]
        at = problem.points(part)[:, : problem.known].unbind(1)
        return null.normal_score(part.value, at, null.context(part.summaries), spread)

    return in_chunks(of, len(sample), 2**15)


def _fitted(
    problem: Problem,
    values_of: Callable[[Sample], Tensor],
    guess: QuantileTable | None,
    scores: bool = False,
) -> Law:
    """The law of a value, on the pairs at hand; and then on the rest of the budget, or on draws."""
    law = best_law(problem, values_of(problem.sample), guess, scores)
    if problem.spare:
        hunt(law, values_of)
    elif not scores and (repeats := rehearsed(law)):
        law.allow_for(repeats)
    return law


def _tables(law: Law, problem: Problem, cautious: bool = True) -> list[QuantileTable]:
    """With a last margin wherever the pairs leave part of a declared space thin or empty."""
    tables = law.tables(cautious and bool(problem.nuisances))
    if problem.space.support is not None:
        return tables
    nodes = Nodes.about(min(1024, 65**problem.dimensions), problem.dimensions)
    points = problem.points(problem.sample).numpy()
    margin = margin_or_nothing(
        points, problem.snapped(nodes.points).numpy(), problem.parameter_axes
    )
    if not margin.any():
        return tables
    knots = torch.tensor([-TOP, TOP], dtype=torch.float64)
    values = (knots + torch.from_numpy(margin)[:, None]).float()
    surface = nodes.surface(values) if nodes.axes else NearestSurface(nodes.points, values)
    return [*tables, QuantileTable(surface, knots)]


def _worst(law: Law, problem: Problem, cautious: bool = True) -> list[QuantileTable]:
    tables = _tables(law, problem, cautious)
    return [worst_case(tables, problem)] if problem.nuisances else tables
