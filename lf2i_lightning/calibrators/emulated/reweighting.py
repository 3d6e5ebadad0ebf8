"""The law of a T whose tied values move with θ, from real rows that are weighted for each θ.

No smooth fit follows such a value, and a threshold a hair under it loses all of its probability.
A model of x may not keep the tie, as for a padded list of a few events. Real rows do.
"""

import torch
from torch import Tensor

from lf2i_lightning.calibrators.emulated.emulation import evaluate, suits_a_lattice, tabulated
from lf2i_lightning.calibrators.emulated.emulators.cells import CellEmulator
from lf2i_lightning.calibrators.nulls.quantiles import QuantileTable
from lf2i_lightning.calibrators.problem import Problem
from lf2i_lightning.core.batching import in_chunks
from lf2i_lightning.core.distinct import distinct
from lf2i_lightning.statistics.summaries import rows_per_chunk

_FEWEST, _MOST = 4000, 100_000
# T is read at this many θ; first on a few rows, and beside the values of the nearest pairs.
_ANCHORS, _GLANCE, _NEAREST = 24, 400, 200
_LEVELS = (0.6, 0.98)
# A tie holds at least this probability; and ties, this share of the values between those levels.
_HEAVY, _TIED = 0.01, 0.05


def reweighted(problem: Problem) -> QuantileTable | None:
    """None without such ties."""
    x = problem.sample.summaries.x[:_MOST]
    if len(x) < _FEWEST or not (suits_a_lattice(problem) and problem.keeps_whole_rows):
        return None
    points = problem.points(problem.sample[:_MOST])

    def readings(count: int) -> Tensor:
        def of(rows: slice) -> Tensor:
            return evaluate(problem, "x", x[None, rows], points[-_ANCHORS:])[0].T

        return in_chunks(of, count, rows_per_chunk(x.shape[1]) // _ANCHORS)

    if not _has_moving_ties(readings(_GLANCE), points, problem.sample.value[:_MOST]):
        return None
    return tabulated(problem, CellEmulator(points, x, readings(len(x))), points).table


def _has_moving_ties(readings: Tensor, points: Tensor, values: Tensor) -> bool:
    nearest = torch.cdist(points[-_ANCHORS:], points).topk(_NEAREST, largest=False).indices
    low, high = values[nearest].quantile(values.new_tensor(_LEVELS), 1)
    anchors = torch.arange(_ANCHORS).expand_as(readings)
    _, group, counts = distinct(torch.stack([readings, anchors], 2).flatten(0, 1))
    # A value that pairs at other θ have too stays where it is.
    tied = (counts[group] > _HEAVY * len(readings)).view_as(readings)
    tied &= ~torch.isin(readings, values[:-_ANCHORS])
    return bool(tied[(low <= readings) & (readings <= high)].double().mean() > _TIED)
