"""A change of shape with θ that the columns share, such as a skew or the weight of a tail.

Each column is cut at its own quantiles eₖ, which over all θ have the normal scores zₖ. At one θ,

    P(ε ≤ eₖ | θ) = Φ(zₖ + Σₘ cₘ(θ) pₘ(zₖ))

for a few polynomials p. Every value of a row tells about c, where T tells about its law only once.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.stats import chi2
from torch import Tensor
from torch.nn.functional import pad
from torch.special import ndtr

from lf2i_lightning.calibrators.emulated.emulators.atoms import Expansion
from lf2i_lightning.calibrators.emulated.emulators.basis import spread
from lf2i_lightning.calibrators.emulated.emulators.pursuit import Pursuit
from lf2i_lightning.calibrators.emulated.emulators.spreads import ROWS

_KNOTS = torch.linspace(-3.6, 3.6, 19)
_DEGREE = 6
# Each of Fisher's steps, by the rounds of its pursuit.
_STEPS = (0, 2, 1, 0, 0)
_LEAST_GAP, _DAMPING = 0.02, 0.3
# The share of the rows, at each end of a trend, that may not take it further.
_OUTERMOST = 0.005
# How often columns that are alike may be taken not to be.
_UNLIKE = 1e-4


def _moves(scores: Tensor, shifts: Tensor) -> tuple[Tensor, Tensor]:
    """Each bin's probability `(rows, bins)`, and its slope along each of `shifts` `(knots, m)`."""
    mass = pad(pad(ndtr(scores), (1, 0)), (0, 1), value=1).diff().clamp(min=1e-6)
    density = (-scores.square() / 2).exp() / math.sqrt(2 * math.pi)
    return mass, pad(density[..., None] * shifts, (0, 0, 1, 1)).diff(dim=1)


def _polynomials() -> Tensor:
    """`(knots, m)`, with unit information."""
    powers = _KNOTS[:, None] ** torch.arange(_DEGREE + 1)
    (mass,), (slopes,) = _moves(_KNOTS[None], powers)
    return powers @ torch.linalg.cholesky(slopes.T / mass @ slopes).inverse().T


_POLYNOMIALS = _polynomials()


def _scores(coefficients: Tensor) -> Tensor:
    """Of the cuts, `(rows, knots)`. They rise from the middle one, whatever a polynomial does."""
    scores, middle = _KNOTS + coefficients.float() @ _POLYNOMIALS.T, len(_KNOTS) // 2
    rising = pad(scores.diff().clamp(min=_LEAST_GAP).cumsum(1), (1, 0))
    return rising + (scores - rising)[:, middle, None]


def _is_shared(cells: Tensor, coefficients: Tensor) -> bool:
    """By a score test of whether some columns would take more of the change, and others less."""
    mass, slopes = _moves(_scores(coefficients), _POLYNOMIALS)
    scores = ((slopes @ coefficients[..., None])[..., 0] / mass).gather(1, cells)
    scores -= scores.mean(1, keepdim=True)
    misfit = (scores.sum(0).square() / scores.square().sum(0)).sum()
    return bool(misfit < chi2.isf(_UNLIKE, cells.shape[1]))


@dataclass(frozen=True)
class Skews:
    """`cuts` `(columns, knots)` are of asinh(ε / `unit`), which tames any tail."""

    unit: Tensor
    cuts: Tensor
    trend: Expansion

    @classmethod
    def fitted(cls, noise: Tensor, pursuit: Pursuit) -> "Skews | None":
        """None unless the shape of `noise` `(rows, columns)` changes, and alike in each column."""
        unit = spread(noise[:ROWS])
        y = (noise / unit).asinh().T.contiguous()
        cuts = torch.from_numpy(np.quantile(y.numpy(), ndtr(_KNOTS).numpy(), 1).T).contiguous()
        if (cuts.diff() <= 0).any():
            return None
        cells = torch.searchsorted(cuts, y).T
        shares = torch.zeros(len(noise), len(_KNOTS) + 1)
        shares.scatter_add_(1, cells, torch.full(cells.shape, 1 / len(y)))
        now = torch.zeros(len(noise), _DEGREE + 1)
        for rounds in _STEPS:
            mass, slopes = _moves(_scores(now), _POLYNOMIALS)
            relative = slopes / mass[..., None]
            # Where a tail is all but empty, its own information would make a stray value a leap.
            information = relative.mT @ slopes + _DAMPING * torch.eye(_DEGREE + 1)
            step = torch.linalg.solve(information, (shares[:, None] @ relative)[:, 0])
            trend = pursuit.fit(now + step, rounds)
            if len(trend.terms) == 1:
                return None
            # A step leaves little noise where the trend has strayed, so there it would stay.
            now = trend(pursuit.table)
            ends = torch.from_numpy(np.quantile(now.numpy(), [_OUTERMOST, 1 - _OUTERMOST], 0))
            trend, now = replace(trend, limits=ends), now.clamp(*ends).float()
        return cls(unit, cuts, trend) if _is_shared(cells, now) else None

    def forward(self, noise: Tensor, table: Tensor) -> Tensor:
        """Normal scores of `noise` `(rows, columns)`, whose rows are the `table`'s."""
        y, scores = (noise / self.unit).asinh().T.contiguous(), _scores(self.trend(table)).T
        cell = torch.searchsorted(self.cuts[:, 1:-1].contiguous(), y)
        share = (y - self.cuts.gather(1, cell)) / self.cuts.diff().gather(1, cell)
        return scores.gather(0, cell).lerp_(scores.gather(0, cell + 1), share).T.contiguous()

    def back(self, normal: Tensor, table: Tensor) -> Tensor:
        """`normal` is `(points, draws, columns)`."""
        scores, flat = _scores(self.trend(table)), normal.flatten(1)
        cell = torch.searchsorted(scores[:, 1:-1].contiguous(), flat)
        share = ((flat - scores.gather(1, cell)) / scores.diff().gather(1, cell)).view_as(normal)
        cell = cell.view_as(normal) + len(_KNOTS) * torch.arange(len(self.cuts))
        y = self.cuts.take(cell).lerp_(self.cuts.take(cell + 1), share)
        return y.clamp_(-15, 15).sinh_().mul_(self.unit)
