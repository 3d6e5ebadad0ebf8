"""Which guess a law starts from, if any: the one that real pairs move least."""

from collections.abc import Callable
from functools import cache

from torch import Tensor

from lf2i_lightning.calibrators.continuity import lift_of_ties
from lf2i_lightning.calibrators.emulated.emulation import suits_a_lattice
from lf2i_lightning.calibrators.emulated.evaluation import has_moving_ties
from lf2i_lightning.calibrators.emulated.law import Law
from lf2i_lightning.calibrators.emulated.recombining import recombined
from lf2i_lightning.calibrators.emulated.reweighting import by_column, by_row
from lf2i_lightning.calibrators.nulls.quantiles import QuantileTable
from lf2i_lightning.calibrators.problem import Problem

#: Pairs that are worth resampling, and that show a gross error.
TELLING_PAIRS = 4000


def best_law(
    problem: Problem, values: Tensor, guess: QuantileTable | None, scores: bool = False
) -> Law:
    """Of the sample's `values`, from the `guess` or from the pairs alone; with windows.

    Where they are T itself and not `scores`, real values of x may stand in for a poor guess.
    """
    points, lift = problem.points(problem.sample), None if scores else lift_of_ties(problem)
    lifted = cache(lambda: values + lift(problem.sample) if lift else values)

    def fit(table: QuantileTable | None = None) -> Law:
        if table and table.surface.stepped:  # it follows the ties itself
            return Law(problem, points, values, table, scores)
        return Law(problem, points, lifted(), table, scores, lift)

    direct = cache(fit)

    def kept(table: QuantileTable | None) -> list[Law]:
        return [law] if table and _stands(law := fit(table), direct, values, scores) else []

    laws = kept(guess)
    if not (scores or _is_settled(laws)) and _can_resample(problem):
        if has_moving_ties(problem):
            for way in (by_column, by_row):
                if (table := way(problem)) and (table.surface.stepped or not laws):
                    laws += kept(table)
                if _is_settled(laws):
                    break
        elif not laws and (table := recombined(direct())):
            # It is made of the very pairs that a loss would judge it on.
            laws = [law] if (law := fit(table)).move.is_chance else []

    law = min(laws, key=lambda each: each.move.size) if laws else direct()
    if law.guess is not None:
        law.regression.shrink(law.move.share)
        if _takes_a_rival(problem) and not law.guess.table.surface.stepped:
            law.rival = direct().table(most=0)
    law.regression.grow(expects_base=law.guess is not None and law.move.share < 0.5)
    return law


def _stands(law: Law, direct: Callable[[], Law], values: Tensor, scores: bool) -> bool:
    """Only a guess can follow a tied value that moves with θ, or the slight dependence of `scores`
    that decides a worst case. No loss shows that, so there it stands unless it is grossly wrong.
    """
    assert law.guess is not None
    is_needed = scores or law.guess.table.surface.stepped
    return (
        law.move.is_chance or (is_needed and not law.move.is_gross) or law.beats(direct(), values)
    )


def _is_settled(laws: list[Law]) -> bool:
    return any(law.move.is_slight for law in laws)


def _takes_a_rival(problem: Problem) -> bool:
    """A hunt finds a guess's faults itself, and a worst case would seek out the rival's."""
    return not (problem.spare or problem.nuisances) and problem.space.support is None


def _can_resample(problem: Problem) -> bool:
    enough = len(problem.sample) >= TELLING_PAIRS
    return enough and suits_a_lattice(problem) and problem.keeps_whole_rows
