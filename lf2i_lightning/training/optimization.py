"""The default optimizer and schedule."""

from collections.abc import Iterable

from torch import Tensor
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR


def adamw(
    parameters: Iterable[Tensor],
    learning_rate: float = 5e-3,
    weight_decay: float = 0.1,
    betas: tuple[float, float] = (0.9, 0.99),
    fused: bool = True,
) -> AdamW:
    return AdamW(parameters, learning_rate, betas, weight_decay=weight_decay, fused=fused)


def linear_schedule(optimizer: Optimizer, total_steps: float) -> LambdaLR:
    """The rate warms up, and then falls to zero."""
    warm = min(100, 1 + total_steps / 20)
    return LambdaLR(
        optimizer, lambda step: max(0.0, min((step + 1) / warm, 1 - step / total_steps))
    )
