"""Continuity corrections, for a law of T that has steps.

A smooth critical value would run along one, and lose all its mass wherever it dipped below. So the
calibration values are spread upwards over part of a step, which can only raise the quantiles.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from lf2i_lightning.calibrators.problem import Problem, Sample
from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.space import Space
from lf2i_lightning.statistics.summaries import rows_per_chunk

_NEIGHBOURS, _REFERENCES = 32, 20_000
# Of the neighbours: those whose x are tested at a pair's θ, and the ranks that span T's spread.
_TESTED, _LOW, _HIGH = 16, 8, 29
# Values tie within this share of that spread, as sums of the same terms may round apart.
_SAME = 1e-5
# A lift is worth its cost if so many pairs tie with this share of their neighbours, on average.
_GLANCE, _SOME_TIES = 2000, 0.002


def corrected(sample: Sample, space: Space) -> Sample:
    """T + U s / (1 + n), for a uniform U, T's spread s at nearby θ, and a dataset of n events.

    The empty dataset makes a step, as do others that tell little apart from their count.
    """
    if len(sample) < _NEIGHBOURS:
        return sample
    values, spread = sample.value.numpy(), np.empty(len(sample))
    for rows, neighbours in _neighbours(space.to_cube(sample.theta), len(sample), 2**15):
        nearby = values[neighbours]
        spread[rows] = abs(nearby - np.median(nearby, 1, keepdims=True)).mean(1)
    shares = np.random.default_rng(len(sample)).random(len(sample))
    sizes = sample.summaries.x[:, 0].numpy()
    return replace(sample, value=torch.from_numpy(values + shares * spread / (1 + sizes)))


def lift_of_ties(problem: Problem) -> Callable[[Sample], Tensor] | None:
    """Gives (¼ + U/2) s √w for each pair whose T has the probability w at its own θ.

    None where T has no ties to speak of.
    """
    if not problem.keeps_whole_summaries:
        return None
    if _ties(problem, problem.sample, _GLANCE)[0].mean() < _SOME_TIES:
        return None

    def lift(sample: Sample) -> Tensor:
        share, spread = _ties(problem, sample, len(sample))
        return (0.25 + torch.rand_like(spread) / 2) * spread * share.sqrt()

    return lift


@torch.no_grad()
def _ties(problem: Problem, sample: Sample, count: int) -> tuple[Tensor, Tensor]:
    """w and s of the first pairs. The least value of all is never lost, so it counts as no tie."""
    count, summary, values = min(count, len(sample)), sample.summaries.summary, sample.value
    share, spread = values.new_zeros(2, count)
    if len(sample) < _NEIGHBOURS:
        return share, spread
    interest = torch.from_numpy(sample.theta[:, problem.space.columns(problem.space.interest)])
    chunk = max(rows_per_chunk(summary.shape[1]) // _TESTED, 1)
    for rows, found in _neighbours(problem.points(sample).numpy(), count, chunk):
        own, nearby = torch.arange(rows.start, rows.stop)[:, None], torch.from_numpy(found)
        low, high = values[nearby].sort(1).values[:, [_LOW, _HIGH]].T
        spread[rows] = high.maximum(values[rows]) - low
        tested = torch.cat([own, nearby[:, :_TESTED]], 1)
        read = problem.statistic.score(summary[tested], interest[rows, None]).double()
        tied = ((read - read[:, :1]).abs() <= _SAME * spread[rows, None]) & (tested != own)
        # One match is what a fine lattice of values gives, whose steps need no lift.
        share[rows] = (tied.sum(1) - 1).relu().double() / (_TESTED - 1)
    return share * (values[:count] > problem.sample.value.min() + _SAME * spread), spread


def _neighbours(points: np.ndarray, count: int, chunk: int) -> Iterator[tuple[slice, np.ndarray]]:
    """For each chunk of the first `count` points: the numbers of their nearest."""
    tree = KDTree(points[:_REFERENCES])
    return ((rows, tree.query(points[rows], _NEIGHBOURS)[1]) for rows in chunks(count, chunk))
