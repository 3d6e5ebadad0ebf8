"""Counts as normal scores under a Poisson or binomial law whose mean follows θ; and back."""

import numpy as np
import torch
from scipy.special import betainc
from torch import Tensor
from torch.special import gammaincc, ndtr, ndtri

from lf2i_lightning.calibrators.emulated.emulators.links import deviance_root, simplest_means
from lf2i_lightning.calibrators.emulated.emulators.pursuit import Pursuit

_KNOTS, _FAR, _LARGEST = 200, 5.0, 1e6
# A column that reaches its largest value this often has that many trials. Any other has so many
# that it is Poisson's.
_AT_A_WALL, _ENDLESS = 10, 1e10


class Counts:
    """Counts that follow neither law get scores that aren't standard, which later steps take up."""

    def __init__(self, pursuit: Pursuit, data: Tensor) -> None:
        self._most = data.amax(0)
        self._trials = self._most.where((data == self._most).sum(0) >= _AT_A_WALL, _ENDLESS)
        self.means = simplest_means(pursuit, data, self._trials)
        knots = np.unique(np.geomspace(1, 2 + float(data.max()), _KNOTS).round()) - 1
        self._knots = torch.from_numpy(knots)

    @staticmethod
    def among(data: Tensor) -> Tensor:
        least, most = data.aminmax(dim=0)
        return (data == data.round()).all(0) & (least >= 0) & (least < most) & (most < _LARGEST)

    def scores(self, data: Tensor, table: Tensor) -> Tensor:
        """Each is drawn from the share of the normal law that its count fills."""
        means = self.means(table)
        low, high = (_score(each, means, self._trials) for each in (data - 1, data))
        share = torch.rand_like(low).clamp(1e-9, 1 - 1e-9)
        inner = ndtri(ndtr(low).lerp(ndtr(high), share))
        return (low + 0.1).where(low > _FAR, (high - 0.1).where(high < -_FAR, inner))

    def rough_scores(self, data: Tensor, table: Tensor) -> Tensor:
        """Ones that are smooth in θ, and whose squares add up to the deviance."""
        return deviance_root(data, self.means(table), self._trials)

    def back(self, scores: Tensor, table: Tensor) -> Tensor:
        """`scores` are `(points, draws, columns)`."""
        steps = _score(self._knots, self.means(table)[..., None], self._trials[:, None]).float()
        scores = scores.float().mT.contiguous()
        cell = torch.searchsorted(steps[..., 1:-1].contiguous(), scores)
        slopes = self._knots.diff().float() / steps.diff().clamp(min=1e-9)
        past = scores.sub_(steps.gather(2, cell)).mul_(slopes.gather(2, cell)).ceil_()
        return (self._knots.take(cell) + past).clamp_(min=0).mT.minimum(self._most)


def _score(count: Tensor, mean: Tensor, trials: Tensor) -> Tensor:
    """Φ⁻¹ of the probability up to `count`; far out, by the root of the deviance."""
    count, mean, trials = torch.broadcast_tensors(count, mean, trials)
    score = deviance_root((count + 2 / 3).clamp(min=0).minimum(trials), mean, trials)
    possible = (count >= 0) & (count < trials)
    near, is_poisson = possible & (score.abs() < _FAR), trials == _ENDLESS
    own = near & is_poisson
    score[own] = ndtri(gammaincc(count[own] + 1, mean[own]))
    k, successes, n = (each[near & ~is_poisson] for each in (count, mean, trials))
    below = betainc((n - k).numpy(), (k + 1).numpy(), (1 - successes / n).numpy())
    score[near & ~is_poisson] = ndtri(torch.from_numpy(below))
    return score.where(possible, (count + 0.5).sign() * _LARGEST)
