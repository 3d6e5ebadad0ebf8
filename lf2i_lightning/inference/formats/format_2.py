"""The surface that the default calibrator saved in format 2: the mean of eight networks."""

import torch
from torch import Tensor, nn

from lf2i_lightning.calibrators.base import Coordinates
from lf2i_lightning.calibrators.nulls.network import ANCHOR, STEP, quadratics, warped
from lf2i_lightning.calibrators.nulls.surfaces import Lookup, tiled_lookup
from lf2i_lightning.core.saveable import Saveable

MEMBERS, _BUMPS = 8, 4


class _Layer(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(MEMBERS, outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(MEMBERS, outputs, 1))

    def forward(self, rows: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, self.weight, rows)


class _Warp(nn.Module):
    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.offsets = nn.Parameter(torch.zeros(2, MEMBERS, dimensions, 1))
        self.gain = nn.Parameter(torch.zeros(MEMBERS, dimensions, 1))

    def forward(self, points: Tensor) -> Tensor:
        return self.gain.exp() * warped(points, *(4 * self.offsets))


class _Window(nn.Module):
    quadratic: Tensor

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        terms = (dimensions + 1) * (dimensions + 2) // 2
        self.register_buffer("quadratic", torch.zeros(terms))
        self.tilt = _Layer(terms, 2)
        self.bend = nn.Sequential(_Layer(dimensions, 16), nn.SiLU(), _Layer(16, 2))
        self.height = _Layer(_BUMPS, 2)

    def forward(self, terms: Tensor, dimensions: int) -> Tensor:
        change = self.tilt(terms) + 4 * self.bend(terms[:, 1 : 1 + dimensions])
        along, across = (0.1 * self.quadratic[1:].norm() * change).unbind(1)
        distance = (along + self.quadratic @ terms).square() + (0.3 * across).square()
        distance = distance.clamp(max=300)
        wide = 1 / (1 + distance)
        flat = 1 / (1 + distance.square())
        return self.height(torch.stack([wide, wide.square().square(), flat, flat.square()], 1))


class QuantileEnsemble(nn.Module, Saveable):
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
            _Layer(dimensions + (density is not None), width),
            nn.SiLU(),
            _Layer(width, width),
            nn.SiLU(),
            _Layer(width, len(base) + 1),
        )
        self.windows = nn.ModuleList(_Window(dimensions) for _ in range(windows))
        self.register_buffer("weights", torch.ones(len(base) + 1, 1))
        self.register_buffer("caution", torch.zeros(3))

        gap, knot = torch.arange(len(base) - 1)[:, None], torch.arange(len(base))
        self._log_gaps = base.diff().log()[:, None]
        self._summed = ((gap < knot).float() - (gap < ANCHOR).float()).T
        beside = ((gap == knot) | (gap + 1 == knot)).float()
        self._averaged = (beside / beside.sum(0) / STEP).T
        self._units = torch.tensor([1.0, 0.5, *[0.2] * (len(base) - 1)])[:, None]
        self._units[0] = (base[ANCHOR] - base[0]) / (ANCHOR * STEP)

    def bound(self, points: Tensor) -> Tensor:
        rest = points[:, :0] if self.density is None else self.density(points)
        points, rest = (each.T.expand(MEMBERS, -1, -1) for each in (points, rest))
        trend = self.trend(torch.cat([self.warp(points), rest], 1)) * self._units
        holes = torch.zeros_like(trend)
        for window in self.windows:
            holes[:, :2] += window(quadratics(points), self.dimensions) * self._units[:2]
        location, scale, shape = (self.weights * trend.mean(0) + holes.mean(0)).tensor_split([1, 2])
        gaps = (shape + scale + self._log_gaps).clamp(-14, 4).exp()
        slope = (self._averaged @ gaps).clamp(min=0.01 * self._units[0])
        error = (self.weights[0].sqrt() * trend[:, 0] + 3 * holes[:, 0]).std(0) / slope[ANCHOR]
        margin = (self.caution[0] * error - self.caution[1]).clamp(min=0).minimum(self.caution[2])
        return (self.base[ANCHOR] + location + self._summed @ gaps + slope * margin).T

    def at(self, points: Coordinates, lowest: bool = False) -> Lookup:
        return tiled_lookup(self.bound, points, len(self.base))
