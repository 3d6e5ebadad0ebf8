"""The textbook Neyman construction: many simulations at each point of a grid."""

import numpy as np
import torch

from lf2i_lightning.calibrators.base import Calibrator, Null
from lf2i_lightning.calibrators.nulls.quantiles import QuantileTable, fine_quantiles
from lf2i_lightning.calibrators.nulls.scales import Squash
from lf2i_lightning.calibrators.nulls.surfaces import Nodes
from lf2i_lightning.calibrators.nulls.tables import ranks, without_nuisances
from lf2i_lightning.calibrators.problem import Problem
from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.errors import InputError

_FEWEST_DRAWS = 100


class MonteCarlo(Calibrator):
    """The budget split evenly over about `points` values of θ. It needs a simulator.

    By default there are as many as leave each 5,000 simulations, up to 2,000 points.
    """

    upfront = 0.03

    def __init__(self, points: int | None = None) -> None:
        self.points = points

    def fit(self, problem: Problem) -> Null:
        if problem.simulate is None or len(problem.conditions):
            raise InputError(
                "Per-point Monte Carlo needs a simulator and no conditions: use the default "
                "calibrator for labelled pairs."
            )
        wanted = self.points or int(np.clip(problem.spare // 5000, 16, 2000))
        nodes = Nodes.about(wanted, problem.dimensions)
        draws = problem.spare // len(nodes)
        if draws < _FEWEST_DRAWS:
            raise InputError(
                f"Per-point Monte Carlo at {len(nodes):,} points needs a budget of at least "
                f"{2 * _FEWEST_DRAWS * len(nodes):,}: raise it, or use the default calibrator."
            )
        theta = problem.theta_at(nodes.points)
        if problem.dimensions == 0:
            return ranks(problem.simulate(theta.repeat(draws, 0)).value)
        squash, quantiles = Squash.of(problem.sample.value), []
        for rows in chunks(len(nodes), 500_000 // draws):
            sample = problem.simulate(theta[rows].repeat(draws, 0))
            y = torch.full((rows.stop - rows.start, draws), torch.nan)
            for node, at in enumerate(theta[rows]):  # failed simulations leave a node short
                own = squash(sample.value[(sample.theta == at).all(1)])
                y[node, : len(own)] = own[:draws]  # nodes that share an integer share its draws
            quantiles.append(fine_quantiles(y))
        table = QuantileTable.from_fine(nodes, torch.cat(quantiles), squash)
        return without_nuisances([table], problem)
