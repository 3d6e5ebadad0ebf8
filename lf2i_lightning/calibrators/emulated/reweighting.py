"""The law of T on real values of x that are weighted for each θ, where no model of x fits.

They keep what a model may lose: rounding, censoring, padding, and the ties in T that those make.
No smooth fit follows a tied value that moves with θ, and a threshold a hair under it loses all
of its probability.
"""

import torch
from torch import Tensor

from lf2i_lightning.calibrators.emulated.emulation import evaluate, tabulated
from lf2i_lightning.calibrators.emulated.emulators.cells import CellEmulator
from lf2i_lightning.calibrators.emulated.emulators.independent import IndependentEmulator
from lf2i_lightning.calibrators.nulls.quantiles import QuantileTable
from lf2i_lightning.calibrators.problem import Problem
from lf2i_lightning.core.batching import in_chunks
from lf2i_lightning.core.distinct import distinct
from lf2i_lightning.statistics.summaries import rows_per_chunk

_MOST = 100_000
# T is read at this many θ; first on a few rows, and beside the values of the nearest pairs.
_ANCHORS, _GLANCE, _NEAREST = 24, 400, 200
_LEVELS = (0.6, 0.98)
# A tie holds at least this probability; and ties, this share of the values between those levels.
_HEAVY, _TIED = 0.01, 0.05


def by_column(problem: Problem) -> QuantileTable | None:
    """None where the columns are many and unlike."""
    points, x = _pairs(problem)
    if not IndependentEmulator.suits(points, x):
        return None
    return tabulated(problem, IndependentEmulator(points, x), points).table


def by_row(problem: Problem) -> QuantileTable | None:
    points, x = _pairs(problem)
    return tabulated(problem, CellEmulator(points, x, _readings(problem, len(x))), points).table


def has_moving_ties(problem: Problem) -> bool:
    """Whether T at a fixed θ ties, where it counts, on values that pairs at other θ don't have."""
    points, values = _pairs(problem)[0], problem.sample.value[:_MOST]
    nearest = torch.cdist(points[-_ANCHORS:], points).topk(_NEAREST, largest=False).indices
    low, high = values[nearest].quantile(values.new_tensor(_LEVELS), 1)
    readings = _readings(problem, _GLANCE)
    anchors = torch.arange(_ANCHORS).expand_as(readings)
    _, group, counts = distinct(torch.stack([readings, anchors], 2).flatten(0, 1))
    tied = (counts[group] > _HEAVY * len(readings)).view_as(readings)
    tied &= ~torch.isin(readings, values[:-_ANCHORS])
    return bool(tied[(low <= readings) & (readings <= high)].double().mean() > _TIED)


def _pairs(problem: Problem) -> tuple[Tensor, Tensor]:
    sample = problem.sample[:_MOST]
    return problem.points(sample), sample.summaries.x


def _readings(problem: Problem, count: int) -> Tensor:
    """T of the first rows at the last pairs' θ: `(count, anchors)`."""
    points, x = _pairs(problem)

    def of(rows: slice) -> Tensor:
        return evaluate(problem, "x", x[None, rows], points[-_ANCHORS:])[0].T

    return in_chunks(of, count, rows_per_chunk(x.shape[1]) // _ANCHORS)
