"""Rising maps from T to a scale on which its quantiles are smooth in θ."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from lf2i_lightning.core.saveable import Saveable

LARGEST = 60.0


class Squash(Saveable):
    """y = asinh((T − centre) / scale): linear in the bulk, and tame in any tail.

    Nothing up to y = `floor` is ever rejected. Where T is always at its least, as a one-sided
    statistic is on a face, a threshold that fell a hair short would reject every time.
    """

    def __init__(self, centre: float, scale: float, floor: float = -LARGEST) -> None:
        self.centre, self.scale, self.floor = centre, scale, floor

    @classmethod
    def of(cls, values: Tensor) -> "Squash":
        low, centre, high = np.quantile(values[:100_000].numpy(), [0.1, 0.5, 0.9])
        spread = high - low or float(values.max() - values.min()) or 1.0
        plain, least = cls(float(centre), float(spread)), values.min()
        tied = int((values == least).sum()) > 2
        return cls(plain.centre, plain.scale, float(plain(least)) + 1e-6) if tied else plain

    def __call__(self, value: Tensor) -> Tensor:
        return ((value.double() - self.centre) / self.scale).asinh().clamp(-LARGEST, LARGEST)

    def spread(self, value: Tensor) -> Tensor:
        """y, with any tied values scattered over the room that they have."""
        return self(value)

    def undo(self, y: Tensor) -> Tensor:
        return y.double().clamp(min=self.floor).sinh() * self.scale + self.centre


class Logarithm(Squash):
    """Close to log(T − centre), so that a change of scale is a shift; with room for each atom.

    An atom is a value that T takes again and again. It stands for the whole interval from its own
    y to the next value's, which `jumps` widen. A threshold anywhere in it accepts the atom, as the
    exact test does, and the law of the scattered y is continuous. An atom at the bottom, such as
    the 0 of a one-sided statistic, needs no room, as it is under the `floor`.
    """

    def __init__(
        self, centre: float, scale: float, floor: float, atoms: Tensor, gaps: Tensor, jumps: Tensor
    ) -> None:
        super().__init__(centre, scale, floor)
        self._room = torch.cat([gaps + jumps, jumps.new_zeros(1)])
        self._atoms = torch.cat([atoms, atoms.new_full((1,), torch.inf)])
        self._passed = torch.cat([jumps.new_zeros(1), jumps.cumsum(0)])
        self._slack = 1e-9 + 2e-6 * abs(centre) / scale  # for the rounding of a tied value

    @classmethod
    def of(cls, values: Tensor, mild: bool = False) -> "Logarithm":
        """A `mild` one is straight over the bulk, so that a fit extrapolates less wildly."""
        values = values[:200_000].double()
        least, low, median, high = np.quantile(values.numpy(), [0, 0.01, 0.5, 0.99])
        # A few wild values below the rest must not set the origin.
        centre = float(max(least, low - (median - low) / 2))
        above = (values - centre)[values > centre].numpy()
        # Where a one-sided statistic shrinks to its atom, its quantiles fall faster than any fit
        # can follow. So the smallest tenth of the other values, or more if they are few, count as
        # tied with it.
        share = np.clip(3000 / max(len(above), 1), 0.1, 0.2)
        low, small = np.quantile(above, [0.02, share]) if len(above) else (1.0, 1.0)
        censored = float((values == centre).double().mean()) > 0.02 and low < small
        scale = max(
            float(small if censored else max(low, mild * (high - median))), 1e-4 * abs(centre)
        )
        floor = math.asinh(1) if censored else -LARGEST if centre > least else 0.0
        y = Squash(centre, scale)(values)
        distinct, counts = y.unique(return_counts=True)
        gaps, mass = distinct.diff(append=distinct[-1:]), counts / len(values)
        heavy = (counts > 2) & (mass > 1e-3) & (distinct >= floor)
        # An atom gets at least the room that its probability would fill if y were normal.
        jumps = (2.5 * mass * (float(y.std()) or 1) - gaps).clamp(min=0)
        return cls(centre, scale, floor, distinct[heavy], gaps[heavy], jumps[heavy])

    def __call__(self, value: Tensor) -> Tensor:
        y = super().__call__(value)
        return y + self._passed[torch.bucketize(y - self._slack, self._atoms[:-1])]

    def spread(self, value: Tensor) -> Tensor:
        y = super().__call__(value)
        nearest = torch.bucketize(y - self._slack, self._atoms[:-1])
        tied = (y - self._atoms[nearest]).abs() <= self._slack
        return y + self._passed[nearest] + tied * self._room[nearest] * torch.rand_like(y)

    def undo(self, y: Tensor) -> Tensor:
        """The largest T at or below y."""
        y = y.double().clamp(min=self.floor + self._slack)
        passed = torch.bucketize(y, (self._atoms + self._passed)[:-1], right=True)
        last = self._atoms[passed - 1].masked_fill(passed == 0, -torch.inf)
        return super().undo((y - self._passed[passed]).maximum(last + self._slack))


def scattered_scores(score: Callable[[Tensor], Tensor], y: Tensor, floor: float) -> Tensor:
    """Normal scores of `y`, where those up to `floor` are drawn from the share that they fill."""
    z = score(y.clamp(min=floor))
    return z.where(y >= floor, ndtri(ndtr(z) * torch.rand_like(z)).clamp(min=-8))
