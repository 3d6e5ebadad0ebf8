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
