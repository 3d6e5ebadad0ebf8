"""The axes on which an estimator learns θ."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lf2i_lightning.core.axes import Axis

#: The gain, in nats a pair, for which a declared axis is given up.
_WORTHWHILE = 0.5
_DECLARED, _LINEAR = 0, -1


class Axes(nn.Module):
    """Maps between θ and the unit cube, in float64, for its leading columns or those in `places`.

    They are the `declared` ones, until `fit` finds better.
    """

    #: For each parameter: 0 as declared, −1 linear, or the s of log(θ − its lower end + s).
    softening: Tensor

    def __init__(self, declared: Sequence[Axis]) -> None:
        super().__init__()
        self.declared = self.axes = [replace(axis, knots=None) for axis in declared]
        self.periodic = [i for i, axis in enumerate(declared) if axis.periodic]
        self.integer = [i for i, axis in enumerate(declared) if axis.integer]
        self.register_buffer("softening", torch.zeros(len(declared), dtype=torch.float64))
        ends = torch.tensor([axis.ends for axis in declared], dtype=torch.float64)
        self.register_buffer("_ends", ends.view(-1, 2).T.contiguous(), persistent=False)

    @property
    def are_plain(self) -> bool:
        return all(axis.is_plain for axis in self.axes)

    def fit(
        self, theta: Tensor, free: Sequence[int], residuals: Callable[[Tensor], Tensor]
    ) -> None:
        """Give each of the parameters `free` the axis g on which a model's errors are likeliest.

        That is the least log sd(residuals of g(θ)) − mean log g′(θ) (Box and Cox, JRSS B 26, 211).
        """
        for i in set(free) - set(self.periodic):
            axis, values = self.declared[i], theta[:, i].numpy(force=True)
            low, high = axis.ends
            # Nothing is steeper than the plain logarithm, where there is one.
            least = low if low > 0 else 1e-9 * abs(low)
            softenings = [
                each for each in (high - low) * 10 ** -np.arange(1, 12, 0.5) if each > least
            ]
            options = [_DECLARED, _LINEAR, *softenings, *[low] * int(low > 0)]
            axes = [_softened(axis, option) for option in options]
            units = np.stack([each.to_unit(values) for each in axes], 1)
            errors = residuals(theta.new_tensor(units)).std(0).numpy(force=True)
            # A value on the lower end would reward an ever steeper axis, as one of no volume.
            inside = units[values > low]
            stretch = [np.log(a.slope(u)).mean() for a, u in zip(axes, inside.T, strict=True)]
            losses = np.log(errors + 1e-12) + stretch
            losses[0] -= _WORTHWHILE
            self.softening[i] = options[int(np.nan_to_num(losses).argmin())]
        self._rebuild()

    def to_unit(self, theta: Tensor, places: Sequence[int] | None = None) -> Tensor:
        low, high = self._ends_of(theta, places)
        return self._bent(Axis.to_unit, theta, (theta.double() - low) / (high - low), places)

    def from_unit(
        self, unit: Tensor, places: Sequence[int] | None = None, rounded: bool = False
    ) -> Tensor:
        """Within the bounds."""
        low, high = self._ends_of(unit, places)
        linear = (low + unit.double() * (high - low)).clamp(low, high)
        return self._bent(partial(_within, rounded=rounded), unit, linear, places)

    def slopes(self, unit: Tensor, places: Sequence[int] | None = None) -> Tensor:
        """dθ/du."""
        low, high = self._ends_of(unit, places)
        return self._bent(Axis.slope, unit, (high - low).expand(unit.shape).clone(), places)

    def moments_in_cube(
        self, mean: Tensor, covariance: Tensor, places: Sequence[int] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Physical ones `(N, p)` and `(N, p, p)`, to first order about the mean."""
        slopes = self.slopes(mean := self.to_unit(mean, places), places)
        return mean, covariance / slopes[:, None] / slopes[..., None]

    def spread(self, theta: Tensor) -> Tensor:
        """`to_unit` of `(N, p)`, with integers spread evenly over their stretches of the axis.

        A density of the bare integers would grow without end.
        """
        if self.integer:
            theta = theta.double().clone()
            theta[:, self.integer] += evenly(theta[:, self.integer]) - 0.5
        return self.to_unit(theta)

    def _ends_of(self, values: Tensor, places: Sequence[int] | None) -> Tensor:
        chosen = slice(values.shape[-1]) if places is None else list(places)
        return self.get_buffer("_ends")[:, chosen].to(values.device)

    def _bent(
        self, map_: Callable[..., Any], given: Tensor, linear: Tensor, places: Sequence[int] | None
    ) -> Tensor:
        for column, place in enumerate(range(given.shape[-1]) if places is None else places):
            if not (axis := self.axes[place]).is_plain:
                values = map_(axis, given[..., column].double().numpy(force=True))
                linear[..., column] = torch.as_tensor(values)
        return linear

    def _rebuild(self) -> None:
        self.axes = list(map(_softened, self.declared, self.softening.tolist()))

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        state.setdefault(f"{prefix}softening", 0 * self.softening)  # earlier runs have none
        super()._load_from_state_dict(state, prefix, *args)
        self._rebuild()


def _softened(axis: Axis, softening: float) -> Axis:
    if softening == _DECLARED:
        return axis
    if softening == _LINEAR:
        return replace(axis, log=False)
    return replace(axis, log=True, origin=axis.ends[0] - softening)


def _within(axis: Axis, unit: np.ndarray, rounded: bool) -> np.ndarray:
    values = axis.from_unit(unit if axis.periodic else unit.clip(0, 1), rounded)
    return values.clip(axis.lower, axis.upper)


def evenly(like: Tensor) -> Tensor:
    """Values that fill [0, 1) in each column of `(N, k)`, and are the same at every call."""
    rows, columns = (torch.arange(1, size + 1).to(like) for size in like.shape)
    return rows[:, None] * ((1 + math.sqrt(5)) / 2 * columns.sqrt()) % 1
