"""T on rows of x that no pair has, or at a θ that is not their own."""

import torch
from torch import Tensor

from lf2i_lightning.calibrators.problem import Problem
from lf2i_lightning.core.batching import in_chunks
from lf2i_lightning.core.distinct import distinct
from lf2i_lightning.statistics.summaries import Summaries, rows_per_chunk

# Ties are sought at this many θ, on a few rows, beside the values of the nearest among some pairs.
_ANCHORS, _GLANCE, _NEAREST, _AMONG = 24, 400, 200, 30_000
_LEVELS = (0.6, 0.98)
# A tie holds at least this probability; and ties, this share of the values between those levels.
_HEAVY, _TIED = 0.01, 0.05


@torch.no_grad()
def evaluate(
    problem: Problem, field: str, draws: Tensor, points: Tensor
) -> tuple[Tensor, Summaries]:
    """T `(nodes, draws)` for emulated `(nodes or 1, draws, width)`, and their summaries."""
    space, conditions = problem.space, list(problem.conditions.columns)
    if field == "x" and conditions:  # they are given, not drawn
        width = draws.shape[2] + len(conditions)
        drawn, draws = draws, draws.new_empty(len(points), draws.shape[1], width)
        given = problem.conditions.from_unit(points[:, len(problem.interest) : problem.known])
        draws[..., [column for column in range(width) if column not in conditions]] = drawn
        draws[..., conditions] = given[:, None]
    rows = summary = draws.flatten(0, 1)
    if field == "x":
        summary = _summarized(problem, rows)
    # Just inside the faces, on which a statistic may be undefined.
    theta = problem.theta_at(points.double().clamp(1e-9, 1 - 1e-9))
    interest = torch.from_numpy(theta[:, None, space.columns(space.interest)])
    values = problem.statistic.score(summary.unflatten(0, draws.shape[:2]), interest)
    return values.expand(len(points), -1), Summaries(summary, rows, rows[:, :0], rows[:, 0])


def _summarized(problem: Problem, rows: Tensor) -> Tensor:
    """Draws of a few counts repeat, and an estimator need read each only once."""
    each: Tensor | slice = slice(None)
    if problem.statistic.summary_cost > 0.3 and rows.shape[1] <= 3 and rows.equal(rows.round()):
        rows, each, _ = distinct(rows)
    return problem.statistic.summarize(rows.reshape(-1, *problem.shape))[each]


def readings(problem: Problem, count: int) -> Tensor:
    """T of the first `count` rows at the θ of the last few pairs: `(count, anchors)`."""
    x, anchors = problem.sample.summaries.x, problem.points(problem.sample[-_ANCHORS:])
    chunk = rows_per_chunk(x.shape[1]) // _ANCHORS
    read = in_chunks(lambda rows: evaluate(problem, "x", x[None, rows], anchors)[0].T, count, chunk)
    return read.nan_to_num(torch.inf)  # a row may be impossible at another θ


def has_moving_ties(problem: Problem) -> bool:
    """Whether T at a fixed θ ties, where it counts, on values that pairs at other θ don't have."""
    if len(problem.sample) < _GLANCE or not problem.keeps_whole_rows:
        return False
    others = problem.sample[-_AMONG:]
    points, values = problem.points(others), others.value
    nearest = torch.cdist(points[-_ANCHORS:], points).topk(_NEAREST, largest=False).indices
    low, high = values[nearest].quantile(values.new_tensor(_LEVELS), 1)
    read = readings(problem, _GLANCE).double()
    anchors = torch.arange(_ANCHORS).expand_as(read)
    _, group, counts = distinct(torch.stack([read, anchors], 2).flatten(0, 1))
    tied = (counts[group] > _HEAVY * len(read)).view_as(read)
    tied &= ~torch.isin(read, values[:-_ANCHORS])
    return bool(tied[(low <= read) & (read <= high)].double().mean() > _TIED)
