"""A user's own callable as a statistic."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import Pairs, as_array
from lf2i_lightning.core.space import Space
from lf2i_lightning.protocols import Statistic


class Function(Statistic):
    """`statistic(x, theta) -> (N,)` on tensors, where one row of x has shape `shape`."""

    summary_cost = 0.0

    def __init__(
        self, statistic: Callable[[Tensor, Tensor], Any], shape: Sequence[int], single: bool = False
    ) -> None:
        self.function, self.shape = statistic, tuple(shape)
        self.dtype = torch.float32 if single else torch.float64
        self.estimator = getattr(statistic, "estimator", None)
        self.chi_squared_factor = getattr(statistic, "chi_squared_factor", None)
        self.score_cost = getattr(statistic, "score_cost", 0.5)

    @classmethod
    def fitting(cls, statistic: Callable[..., Any], x: Tensor, theta: Tensor) -> "Function":
        """In float64, which keeps large offsets exact, unless the weights or device refuse it."""
        try:
            cls(statistic, x.shape[1:])(x, theta)
        except (RuntimeError, TypeError):  # Apple's MPS raises the second
            return cls(statistic, x.shape[1:], single=True)
        return cls(statistic, x.shape[1:])

    def for_shape(self, shape: tuple[int, ...]) -> "Function":
        return Function(self.function, shape, self.dtype == torch.float32)

    def summarize(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), -1)

    def score(self, summary: Tensor, theta: Tensor) -> Tensor:
        grid = torch.broadcast_shapes(summary.shape[:2], theta.shape[:2])
        # Copies, as a callable that works in place must not alter what we keep.
        x, theta = (
            part.expand(*grid, -1).to(self.dtype, copy=True).reshape(grid.numel(), *shape)
            for part, shape in ((summary, self.shape), (theta, theta.shape[2:]))
        )
        values = torch.from_numpy(as_array(self.function(x, theta), "The statistic's value"))
        if values.numel() != grid.numel():
            raise InputError(
                f"The statistic must give one value per row, shape ({len(x)},), but gave "
                f"{tuple(values.shape)} for x {tuple(x.shape)} and theta {tuple(theta.shape)}."
            )
        return values.reshape(grid)


def as_statistic(statistic: Callable[..., Any], space: Space, example: Pairs) -> Statistic:
    """A `Statistic` for `space`. A plain callable is first tried on the `example` pairs."""
    if isinstance(statistic, Statistic):
        own = getattr(statistic, "space", None)
        if own is not None and own.interest != space.interest:
            raise InputError(
                f"The statistic tests {list(own.interest)}, but the space's interest is "
                f"{list(space.interest)}: build both on the same space."
            )
        return statistic
    x = torch.from_numpy(as_array(example.x, "x")).nan_to_num(1, 1, 1)
    with torch.no_grad():
        theta = torch.from_numpy(example.theta[:, space.columns(space.interest)])
        return Function.fitting(statistic, x, theta)
