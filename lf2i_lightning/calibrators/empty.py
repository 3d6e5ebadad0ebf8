"""The empty dataset is never rejected where it is itself too likely.

Its p-value is at least its own probability: with no background, no event gives s < 2.30 at 90%.
But it is an atom of T in a sliver of the space, which a smooth critical value may cut through. So
that bound is learned on its own, from the sizes of all the datasets.
"""

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.calibrators.base import Null
from lf2i_lightning.calibrators.nulls.quantiles import KNOTS, QuantileTable
from lf2i_lightning.calibrators.nulls.scales import LARGEST, Squash
from lf2i_lightning.calibrators.nulls.surfaces import MAX_GRID_DIMENSIONS, Nodes, network_inputs
from lf2i_lightning.calibrators.nulls.tables import TableNull
from lf2i_lightning.calibrators.problem import Problem
from lf2i_lightning.core.batching import in_chunks
from lf2i_lightning.core.designs import with_faces
from lf2i_lightning.core.events import Events, varies
from lf2i_lightning.core.levels import TAIL_PAIRS
from lf2i_lightning.networks.fitting import descend, perceptron
from lf2i_lightning.statistics.summaries import observe

_STEPS, _NUISANCES = 800, 256
# −log P is taken this much lower, for the fit's error on a face.
_CAUTION = 0.95


def bound_for_empty(problem: Problem) -> Null | None:
    """It accepts T up to the empty dataset's, at each α under that dataset's largest probability.

    None if next to no dataset is empty, or if there is no lattice over the tested parameters.
    """
    if not (varies(problem.shape) and 0 < problem.known <= MAX_GRID_DIMENSIONS):
        return None
    sizes = problem.sample.summaries.x[:, 0].float()
    if (sizes == 0).sum() < TAIL_PAIRS:
        return None
    model = _Emptiness(problem.points(problem.sample), sizes)
    nodes, count = Nodes.about(1024, problem.known), len(problem.nuisances)
    others = torch.from_numpy(with_faces(_NUISANCES, count, 0, 0.5)) if count else torch.zeros(1, 0)

    def with_nuisances(known: Tensor, others: Tensor) -> Tensor:
        pairs = known.repeat_interleave(len(others), 0), others.float().repeat(len(known), 1)
        return torch.cat(pairs, 1)

    def likeliest(rows: slice) -> Tensor:
        points = with_nuisances(nodes.points[rows], others)
        return model.chance(problem.snapped(points)).view(-1, len(others)).amax(1)

    space, chance = problem.space, in_chunks(likeliest, len(nodes), 64)
    theta = problem.theta_at(
        with_nuisances(nodes.points, others[:1]).double().clamp(1e-9, 1 - 1e-9)
    )
    empty = Events(np.zeros((0, *problem.shape[1:])), np.zeros(1, int))
    with torch.no_grad():
        summary = observe(problem.statistic, empty).summary[:, None]
        tested = torch.from_numpy(theta[None, :, space.columns(space.interest)])
        value = problem.statistic.score(summary, tested)[0]
    squash = Squash.of(problem.sample.value)
    accepted = chance[:, None] >= torch.special.ndtr(-KNOTS)
    quantiles = squash(value).nan_to_num(-LARGEST)[:, None].where(accepted, -LARGEST)
    return TableNull([QuantileTable(nodes.surface(quantiles, stepped=True), KNOTS, squash)])


class _Emptiness:
    """log(−log P(n = 0)) = a log λ(u) + b, for a mean size λ. Poisson's law has a = 1, b = 0."""

    def __init__(self, points: Tensor, sizes: Tensor) -> None:
        inputs = network_inputs(points)
        self._network, self._level = perceptron(inputs.shape[1], 32, 32, 1), sizes.mean().log1p()
        self._line = torch.tensor([1.0, 0.0], requires_grad=True)

        def of_sizes(rows: Tensor) -> Tensor:
            """Poisson's deviance, weighted so that large datasets don't drown the small."""
            log_mean = self._log_mean(inputs[rows])
            loss = log_mean.exp() - sizes[rows] * log_mean
            return (loss / (1 + log_mean.detach().exp())).mean()

        descend(self._network.parameters(), of_sizes, len(sizes), _STEPS, batch=1024)
        self._network.requires_grad_(False)
        log_mean = self._log_mean(inputs)

        def of_emptiness(rows: Tensor) -> Tensor:
            rate = self._rate(log_mean[rows])
            return rate.where(sizes[rows] == 0, -(-(-rate).expm1()).log()).mean()

        descend([self._line], of_emptiness, len(sizes), _STEPS // 4, batch=16_384)

    @torch.no_grad()
    def chance(self, points: Tensor) -> Tensor:
        return (-_CAUTION * self._rate(self._log_mean(network_inputs(points)))).exp()

    def _log_mean(self, inputs: Tensor) -> Tensor:
        return (self._network(inputs)[:, 0] + self._level).clamp(-10, 20)

    def _rate(self, log_mean: Tensor) -> Tensor:
        return (self._line[0] * log_mean + self._line[1]).clamp(-10, 4).exp()
