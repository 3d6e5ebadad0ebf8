"""Counts as normal scores under a Poisson law whose mean follows θ, and the way back."""

import numpy as np
import torch
from torch import Tensor
from torch.special import gammaincc, ndtr, ndtri

from lf2i_lightning.calibrators.emulated.emulators.pursuit import Pursuit

_KNOTS, _FAR, _LARGEST = 200, 5.0, 1e6


class Counts:
    """Counts that aren't Poisson get scores that aren't standard, which later steps take up."""

    def __init__(self, pursuit: Pursuit, data: Tensor) -> None:
        # For the root of a mean, every count has the same weight.
        self._root = pursuit.fit((data + 0.25).sqrt())
        for rounds in (1, 0, 0):
            root = self._root(pursuit.table).clamp(min=0)
            self._root = pursuit.fit(
                root + (data - root.square()) / (2 * root.clamp(min=0.2)), rounds
            )
        self._most = data.amax(0)
        knots = np.unique(np.geomspace(1, 2 + float(data.max()), _KNOTS).round()) - 1
        self._knots = torch.from_numpy(knots)

    @staticmethod
    def among(data: Tensor) -> Tensor:
        least, most = data.aminmax(dim=0)
        return (data == data.round()).all(0) & (least >= 0) & (least < most) & (most < _LARGEST)

    def means(self, table: Tensor) -> Tensor:
        return self._root(table).clamp(min=0.02).square()

    def scores(self, data: Tensor, table: Tensor) -> Tensor:
        """Each is drawn from the share of the normal law that its count fills."""
        means = self.means(table)
        low, high = (
            _score((data - 1).clamp(min=0), means).where(data > 0, -torch.inf),
            _score(data, means),
        )
        share = torch.rand_like(low).clamp(1e-9, 1 - 1e-9)
        far = high - share * (high - low).clamp(max=0.3)
        return ndtri(ndtr(low).lerp(ndtr(high), share)).where((low < _FAR) & (high > -_FAR), far)

    def rough_scores(self, data: Tensor, table: Tensor) -> Tensor:
        """Ones that are smooth in θ, and whose squares add up to the deviance."""
        return _deviance_root(data, self.means(table))

    def back(self, scores: Tensor, table: Tensor) -> Tensor:
        """`scores` are `(points, draws, columns)`."""
        steps, scores = (
            _score(self._knots, self.means(table)[..., None]).float(),
            scores.float().mT.contiguous(),
        )
        cell = torch.searchsorted(steps[..., 1:-1].contiguous(), scores)
        gaps = self._knots.diff().float()
        slopes = gaps / steps.diff().clamp(min=1e-9)
        offsets = self._knots[:-1].float() - slopes * steps[..., :-1]
        counts = (offsets.gather(2, cell) + slopes.gather(2, cell) * scores).ceil_().clamp_(min=0)
        return counts.mT.minimum(self._most)


def _deviance_root(count: Tensor, mean: Tensor) -> Tensor:
    deviance = 2 * (torch.xlogy(count, count) - count * mean.log() - count + mean)
    return (count - mean).sign() * deviance.clamp(min=1e-12).sqrt()


def _score(count: Tensor, mean: Tensor) -> Tensor:
    """Φ⁻¹ of the probability up to `count`; far out, by the root of the deviance."""
    rough = _deviance_root(count + 2 / 3, mean)
    near = rough.abs() < _FAR
    count, mean = (each.expand_as(rough)[near] for each in (count, mean))
    return rough.masked_scatter(near, ndtri(gammaincc(count + 1, mean)))
