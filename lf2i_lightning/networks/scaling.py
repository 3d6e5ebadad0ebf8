"""Robust scaling of the columns of x."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

#: Scaled values are linear up to here and logarithmic beyond, which tames outliers.
_KNEE = 10.0
#: Added to the eigenvalues before whitening, so that noise is not amplified without limit.
SHRINKAGE = 0.05
#: The gain, in nats a value, of a log-uniform column over some 1.3 decades.
_WORTHWHILE = 0.25


class Scaler(nn.Module):
    """Columns of any scale and offset, `(N, width)`, to float32 values of order one.

    A constant column becomes 0. So does NaN in a column of `missing`; any other NaN or inf
    becomes NaN. If it `warps`, a column that spans decades is first taken to asinh(x / unit),
    which is a logarithm far from 0, and keeps zeros and signs.
    """

    #: 0 for a column that stays linear.
    unit: Tensor
    centre: Tensor
    gain: Tensor
    optional: Tensor

    def __init__(self, width: int, missing: Sequence[int], warps: bool = True) -> None:
        super().__init__()
        self.warps = warps
        self.register_buffer("unit", torch.zeros(width, dtype=torch.float64))
        self.register_buffer("centre", torch.zeros(width, dtype=torch.float64))
        self.register_buffer("gain", torch.ones(width, dtype=torch.float64))
        optional = torch.zeros(width, dtype=torch.bool)
        optional[list(missing)] = True
        self.register_buffer("optional", optional, persistent=False)

    def fit(self, x: Tensor) -> None:
        if self.warps:
            self.unit.copy_(decade_units(x))
        ordered = self._warped(x).sort(0).values  # NaN sorts last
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
        x = self._warped(x)
        scaled = ((x - self.centre) * self.gain).clamp(-1e30, 1e30).float()
        inner = scaled.clamp(-_KNEE, _KNEE)
        excess = scaled - inner
        scaled = inner + excess.abs().log1p().copysign(excess)
        return scaled.masked_fill(x.isinf(), torch.nan).masked_fill(x.isnan() & self.optional, 0)

    def _warped(self, x: Tensor) -> Tensor:
        x, columns = x.double(), self.unit.nonzero()[:, 0]
        if not len(columns):
            return x
        return x.index_copy(-1, columns, (x[..., columns] / self.unit[columns]).asinh())

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        state.setdefault(f"{prefix}unit", torch.zeros_like(self.unit))  # earlier runs have none
        super()._load_from_state_dict(state, prefix, *args)


def decade_units(x: Tensor) -> Tensor:
    """For each column, the unit at which asinh(x / unit) is most nearly normal; 0 if x will do.

    That is by the likelihood of Box and Cox (JRSS B 26, 211), on the central 96% of the values
    that are not 0, so that neither outliers nor a point mass decide.
    """
    x = x[:: 1 + len(x) // 8192].double()
    x = x.masked_fill((x == 0) | x.isinf(), torch.nan)
    last = (x.isfinite().sum(0) - 1).clamp(min=0)

    def quantiles(values: Tensor, shares: Tensor) -> Tensor:
        return values.sort(0).values.gather(0, (shares[:, None] * last).round().long())

    central = quantiles(x, torch.linspace(0.02, 0.98, 49).to(x))
    units = quantiles(x.abs(), x.new_tensor([0, 0.01, 0.03, 0.06, 0.12, 0.25, 0.5, 0.75]))
    units[0] /= 4  # a plain logarithm, even of the least value
    losses = [(central / unit).asinh().std(0).log() + central.hypot(unit).log() for unit in units]
    gains = central.std(0).log() - torch.stack(losses).mean(1)
    gain, best = gains.nan_to_num(0, 0, 0).max(0)
    # Columns that are alike, as in a spectrum, go the same way, or no linear fit would suit them.
    needed = _WORTHWHILE * (0.2 if gain.median() > _WORTHWHILE else 2)
    return units.gather(0, best[None])[0].where(gain > needed, 0)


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
