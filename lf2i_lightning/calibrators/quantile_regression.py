"""The classical LF2I calibrator: regress quantiles of T on θ."""

import torch
from torch import Tensor

from lf2i_lightning.calibrators.base import Calibrator, Null
from lf2i_lightning.calibrators.nulls.quantiles import (
    COARSE,
    KNOTS,
    QuantileTable,
    fine_quantiles,
)
from lf2i_lightning.calibrators.nulls.scales import Squash
from lf2i_lightning.calibrators.nulls.surfaces import NetworkSurface, Nodes
from lf2i_lightning.calibrators.nulls.tables import ranks, without_nuisances
from lf2i_lightning.calibrators.problem import Problem
from lf2i_lightning.networks.fitting import descend


class QuantileRegression(Calibrator):
    """One network for all levels, on the pinball loss. Nuisances take their worst case."""

    def __init__(self, steps: int = 2000, width: int = 64) -> None:
        self.steps, self.width = steps, width

    def fit(self, problem: Problem) -> Null:
        sample = problem.sample
        if problem.dimensions == 0:
            return ranks(sample.value)
        squash, points = Squash.of(sample.value), problem.points(sample)
        y, levels = squash(sample.value).float()[:, None], torch.special.ndtr(KNOTS).float()
        # Each quantile's loss is weighed up by its rarity, or the tails would hardly move.
        weights = (levels * (1 - levels)).clamp(min=10 / len(y)).rsqrt()
        network = NetworkSurface(problem.dimensions, len(KNOTS), self.width)
        pooled = fine_quantiles(y.T)[:, COARSE]
        network.start_from(pooled.expand(2, -1), y.std().clamp(min=1e-6).expand(2, 1))
        network.scaling[1] = network.scaling[2]

        def pinball(rows: Tensor) -> Tensor:
            gap = y[rows] - network(points[rows])
            return (gap * (levels - (gap < 0).float()) * weights).mean()

        descend(network.parameters(), pinball, len(y), min(self.steps, len(y) // 8 + 100), 5e-3)
        nodes = Nodes.about(min(4096, 129**problem.dimensions), problem.dimensions)
        surface = network if nodes.axes is None else nodes.surface(network(nodes.points).detach())
        return without_nuisances([QuantileTable(surface, KNOTS, squash)], problem)
