"""Null distributions made from others."""

from collections.abc import Iterator, Sequence
from functools import reduce

import torch
from torch import Tensor

from lf2i_lightning.calibrators.base import Coordinates, Null
from lf2i_lightning.statistics.summaries import Summaries

# Just past the last knot, in z, where nothing is known of how high T may go.
_PAST = 1e-6


class WorstOf(Null):
    """Rejects only what all `nulls` reject: one for each category of a nuisance."""

    def __init__(self, nulls: Sequence[Null]) -> None:
        self.nulls = nulls
        self.context_width = sum(null.context_width for null in nulls)
        self.ragged = any(null.ragged for null in nulls)

    def context(self, summaries: Summaries) -> Tensor:
        return torch.cat([null.context(summaries).float() for null in self.nulls], 1)

    def normal_score(self, value: Tensor, at: Coordinates, context: Tensor) -> Tensor:
        scores = (null.normal_score(value, at, own) for null, own in self._each(context))
        return reduce(torch.minimum, scores)

    def critical_value(self, z: Tensor, at: Coordinates, context: Tensor) -> Tensor:
        values = (null.critical_value(z, at, own) for null, own in self._each(context))
        return reduce(torch.maximum, values)

    def _each(self, context: Tensor) -> Iterator[tuple[Null, Tensor]]:
        widths = [null.context_width for null in self.nulls]
        return zip(self.nulls, context.split(widths, -1), strict=True)


class Raised(Null):
    """`null` with higher thresholds inside a box, fading out around it.

    The threshold at normal score `knots[i]` moves to `raised[i]`, but for the sake of that no
    further than T = `ceilings[i]`. All three rise strictly.
    """

    def __init__(
        self,
        null: Null,
        lower: Sequence[float],
        upper: Sequence[float],
        knots: Tensor,
        raised: Tensor,
        ceilings: Tensor | None = None,
    ) -> None:
        self.null, self.lower, self.upper = null, lower, upper
        self.knots, self.shifts, self.ceilings = knots, raised - knots, ceilings
        self.context_width, self.ragged = null.context_width, null.ragged

    def context(self, summaries: Summaries) -> Tensor:
        return self.null.context(summaries)

    def normal_score(self, value: Tensor, at: Coordinates, context: Tensor) -> Tensor:
        z, weight = self.null.normal_score(value, at, context), self._weight(at)
        lowered = z - weight * _between(
            z, self.knots + weight[..., None] * self.shifts, self.shifts
        )
        if self.ceilings is None:
            return lowered
        least = _between(value, self.ceilings, self.knots) + _PAST * (value > self.ceilings[-1])
        return lowered.maximum(z.minimum(least.masked_fill(value <= self.ceilings[0], -torch.inf)))

    def critical_value(self, z: Tensor, at: Coordinates, context: Tensor) -> Tensor:
        shift = self._weight(at) * _between(z, self.knots, self.shifts)
        value = self.null.critical_value(z + shift, at, context)
        if self.ceilings is None or not shift.any():
            return value
        ceiling = _between(z, self.knots, self.ceilings)
        ceiling = ceiling.masked_fill(z >= self.knots[-1] + _PAST, torch.inf)
        return value.minimum(self.null.critical_value(z, at, context).maximum(ceiling))

    def _weight(self, at: Coordinates) -> Tensor:
        weight = torch.tensor(1.0, dtype=torch.float64)
        for coordinate, lower, upper in zip(at, self.lower, self.upper, strict=True):
            outside = (lower - coordinate).maximum(coordinate - upper)
            weight = weight.minimum((1 - outside / (0.02 + (upper - lower) / 3)).clamp(0, 1))
        return weight


def _between(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Linear between the knots, and constant beyond them."""
    passed = ((x[..., None] - knots[..., :-1]) / knots.diff()).clamp(0, 1)
    return values[0] + (passed * values.diff()).sum(-1)
