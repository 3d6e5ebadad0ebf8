"""Null distributions made from others."""

from collections.abc import Iterator, Sequence
from functools import reduce

import torch
from torch import Tensor

from lf2i_lightning.calibrators.base import Coordinates, Null
from lf2i_lightning.statistics.summaries import Summaries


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
