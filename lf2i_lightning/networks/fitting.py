"""A plain training loop, for the small networks that are fitted without a Trainer."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

_ADAMW = partial(torch.optim.AdamW, fused=True)


def perceptron(*widths: int, activation: type[nn.Module] = nn.SiLU) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1])


def descend(
    parameters: Iterable[Tensor],
    loss: Callable[[Tensor], Tensor],
    rows: int,
    steps: int,
    rate: float = 1e-2,
    batch: int = 512,
    decay: float = 0.0,
    optimizer: Callable[..., torch.optim.Optimizer] = _ADAMW,
) -> None:
    """Minimise `loss(row numbers)`, on a rate that warms up and then falls to zero."""
    parameters = list(parameters)
    stepper = optimizer(parameters, rate, betas=(0.9, 0.99), weight_decay=decay)
    batch, warm = min(batch, rows), max(1, steps // 20)
    order = torch.empty(0, dtype=torch.long)
    with torch.enable_grad():
        for step in range(steps):
            if len(order) < batch:
                order = torch.randperm(rows)
            chosen, order = order[:batch], order[batch:]
            stepper.param_groups[0]["lr"] = rate * min((step + 1) / warm, 1 - step / steps)
            stepper.zero_grad()
            loss(chosen).backward()
            if nn.utils.clip_grad_norm_(parameters, 5.0, foreach=True).isfinite():
                stepper.step()
