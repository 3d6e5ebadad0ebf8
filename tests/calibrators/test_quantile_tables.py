import numpy as np
import pytest
import torch
from torch.special import ndtr

from lf2i_lightning.calibrators.nulls.quantiles import QuantileTable, fine_quantiles
from lf2i_lightning.calibrators.nulls.scales import Squash
from lf2i_lightning.calibrators.nulls.surfaces import Nodes
from lf2i_lightning.core.seeds import seeded


def test_smoothing_keeps_a_law_that_bunches_up_on_one_face():
    """There it is a thousand times narrower, but for its top quarter."""
    nodes, draws, squash = Nodes.about(100, 1), 4096, Squash(0.0, 1.0)

    def value(z, u):
        return z.exp() * torch.where((u == 0) & (z < 0.7), 1e-3, 1)

    with seeded(0):
        y = squash(value(torch.randn(len(nodes), draws), nodes.points))
        table = QuantileTable.from_fine(nodes, fine_quantiles(y), squash, draws)
    z, u = torch.linspace(-3, 3, 601), torch.tensor([[0.0], [0.5]])
    threshold = table.quantile(torch.tensor(0.475).double(), [u])
    coverage = ndtr(z[(value(z, u) <= threshold).sum(1) - 1])
    assert (coverage - 0.683).abs().max() < 0.03


def test_two_tied_values_that_cross_are_accepted_whole_and_scored_evenly():
    """T is u or 1.01 − u, and the first grows less likely, so their steps move with u too."""
    nodes = Nodes.on([np.linspace(0, 1, 41)])

    def values(u):
        return torch.cat([u, 1.01 - u], 1)

    def weights(u):
        return torch.cat([0.8 - 0.5 * u, 0.2 + 0.5 * u], 1)

    squash = Squash(0.0, 1.0)
    quantiles = fine_quantiles(squash(values(nodes.points)), weights(nodes.points))
    table = QuantileTable.from_fine(nodes, quantiles, squash)
    u = torch.linspace(0, 1, 20_001)[:, None]
    for level in (0.3, 0.43, 0.55):
        z = torch.special.ndtri(torch.full((len(u),), level, dtype=torch.float64))
        accepted = values(u) <= table.quantile(z, u.T)[:, None]
        assert (weights(u) * accepted).sum(1).min() >= level - 0.015
    with seeded(0):
        drawn = values(u).gather(1, torch.multinomial(weights(u), 1))[:, 0]
        scores = table.spread_score(drawn, u.T)
    assert float(scores.mean()) == pytest.approx(0, abs=0.05)


def test_a_peak_in_a_low_quantile_does_not_lift_the_high_ones():
    nodes = Nodes.on([np.linspace(0, 1, 9)])
    lowest = torch.tensor([-9.0, -9, -9, -5, -1, -5, -9, -9, -9])[:, None]
    values = torch.cat([lowest, torch.tensor([0.0, 1.0]).expand(9, -1)], 1)
    lookup = nodes.surface(values, stepped=True).at([torch.linspace(0, 1, 101)])
    assert lookup(torch.tensor(0)).max() == 0
    assert (lookup(torch.tensor(2)) == 1).all()
