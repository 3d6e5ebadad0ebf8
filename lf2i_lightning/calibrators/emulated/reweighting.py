"""The law of a T whose tied values move with θ, on real values of x that are weighted for each θ.

No smooth fit follows such a value, and a threshold a hair under it loses all of its probability.
Real values keep what makes the ties and what a model of x may lose: rounding, censoring, padding.
"""

from torch import Tensor

from lf2i_lightning.calibrators.emulated.emulation import tabulated
from lf2i_lightning.calibrators.emulated.emulators.cells import CellEmulator
from lf2i_lightning.calibrators.emulated.emulators.independent import IndependentEmulator
from lf2i_lightning.calibrators.emulated.evaluation import readings
from lf2i_lightning.calibrators.nulls.quantiles import QuantileTable
from lf2i_lightning.calibrators.problem import Problem

_MOST = 100_000


def by_column(problem: Problem) -> QuantileTable | None:
    """None where the columns are tied, or many and unlike."""
    points, x = _pairs(problem)
    if not IndependentEmulator.suits(points, x):
        return None
    return tabulated(problem, IndependentEmulator(points, x), points).table


def by_row(problem: Problem) -> QuantileTable | None:
    points, x = _pairs(problem)
    return tabulated(problem, CellEmulator(points, x, readings(problem, len(x))), points).table


def _pairs(problem: Problem) -> tuple[Tensor, Tensor]:
    sample = problem.sample[:_MOST]
    return problem.points(sample), sample.summaries.x
