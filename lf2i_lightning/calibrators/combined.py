"""Null distributions made from others."""

from collections.abc import Iterator, Sequence
from functools import reduce

import torch
from torch import Tensor

from lf2i_lightning.calibrators.base import Coordinates, Null
from lf2i_lightning.observing import Seen


class WorstOf(Null):
    """Rejects only what all `nulls` reject: one for each category of a nuisance."""

    def __init__(self, nulls: Sequence[Null]) -> None:
        self.nulls = nulls
        self.context_width = sum(null.context_width for null in nulls)
        self.ragged = any(null.ragged for null in nulls)

    def context(self, seen: Seen) -> Tensor:
        return torch.cat([null.context(seen).float() for null in self.nulls], 1)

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
    """`null` with thresholds higher by `shift`, in z, inside a box, and fading out around it."""

    def __init__(
        self, null: Null, lower: Sequence[float], upper: Sequence[float], shift: float
    ) -> None:
        self.null, self.lower, self.upper, self.shift = null, lower, upper, shift
        self.context_width, self.ragged = null.context_width, null.ragged

    def context(self, seen: Seen) -> Tensor:
        return self.null.context(seen)

    def normal_score(self, value: Tensor, at: Coordinates, context: Tensor) -> Tensor:
        return self.null.normal_score(value, at, context) - self._shift(at)

    def critical_value(self, z: Tensor, at: Coordinates, context: Tensor) -> Tensor:
        return self.null.critical_value(z + self._shift(at), at, context)

    def _shift(self, at: Coordinates) -> Tensor:
        weight = torch.tensor(1.0, dtype=torch.float64)
        for coordinate, lower, upper in zip(at, self.lower, self.upper, strict=True):
            outside = (lower - coordinate).maximum(coordinate - upper)
            weight = weight.minimum((1 - outside / (0.02 + (upper - lower) / 3)).clamp(0, 1))
        return self.shift * weight
