"""The law of a quantity at each point of the cube, as its quantiles."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from lf2i_lightning.calibrators.base import Coordinates
from lf2i_lightning.calibrators.nulls.scales import LARGEST, Squash, scattered_scores
from lf2i_lightning.calibrators.nulls.surfaces import NetworkSurface, Nodes, Surface
from lf2i_lightning.core.levels import DEFAULT_LEVELS
from lf2i_lightning.core.saveable import Saveable

#: No normal score is larger, so a threshold past it accepts everything.
TOP = 8.0
# Shares of the usual levels at which a quantile is a tied value.
_SOME_TIES, _MANY_TIES = 0.01, 0.1
# The standard errors by which smoothing may move a quantile.
_STRAY = 2


def _knots(*stretches: tuple[float, float, float]) -> Tensor:
    even = np.concatenate([np.arange(*stretch) for stretch in stretches]).round(6)
    usual = ndtri(torch.tensor(DEFAULT_LEVELS, dtype=torch.float64)).numpy()
    apart = abs(even[:, None] - usual).min(1) > 0.003
    return torch.from_numpy(np.sort(np.r_[even[apart], usual]))


#: The normal scores at which quantiles are kept. Steps between tied values need finer ones.
KNOTS = _knots((-3, 0, 0.25), (0, 2, 0.05), (2, 3, 0.125), (3, 6.1, 0.5))
FINE_KNOTS = _knots((-3, 0, 0.05), (0, 3, 0.01), (3, 6.01, 0.025))
#: Where `KNOTS` are among `FINE_KNOTS`.
COARSE = torch.bucketize(KNOTS - 1e-9, FINE_KNOTS)


class QuantileTable(Saveable):
    """Channel k of `surface` is the quantile at normal score `knots[k]`, after any `squash`."""

    def __init__(self, surface: Surface, knots: Tensor, squash: Squash | None = None) -> None:
        self.surface, self.knots, self.squash = surface, knots, squash
        # How far rounding, of T or of the table, may move a tied value. Without heavy ties it is
        # kept small, as T's spread at some θ may be a tiny part of its whole range.
        offset = abs(squash.centre) / squash.scale if squash else 0
        self._tolerance = (1e-4 if surface.stepped else 1e-6) + min(1e-6 * offset, 1e-3)

    @classmethod
    def from_fine(
        cls,
        nodes: Nodes,
        quantiles: Tensor,
        squash: Squash,
        draws: int = 0,
        trusted: np.ndarray | slice = slice(None),
    ) -> "QuantileTable":
        """From squashed quantiles at `FINE_KNOTS`.

        It is stepped if ties hold real probability at the `trusted` nodes. Elsewhere they may be
        no more than an emulator's draws piling up at a limit.

        If each node had `draws` of its own, their noise is smoothed. Steps would take the highest
        of it, so where ties are few, only the nodes that have them are stepped.
        """
        usual = quantiles[:, (FINE_KNOTS > 0.3) & (FINE_KNOTS < 2)]
        # The least value of all, such as a one-sided statistic's 0, is never lost between nodes.
        above = usual[:, 5:] > quantiles.min() + 1e-7
        tied = ((usual[:, 5:] - usual[:, :-5] < 1e-7) & above).double().mean(1)
        if tied[trusted].mean() > (_MANY_TIES if draws else _SOME_TIES) and nodes.axes is not None:
            return cls(nodes.surface(quantiles, stepped=True), FINE_KNOTS, squash)
        values = quantiles[:, COARSE]
        if draws and nodes.axes is not None:
            smooth = _smoothed(nodes, quantiles, draws)
            values = nodes.highest(values).where(tied[:, None] > _MANY_TIES, smooth)
        return cls(nodes.surface(values), FINE_KNOTS[COARSE], squash)

    def scaled(self, value: Tensor, at: Coordinates) -> Tensor:
        """`value` on the scale of the surface."""
        return self.squash(value) if self.squash else value

    def unscaled(self, y: Tensor, at: Coordinates) -> Tensor:
        return self.squash.undo(y + self._tolerance) if self.squash else y.double()

    def quantile(self, z: Tensor, at: Coordinates) -> Tensor:
        """The largest value whose normal score is within `z`."""
        return self.unscaled(self.scaled_quantile(z, at), at)

    def scaled_quantile(self, z: Tensor, at: Coordinates) -> Tensor:
        lookup, last = self.surface.at(at), len(self.knots) - 1
        z = z.contiguous()
        if self.surface.stepped:
            above = torch.bucketize(z - 1e-7, self.knots)
            y, beyond = lookup(above.clamp(max=last)), above > last
        else:
            cell = torch.bucketize(z, self.knots[1:-1])
            fraction = (z - self.knots.take(cell)) / self.knots.diff().take(cell)
            y, beyond = lookup(cell).lerp(lookup(cell + 1), fraction.float()), z >= TOP
        return y.masked_fill(beyond, math.inf) if beyond.any() else y

    def normal_score(self, value: Tensor, at: Coordinates, past_ties: bool = False) -> Tensor:
        """Φ⁻¹ of the probability below `value`; with `past_ties`, of that up to and at it."""
        if self.squash is None:
            return self._score(value, at, past_ties).masked_fill(value <= -TOP, -TOP)
        y = self.scaled(value, at)
        if past_ties:
            return self._score(y + self._tolerance, at, past_ties)
        return self._score(y - self._tolerance, at).masked_fill(y < self.squash.floor, -TOP)

    def _score(self, y: Tensor, at: Coordinates, past_ties: bool = False) -> Tensor:
        lookup, last = self.surface.at(at, lowest=past_ties), len(self.knots) - 1
        below = torch.tensor(-1)  # the last knot whose quantile is under y, by bisection
        for power in reversed(range((last + 1).bit_length())):
            trial = (below + 2**power).clamp(max=last)
            below = trial.where(lookup(trial) < y, below)
        if self.surface.stepped:
            return self.knots.take(below.clamp(min=0)).masked_fill(below < 0, -TOP)
        cell = below.clamp(0, last - 1)
        low, high = lookup(cell), lookup(cell + 1)
        fraction = (y - low) / (high - low).clamp(min=1e-12)
        return (self.knots.take(cell) + fraction * self.knots.diff().take(cell)).clamp(-TOP, TOP)

    def spread_score(self, value: Tensor, at: Coordinates) -> Tensor:
        """A score that is standard normal even with ties, which are spread over their share."""
        if not self.surface.stepped:
            if self.squash is None:
                return self._score(value, at)
            y = self.squash.spread(value)
            return scattered_scores(lambda y: self._score(y, at), y, self.squash.floor)
        low = self.normal_score(value, at)
        high = self.normal_score(value, at, past_ties=True)
        high = self.knots.take(torch.bucketize(high, self.knots[:-1], right=True))
        return ndtri(ndtr(low).lerp(ndtr(high), torch.rand_like(low))).clamp(-TOP, TOP)


def _smoothed(nodes: Nodes, quantiles: Tensor, draws: int) -> Tensor:
    """At `KNOTS`, and no further from a node's own quantiles than their noise allows.

    Where a law bunches up, as at a one-sided statistic's 0, a small error is a large one in z.
    """
    values, level = quantiles[:, COARSE], ndtr(FINE_KNOTS[COARSE])
    smooth = NetworkSurface.through(nodes.points, values, 1200)(nodes.points).detach()
    error = _STRAY * (level * (1 - level) / draws).sqrt()
    low, high = (torch.bucketize(level + side * error, ndtr(FINE_KNOTS[:-1])) for side in (-1, 1))
    return smooth.clamp(quantiles[:, low], quantiles[:, high])


def fine_quantiles(y: Tensor, weights: Tensor | None = None) -> Tensor:
    """Quantiles at `FINE_KNOTS` of each row of draws `(nodes, draws)`. NaN draws are left out.

    With `weights`, a row is a whole discrete law. Without, the tails beyond its draws are
    continued in a straight line against z.
    """
    if weights is not None:
        y, order = y.sort(1)
        mass = weights.gather(1, order).double().masked_fill(y.isnan(), 0).cumsum(1)
        index = torch.searchsorted(mass, ndtr(FINE_KNOTS) * mass[:, -1:])
        return y.gather(1, index.clamp(max=y.shape[1] - 1)).nan_to_num(LARGEST).float()
    y = torch.from_numpy(np.sort(y.float().numpy(), 1))
    count = (~y.isnan()).sum(1, keepdim=True).clamp(min=1)

    def at(z: Tensor) -> Tensor:
        position = (ndtr(z) * count - 0.5).clamp(min=0).minimum(count - 1)
        low, high = y.gather(1, position.floor().long()), y.gather(1, position.ceil().long())
        return low.lerp(high, position.frac().float())

    edge = float(-ndtri(torch.tensor(min(8 / y.shape[1], 0.1))))
    inner, outer = at(torch.tensor([edge - 0.6, edge], dtype=torch.float64)).split(1, 1)
    # A curved squash would overshoot: T itself grows about linearly or quadratically in z.
    straight = outer.sinh() + (outer.sinh() - inner.sinh()) / 0.6 * (FINE_KNOTS - edge)
    quantiles = at(FINE_KNOTS).where(edge >= FINE_KNOTS, straight.asinh().float())
    return quantiles.nan_to_num(LARGEST).clamp(-LARGEST, LARGEST)
