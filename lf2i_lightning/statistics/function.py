"""A user's own callable as a statistic."""

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.core.devices import Device, move
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import Events, varies
from lf2i_lightning.core.pairs import Pairs, as_array
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.user_models import call_by_size, raw_summary
from lf2i_lightning.protocols import Statistic

Kind = TypeVar("Kind", bound=Statistic)


class Function(Statistic):
    """`statistic(x, theta) -> (N,)` on tensors, where one row of x has shape `shape`.

    Datasets of any size come one size at a time, as `(N, n, ...)`, where n may be 0.
    """

    summary_cost = 0.0
    takes_events = True
    #: Where the callable gets its tensors.
    device: Device = "cpu"

    def __init__(
        self, statistic: Callable[[Tensor, Tensor], Any], shape: Sequence[int], single: bool = False
    ) -> None:
        self.function, self.shape = statistic, tuple(shape)
        self.dtype = torch.float32 if single else torch.float64
        self.estimator = getattr(statistic, "estimator", None)
        self.chi_squared_factor = getattr(statistic, "chi_squared_factor", None)
        self.score_cost = getattr(statistic, "score_cost", 0.5)

    @classmethod
    def fitting(
        cls, statistic: Callable[..., Any], x: Any, theta: Tensor, device: Device | None = None
    ) -> "Function":
        """In float64, which keeps large offsets exact, unless the weights or device refuse it."""
        double, single = (_on(device, cls(statistic, x.shape[1:], each)) for each in (False, True))
        try:
            double(x, theta)
        except (RuntimeError, TypeError):  # Apple's MPS raises the second
            return single
        return double

    def to(self, device: Device) -> Self:
        """The callable gets its tensors there. A module, or a method's module, moves too."""
        move(getattr(self.function, "__self__", self.function), device)
        self.device = device
        return super().to(device)

    def for_shape(self, shape: tuple[int, ...]) -> "Function":
        other = Function(self.function, shape, self.dtype == torch.float32)
        other.device = self.device
        return other

    def summarize(self, x: Any) -> Tensor:
        return raw_summary(x) if isinstance(x, Events) else x.reshape(len(x), -1)

    def score(self, summary: Tensor, theta: Tensor) -> Tensor:
        if varies(self.shape):
            return call_by_size(self._call_with, summary, theta)
        grid = torch.broadcast_shapes(summary.shape[:2], theta.shape[:2])
        # Copies, as a callable that works in place must not alter what we keep.
        x, theta = (
            part.expand(*grid, -1)
            .to(self.device, self.dtype, copy=True)
            .reshape(grid.numel(), *shape)
            for part, shape in ((summary, self.shape), (theta, theta.shape[2:]))
        )
        return self._call_with(x, theta).reshape(grid)

    def _call_with(self, x: Tensor, theta: Tensor) -> Tensor:
        x, theta = x.to(self.device, self.dtype), theta.to(self.device, self.dtype)
        values = torch.from_numpy(as_array(self.function(x, theta), "The statistic's value"))
        if values.numel() != len(x):
            raise InputError(
                f"The statistic must give one value per row, shape ({len(x)},), but gave "
                f"{tuple(values.shape)} for x {tuple(x.shape)} and theta {tuple(theta.shape)}."
            )
        return values.flatten()


def _on(device: Device | None, statistic: Kind) -> Kind:
    """`statistic` on `device`, or where it is for None."""
    return statistic if device is None else statistic.to(device)


def as_statistic(
    statistic: Callable[..., Any], space: Space, example: Pairs, device: Device | None = None
) -> Statistic:
    """A `Statistic` for `space`. A plain callable is first tried on the `example` pairs."""
    if isinstance(statistic, Statistic):
        own = getattr(statistic, "space", None)
        if own is not None and own.interest != space.interest:
            raise InputError(
                f"The statistic tests {list(own.interest)}, but the space's interest is "
                f"{list(space.interest)}: build both on the same space."
            )
        return _on(device, statistic)
    x: Any = example.x
    if not isinstance(x, Events):
        x = torch.from_numpy(as_array(x, "x")).nan_to_num(1, 1, 1)
    else:
        x = x.with_values(np.nan_to_num(x.flat(), nan=1, posinf=1, neginf=1))
    with torch.no_grad():
        theta = torch.from_numpy(example.theta[:, space.columns(space.interest)])
        return Function.fitting(statistic, x, theta, device)
