"""Quantiles of a score as a function of θ: an ensemble of small networks, with its uncertainty.

Member m reads a point u of the cube, and gives a location, a log scale and a shape:

    (a, s, r₁ … r_{K−1})ᵐ = w ⊙ MLPᵐ(warpᵐ(u)) + Σⱼ Aⱼᵐ ρ(|gⱼᵐ(u)|²)

The first term follows smooth trends, and `weights` w shrink it. The second follows holes: gⱼ is
zero along the middle of window j, and ρ is a fixed set of bumps. From the members' mean, the
quantiles are Q = b + a at the anchor, and Qₖ₊₁ − Qₖ = (bₖ₊₁ − bₖ) exp(s + rₖ) from there, so they
never cross, and are the `base` b where there is nothing to learn.
"""

from typing import Any

import torch
from torch import Tensor, nn

from lf2i_lightning.calibrators.base import Coordinates
from lf2i_lightning.calibrators.nulls.surfaces import FACE, Lookup, tiled_lookup
from lf2i_lightning.core.saveable import Saveable

MEMBERS = 8
#: Channel k is the quantile at the normal score `LOWEST + STEP * k`; the anchor is at z = 1.
LOWEST, STEP, ANCHOR = -1.0, 0.5, 4
_BUMPS = 4


def quadratics(points: Tensor) -> Tensor:
    """1, each coordinate, and each product of two, with unit variance on the cube.

    `(..., dimensions, rows)` to `(..., terms, rows)`.
    """
    centred = (points.contiguous() - 0.5) * 12**0.5
    first, second = torch.triu_indices(points.shape[-2], points.shape[-2])
    products = centred.index_select(-2, first) * centred.index_select(-2, second)
    products -= (first == second).float()[:, None]
    return torch.cat([torch.ones_like(centred[..., :1, :]), centred, products], -2)


class _Layer(nn.Module):
    """A linear layer for each member. Rows go last, where arithmetic on few channels is fast."""

    def __init__(self, inputs: int, outputs: int, gain: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(gain * torch.randn(MEMBERS, outputs, inputs) / inputs**0.5)
        self.bias = nn.Parameter(gain / 2 * torch.randn(MEMBERS, outputs, 1))

    def forward(self, rows: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, self.weight, rows)


class _Warp(nn.Module):
    """Each axis as log(u + a) − log(1 − u + b), rescaled, with a and b learned.

    Large a and b leave it straight; a small one makes it logarithmic towards that face, as a scale
    parameter needs. Two numbers cost far less precision on the faces than free features would.
    """

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.offsets = nn.Parameter(torch.zeros(2, MEMBERS, dimensions, 1))
        self.gain = nn.Parameter(torch.zeros(MEMBERS, dimensions, 1))

    def forward(self, points: Tensor) -> Tensor:
        low, high = (4 * self.offsets - 1).clamp(max=4).exp() + FACE
        start, middle, end = (((u + low) / (1 - u + high)).log() for u in (0.1, points, 0.9))
        return 2.7 * self.gain.exp() / (end - start) * (middle - (start + end) / 2)


class Window(nn.Module):
    """g starts as a quadratic in u, whose zeros are a slab, a ball, a shell or a saddle.

    A network bends it, and gives g a second component, with which a sheet can end or be a tube.
    """

    quadratic: Tensor

    def __init__(self, dimensions: int, quadratic: Tensor | None = None) -> None:
        super().__init__()
        terms = (dimensions + 1) * (dimensions + 2) // 2
        self.register_buffer("quadratic", torch.zeros(terms) if quadratic is None else quadratic)
        self.tilt = _Layer(terms, 2, 0.03)
        self.bend = nn.Sequential(_Layer(dimensions, 16, 1.5), nn.SiLU(), _Layer(16, 2, 0.01))
        self.height = _Layer(_BUMPS, 2, 0)

    def forward(self, terms: Tensor, dimensions: int) -> Tensor:
        # Changes count relative to the window's sharpness, so one learning rate suits all widths.
        change = self.tilt(terms) + 4 * self.bend(terms[:, 1 : 1 + dimensions])
        along, across = (0.1 * self.quadratic[1:].norm() * change).unbind(1)
        distance = (along + self.quadratic @ terms).square() + (0.3 * across).square()
        distance = distance.clamp(max=300)  # far out, gradients would turn denormal, and slow
        wide = 1 / (1 + distance)
        flat = 1 / (1 + distance.square())
        return self.height(torch.stack([wide, wide.square().square(), flat, flat.square()], 1))


class QuantileEnsemble(nn.Module, Saveable):
    """A surface of quantiles. `caution` (κ, δ, m) raises each by min((κ σ(u) − δ)₊, m) in z.

    σ is the members' spread: each saw half of the pairs, so it is the standard error of their mean.
    `density`, if given, is one more input: how thin the labels are at u.
    """

    weights: Tensor
    caution: Tensor
    stepped = False

    def __init__(
        self,
        dimensions: int,
        base: Tensor,
        width: int,
        windows: int = 0,
        density: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.dimensions, self.base, self.width, self.density = dimensions, base, width, density
        self.warp = _Warp(dimensions)
        self.trend = nn.Sequential(
            _Layer(dimensions + (density is not None), width, 0.7),
            nn.SiLU(),
            _Layer(width, width, 1),
            nn.SiLU(),
            _Layer(width, len(base) + 1, 0),
        )
        self.windows = nn.ModuleList(Window(dimensions) for _ in range(windows))
        self.register_buffer("weights", torch.ones(len(base) + 1, 1))
        self.register_buffer("caution", torch.zeros(3))

        gap, knot = torch.arange(len(base) - 1)[:, None], torch.arange(len(base))
        self._log_gaps = base.diff().log()[:, None]
        self._summed = ((gap < knot).float() - (gap < ANCHOR).float()).T
        beside = ((gap == knot) | (gap + 1 == knot)).float()
        self._averaged = (beside / beside.sum(0) / STEP).T
        self._units = torch.tensor([1.0, 0.5, *[0.2] * (len(base) - 1)])[:, None]
        self._units[0] = (base[ANCHOR] - base[0]) / (ANCHOR * STEP)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"windows": len(self.windows)}

    @property
    def knots(self) -> Tensor:
        return LOWEST + STEP * torch.arange(len(self.base), dtype=torch.float64)

    def inputs(self, points: Tensor) -> Tensor:
        return points if self.density is None else torch.cat([points, self.density(points)], -1)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Trend and windows, each `(members, K + 1, rows)`, from inputs `(members, rows, ·)`."""
        points, rest = inputs.mT.contiguous().tensor_split([self.dimensions], 1)
        trend = self.trend(torch.cat([self.warp(points), rest], 1)) * self._units
        if not self.windows:
            return trend, trend.new_zeros(1).expand_as(trend)
        terms = quadratics(points)
        holes = sum(window(terms, self.dimensions) for window in self.windows)
        return trend, nn.functional.pad(holes * self._units[:2], (0, 0, 0, len(self.base) - 1))

    def quantiles(self, terms: Tensor) -> tuple[Tensor, Tensor]:
        """Q and its slope dQ/dz, each `(..., K, rows)`, from (a, s, r)."""
        location, scale, shape = terms.split([1, 1, len(self.base) - 1], -2)
        gaps = (shape + scale + self._log_gaps).clamp(-14, 4).exp()
        quantiles = self.base[ANCHOR] + location + self._summed @ gaps
        # Where quantiles all but meet, no error could be small against their own slope.
        return quantiles, (self._averaged @ gaps.detach()).clamp(min=0.01 * self._units[0])

    @torch.no_grad()
    def predict(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Q and dQ/dz, `(K, N)`, and σ `(N,)` in units of z."""
        trend, holes = self(self.inputs(points).expand(MEMBERS, -1, -1))
        quantiles, slope = self.quantiles(self.weights * trend.mean(0) + holes.mean(0))
        # Shrinking an estimate by w, as a normal prior does, multiplies its variance by w.
        # A window's members start alike, so their spread shows only about a third of its error.
        location = self.weights[0].sqrt() * trend[:, 0] + 3 * holes[:, 0]
        variance = (location - location.mean(0)).square().sum(0) / (MEMBERS - 1)
        return quantiles, slope, variance.sqrt() / slope[ANCHOR]

    def bound(self, points: Tensor) -> Tensor:
        quantiles, slope, error = self.predict(points)
        margin = (self.caution[0] * error - self.caution[1]).clamp(min=0).minimum(self.caution[2])
        return (quantiles + slope * margin).T

    def at(self, points: Coordinates, lowest: bool = False) -> Lookup:
        return tiled_lookup(self.bound, points, len(self.base))
