import copy

import torch
from torch import nn

from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.networks.fitting import descend
from lf2i_lightning.networks.soap import SOAP


def error_after(optimizer):
    """Of a regression on inputs that all but repeat each other."""
    with seeded(0):
        noise = torch.randn(256, 8)
        x, y = torch.randn(256, 1) + 0.03 * noise, 0.03 * (noise[:, :2] - noise[:, 2:4])
        layer = nn.Linear(8, 2, bias=False)

        def loss(rows):
            return (layer(x[rows]) - y[rows]).square().mean()

        descend(layer.parameters(), loss, 256, 120, rate=0.05, optimizer=optimizer)
    return loss(torch.arange(256)).item()


def test_correlated_inputs_are_fitted_more_exactly_than_by_adam():
    assert error_after(SOAP) < error_after(torch.optim.AdamW) / 10


def test_a_restored_state_takes_the_same_steps_on_weights_of_any_shape():
    with seeded(0):
        weights = [torch.randn(shape) for shape in [(), (3,), (4, 300), (2, 3, 5)]]

    def run(optimizer, steps):
        for _ in range(steps):
            for each in optimizer.param_groups[0]["params"]:
                each.grad = each.sin()
            optimizer.step()

    run(first := SOAP(weights), 5)
    second = SOAP(copies := copy.deepcopy(weights))
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    run(first, 20), run(second, 20)
    assert all(map(torch.equal, weights, copies))
