"""Counts as normal scores under a Poisson or binomial law whose mean follows θ; and back."""

import math

import numpy as np
import torch
from scipy.special import betainc
from torch import Tensor
from torch.special import gammaincc, ndtr, ndtri

from lf2i_lightning.calibrators.emulated.emulators.pursuit import Pursuit

_KNOTS, _FAR, _LARGEST = 200, 5.0, 1e6
# A column that reaches its largest value this often has that many trials. Any other has so many
# that it is Poisson's.
_AT_A_WALL, _ENDLESS = 10, 1e10
# The least root of a mean, and that in the denominator of a step.
_LEAST, _LEAST_STEPPED = 0.02, 0.2


class Counts:
    """Counts that follow neither law get scores that aren't standard, which later steps take up.

    The mean of n trials is n sin²(η / √n), which tends to η². On η, every count weighs the same.
    """

    def __init__(self, pursuit: Pursuit, data: Tensor) -> None:
        self._most = data.amax(0)
        self._trials = self._most.where((data == self._most).sum(0) >= _AT_A_WALL, _ENDLESS)
        root = self._trials.sqrt()
        self._angle = pursuit.fit(root * ((data + 0.25) / (self._trials + 0.5)).sqrt().asin())
        for rounds in (1, 0, 0):
            angle = self._held(pursuit.table, 0)
            slope = root * (2 * self._held(pursuit.table, _LEAST_STEPPED) / root).sin()
            self._angle = pursuit.fit(angle + (data - self._mean(angle)) / slope, rounds)
        knots = np.unique(np.geomspace(1, 2 + float(data.max()), _KNOTS).round()) - 1
        self._knots = torch.from_numpy(knots)

    @staticmethod
    def among(data: Tensor) -> Tensor:
        least, most = data.aminmax(dim=0)
        return (data == data.round()).all(0) & (least >= 0) & (least < most) & (most < _LARGEST)

    def means(self, table: Tensor) -> Tensor:
        return self._mean(self._held(table, _LEAST))

    def scores(self, data: Tensor, table: Tensor) -> Tensor:
        """Each is drawn from the share of the normal law that its count fills."""
        means = self.means(table)
        low, high = (_score(each, means, self._trials) for each in (data - 1, data))
        share = torch.rand_like(low).clamp(1e-9, 1 - 1e-9)
        inner = ndtri(ndtr(low).lerp(ndtr(high), share))
        return (low + 0.1).where(low > _FAR, (high - 0.1).where(high < -_FAR, inner))

    def rough_scores(self, data: Tensor, table: Tensor) -> Tensor:
        """Ones that are smooth in θ, and whose squares add up to the deviance."""
        return _deviance_root(data, self.means(table), self._trials)

    def back(self, scores: Tensor, table: Tensor) -> Tensor:
        """`scores` are `(points, draws, columns)`."""
        steps = _score(self._knots, self.means(table)[..., None], self._trials[:, None]).float()
        scores = scores.float().mT.contiguous()
        cell = torch.searchsorted(steps[..., 1:-1].contiguous(), scores)
        slopes = self._knots.diff().float() / steps.diff().clamp(min=1e-9)
        past = scores.sub_(steps.gather(2, cell)).mul_(slopes.gather(2, cell)).ceil_()
        return (self._knots.take(cell) + past).clamp_(min=0).mT.minimum(self._most)

    def _held(self, table: Tensor, gap: float) -> Tensor:
        return self._angle(table).clamp(min=gap).minimum(self._trials.sqrt() * math.pi / 2 - gap)

    def _mean(self, angle: Tensor) -> Tensor:
        return self._trials * (angle / self._trials.sqrt()).sin().square()


def _deviance_root(count: Tensor, mean: Tensor, trials: Tensor) -> Tensor:
    excess, failures = count - mean, trials - count
    half = torch.xlogy(count, count) - count * mean.log()
    half = half + failures * (-excess / (trials - mean)).clamp(min=1e-12 - 1).log1p()
    return excess.sign() * (2 * half).clamp(min=1e-12).sqrt()


def _score(count: Tensor, mean: Tensor, trials: Tensor) -> Tensor:
    """Φ⁻¹ of the probability up to `count`; far out, by the root of the deviance."""
    count, mean, trials = torch.broadcast_tensors(count, mean, trials)
    score = _deviance_root((count + 2 / 3).clamp(min=0).minimum(trials), mean, trials)
    possible = (count >= 0) & (count < trials)
    near, is_poisson = possible & (score.abs() < _FAR), trials == _ENDLESS
    own = near & is_poisson
    score[own] = ndtri(gammaincc(count[own] + 1, mean[own]))
    k, successes, n = (each[near & ~is_poisson] for each in (count, mean, trials))
    below = betainc((n - k).numpy(), (k + 1).numpy(), (1 - successes / n).numpy())
    score[near & ~is_poisson] = ndtri(torch.from_numpy(below))
    return score.where(possible, (count + 0.5).sign() * _LARGEST)
