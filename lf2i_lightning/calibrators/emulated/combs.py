"""The search for fine structure along one axis, as over the frequencies or bins of a scan.

Residuals are regressed on a comb of K narrow teeth, whose heights have one normal prior. Each axis
takes the K with the most evidence, if that is clear even without the axis's worst stretch. One
misfit, such as a hole's or a face's, is better left to what is made for it.
"""

import torch
from torch import Tensor

from lf2i_lightning.calibrators.nulls.network import teeth

_TEETH, _BINS, _STRETCH = (32, 64, 128), 512, 64
# The prior variances of a tooth that are tried, in z², and the nats that the best must gain.
_VARIANCES, _CLEAR = torch.logspace(-3.5, 0, 15).double()[:, None], 12.0


def combs_in(points: Tensor, residual: Tensor) -> tuple[list[tuple[int, int]], Tensor]:
    """Each comb's axis and number of teeth; and all their heights, with unit mean square."""
    residual = ((residual - residual.mean()) / residual.std()).double()
    combs, heights = [], []
    for axis, along in enumerate(points.T):
        bins = (along * _BINS).long().clamp(0, _BINS - 1)
        counts, sums = (bins.bincount(each, _BINS) for each in (residual**0, residual))
        rest = _without_worst_stretch(counts, sums)
        gain, count = max((_fit(count, *rest)[0], count) for count in _TEETH)
        if gain > _CLEAR:
            combs.append((axis, count))
            heights.append(_fit(count, counts, sums)[1])
    joined = torch.cat([torch.zeros(0), *heights])
    return combs, joined / joined.square().mean().sqrt()


def _without_worst_stretch(counts: Tensor, sums: Tensor) -> tuple[Tensor, Tensor]:
    """A stretch may wrap round, to take in both faces."""
    stretches = (torch.arange(_BINS)[:, None] + torch.arange(_STRETCH)) % _BINS
    pooled, pairs = (each[stretches].view(_BINS, 8, -1).sum(2) for each in (sums, counts))
    worst = stretches[(pooled.square() / (pairs + 1)).sum(1).argmax()]
    return counts.index_fill(0, worst, 0), sums.index_fill(0, worst, 0)


def _fit(count: int, counts: Tensor, sums: Tensor) -> tuple[float, Tensor]:
    """The log evidence over no comb's, and the teeth's heights."""
    basis = teeth((torch.arange(_BINS) + 0.5) / _BINS, count).double()
    information, directions = torch.linalg.eigh(basis * counts @ basis.T)
    signal = directions.T @ basis @ sums
    precision = information + 1 / _VARIANCES
    gains = (signal.square() / precision - (precision * _VARIANCES).log()).sum(1) / 2
    return float(gains.max()), directions @ (signal / precision[gains.argmax()])
