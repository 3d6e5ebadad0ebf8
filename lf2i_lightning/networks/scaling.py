"""Robust scaling of the columns of x."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

#: Scaled values are linear up to here and logarithmic beyond, which tames outliers.
_KNEE = 10.0
#: Added to the eigenvalues before whitening, so that noise is not amplified without limit.
SHRINKAGE = 0.05


class Scaler(nn.Module):
    """Columns of any scale and offset, `(N, width)`, to float32 values of order one.

    A constant column becomes 0. So does NaN in a column of `missing`; any other NaN or inf
    becomes NaN.
    """

    centre: Tensor
    gain: Tensor
    optional: Tensor

    def __init__(self, width: int, missing: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width, dtype=torch.float64))
        self.register_buffer("gain", torch.ones(width, dtype=torch.float64))
        optional = torch.zeros(width, dtype=torch.bool)
        optional[list(missing)] = True
        self.register_buffer("optional", optional, persistent=False)

    def fit(self, x: Tensor) -> None:
        ordered = x.double().sort(0).values  # NaN sorts last
        last = (ordered.isfinite().sum(0) - 1).clamp(min=0)

        def quantile(share: float) -> Tensor:
            return ordered.gather(0, (share * last).round().long()[None])[0].nan_to_num(0)

        centre = quantile(0.5)
        spread = torch.zeros_like(centre)
        rounding = 1e-14 * centre.abs()
        # A mostly constant column has no interquartile range: look further into its tails.
        for tail, normal_range in ((0.25, 1.349), (0.02, 4.1), (0.0, 8.0)):
            candidate = (quantile(1 - tail) - quantile(tail)) / normal_range
            spread = spread.where(spread > rounding, candidate)
        self.centre.copy_(centre)
        self.gain.copy_(torch.where(spread > rounding, 1 / spread, 0))

    def forward(self, x: Tensor) -> Tensor:
        x = x.double()
        scaled = ((x - self.centre) * self.gain).clamp(-1e30, 1e30).float()
        inner = scaled.clamp(-_KNEE, _KNEE)
        excess = scaled - inner
        scaled = inner + excess.abs().log1p().copysign(excess)
        return scaled.masked_fill(x.isinf(), torch.nan).masked_fill(x.isnan() & self.optional, 0)


class Whitener(nn.Module):
    """Scaled columns held to their training range, then decorrelated.

    Beyond that range a network that reads them stays constant instead of extrapolating wildly.
    """

    low: Tensor
    high: Tensor
    middle: Tensor
    radius: Tensor
    matrix: Tensor | None

    def __init__(self, width: int, decorrelate: bool) -> None:
        super().__init__()
        self.register_buffer("low", torch.full((width,), -_KNEE))
        self.register_buffer("high", torch.full((width,), _KNEE))
        self.register_buffer("middle", torch.zeros(width))
        self.register_buffer("radius", torch.tensor(1e9))
        self.register_buffer("matrix", torch.eye(width) if decorrelate else None)

    def fit(self, scaled: Tensor) -> None:
        ordered, rank = scaled.sort(0).values, len(scaled) // 5000
        self.low.copy_(ordered[rank])
        self.high.copy_(ordered[-1 - rank])
        held = self._hold(scaled).double()
        self.middle.copy_(held.mean(0))
        if self.matrix is not None:
            held -= held.mean(0)
            values, vectors = torch.linalg.eigh(held.T @ held / len(held))
            shrinkage = SHRINKAGE + held.shape[1] / len(held)
            self.matrix.copy_(vectors * (values + shrinkage).rsqrt() @ vectors.T)
        self.radius.copy_(self._whiten(scaled).norm(dim=1).sort().values[-1 - rank].clamp(min=1))

    def forward(self, scaled: Tensor) -> Tensor:
        white = self._whiten(scaled)
        # The corners of the columns' ranges are as unseen as what lies beyond them.
        return white * (self.radius / white.norm(dim=1, keepdim=True).clamp(min=self.radius))

    def _whiten(self, scaled: Tensor) -> Tensor:
        held = self._hold(scaled) - self.middle
        return held if self.matrix is None else held @ self.matrix

    def _hold(self, scaled: Tensor) -> Tensor:
        return softened(scaled.clamp(self.low, self.high))


def softened(scaled: Tensor) -> Tensor:
    """With long tails drawn in, so that a few rows don't decide the correlations."""
    return scaled * (1 + scaled.abs() / _KNEE).rsqrt()
