"""Quantiles of a score as a function of θ: one small network, with its posterior uncertainty.

At a point u of the cube, it gives a location a and the log widths r of the gaps between quantiles:

    (a, r) = c + V [silu(W v + w), v] + Σⱼ Aⱼ ρ(|gⱼ(u)|²),      v = warp(u)

The second term follows smooth trends. The third follows holes: gⱼ is zero along the middle of
window j, and ρ is a fixed set of bumps. Then Q = b + a at the anchor, and Qₖ₊₁ − Qₖ =
(bₖ₊₁ − bₖ) exp rₖ from there, so quantiles never cross, and are the `base` b where there is nothing
to learn.

All weights are one vector. Every method takes it as `(..., weights, 1)`, or as a column for each
row, which makes one backward pass give each row's own gradient. Rows go last, where arithmetic on
few channels is fast.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lf2i_lightning.calibrators.base import Coordinates
from lf2i_lightning.calibrators.nulls.rims import Rims
from lf2i_lightning.calibrators.nulls.surfaces import FACE, Lookup, tiled_lookup
from lf2i_lightning.core.saveable import Saveable

#: Channel k is the quantile at the normal score `LOWEST + STEP * k`; the anchor is at z = 1.
LOWEST, STEP, ANCHOR = -1.0, 0.5, 4
#: The usual size of each polynomial in z that shapes r: a scale, a skew, and two more.
_SHAPES = (0.5, 0.2, 0.1, 0.07)
BENDS, _BUMPS = 14, 4
# The share of an axis, next to each face, over which a boundary layer may have a shape of its own.
_LAYER = 0.05
# A window's error that its posterior can't show, as a share of what it added to the fit.
_MISSHAPEN = 0.4
#: g, and the heights A of its bumps.
_Window = tuple[Tensor, Tensor]


def quadratics(points: Tensor) -> Tensor:
    """1, each coordinate, and each product of two, with unit variance on the cube.

    `(..., dimensions, rows)` to `(..., terms, rows)`.
    """
    centred = (points.contiguous() - 0.5) * 12**0.5
    first, second = torch.triu_indices(points.shape[-2], points.shape[-2])
    products = centred.index_select(-2, first) * centred.index_select(-2, second)
    products -= (first == second).float()[:, None]
    return torch.cat([torch.ones_like(centred[..., :1, :]), centred, products], -2)


def teeth(along: Tensor, count: int) -> Tensor:
    """Cubic B-splines at even steps of an axis, `(count, rows)`."""
    gap = (along.clamp(0, 1) * (count - 1) - torch.arange(count)[:, None]).abs_()
    return ((2 - gap).relu_() ** 3 - 4 * (1 - gap).relu_() ** 3) / 4


class QuantileNetwork(Saveable):
    """A surface of quantiles, each raised by a margin of min((κ σ(u) − δ)₊, m) in z.

    - `caution` is (κ, δ, m), with one δ or one for each knot.
    - σ is the spread of Q under `deviations`, which are draws from the posterior of the `weights`
      less their mean. Only a `nudge` of each is followed, so that it changes Q linearly.
    - `density`, if given, is one more input: how thin the labels are at u. So is the nearness of
      each face of the first `layered` axes.
    - `combs` are axes, each with a number of `teeth`, whose weighted sum is the last input.
    - `added` is how far each window moved the fit along its middle, in z.
    - `cores` widen the windows: each is the |g| of a window's middle, that up to which counts as
      the middle, and that from which on nothing changes.
    - `outskirts` widen them more towards the corners: they are the `remoteness` at which that
      starts and ends, and by what factor.
    """

    stepped = False

    def __init__(
        self,
        dimensions: int,
        base: Tensor,
        width: int,
        windows: int = 0,
        density: nn.Module | None = None,
        weights: Tensor | None = None,
        deviations: Tensor | None = None,
        caution: tuple[float, float | Sequence[float], float] = (0, 0, 0),
        rims: Rims | None = None,
        added: Sequence[float] = (),
        layered: int = 0,
        cores: Sequence[Sequence[float]] = (),
        outskirts: Sequence[float] = (),
        combs: Sequence[Sequence[int]] = (),
        nudge: float = 0.02,
    ) -> None:
        self.combs, self._teeth, self.nudge = combs, sum(count for _, count in combs), nudge
        self.added, self.layered, self.cores, self.outskirts = added, layered, cores, outskirts
        self.dimensions, self.base, self.windows, self.density = dimensions, base, windows, density
        self.weights, self.deviations, self.caution, self.rims = weights, deviations, caution, rims
        self.knots = LOWEST + STEP * torch.arange(len(base), dtype=torch.float64)
        inputs = dimensions + (density is not None) + 2 * layered + bool(combs)
        outputs, terms = 1 + len(_SHAPES), (dimensions + 1) * (dimensions + 2) // 2
        #: The shapes of the trend's weights, and then of each window's, in their order.
        self.trend_shapes = {
            "warp": (2, dimensions),
            "inner": (width, inputs),
            "bias": (width,),
            "outer": (outputs, width),
            "linear": (outputs, inputs),
            "constant": (len(base),),
            "teeth": (1, self._teeth),
        }
        self.window_shapes = {
            "quadratic": (2, terms),
            "inner": (BENDS, 1 + dimensions),
            "outer": (2, BENDS),
            "height": (outputs, _BUMPS),
        }
        gap, knot = torch.arange(len(base) - 1)[:, None], torch.arange(len(base))
        self._log_gaps = base.diff().log()[:, None]
        self._summed = ((gap < knot).float() - (gap < ANCHOR).float()).T
        beside = ((gap == knot) | (gap + 1 == knot)).float()
        self._averaged = (beside / beside.sum(0) / STEP).T
        self._unit = float(base[ANCHOR] - base[0]) / (ANCHOR * STEP)
        # Chebyshev's, with unit mean square over the gaps.
        shapes = (math.pi * (gap + 0.5) / len(gap) * torch.arange(len(_SHAPES))).cos()
        self._shapes = shapes / shapes.square().mean(0).sqrt() * torch.tensor(_SHAPES)

    def inputs(self, points: Tensor) -> Tensor:
        """`(inputs, rows)`, from points `(rows, dimensions)`."""
        near = points[:, : self.layered].clamp(0, 1)
        layers = (_LAYER / (torch.cat([near, 1 - near], 1) + FACE)).log1p() / 2
        density = [] if self.density is None else [self.density(points)]
        combs = [teeth(points[:, axis], count) for axis, count in self.combs]
        return torch.cat([torch.cat([points, *density, layers], 1).T, *combs])

    def quantiles(
        self, weights: Tensor, inputs: Tensor, widened: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Q and its slope dQ/dz, each `(knots, rows)`."""
        trend, constant, windows = self._terms(weights, inputs, widened)
        for g, height in windows:
            trend = trend + _times(height, _bumps(g))
        location, shape = trend[:1] + constant[:1], trend[1:]
        gaps = (self._log_gaps + constant[1:] + self._shapes @ shape).clamp(-14, 4).exp()
        quantiles = self.base[ANCHOR] + self._unit * location + self._summed @ gaps
        # Where quantiles all but meet, no error could be small against their own slope.
        return quantiles, (self._averaged @ gaps.detach()).clamp(min=0.003 * self._unit)

    def predict(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Q and dQ/dz, `(knots, rows)`, and σ `(rows,)`: in z, and of the draws above Q."""
        assert self.weights is not None and self.deviations is not None
        inputs = self.inputs(points)
        quantiles, slope = self.quantiles(self.weights[:, None], inputs)
        if self.cores:  # a window's middle may also lie below its flank
            quantiles = quantiles.maximum(self.quantiles(self.weights[:, None], inputs, False)[0])
        moves, windows = self.moves(self.weights, self.deviations, inputs, slope)
        variance = 2 * moves.clamp(min=0).square().mean(0)
        for (g, _), added in zip(windows, self.added, strict=True):
            variance += (_MISSHAPEN * added * _bumps(g[0])[0]).square()
        if self.rims is not None:
            shift, more = self.rims(points)
            quantiles, variance = quantiles + slope * shift, variance + more
        return quantiles, slope, variance.sqrt()

    def moves(
        self, weights: Tensor, deviations: Tensor, inputs: Tensor, slope: Tensor
    ) -> tuple[Tensor, list[_Window]]:
        """Of the anchor in z, under each draw and then each one's opposite; and the windows."""
        nudged = weights + self.nudge * nn.functional.pad(deviations, (0, 0, 1, 0))
        trend, constant, windows = self._terms(nudged[..., None], inputs)
        location = self._drawn(trend[:, 0] + constant[:, 0])
        for g, height in windows:  # an unsure place moves a whole bump, which is far from linear
            location = location + _times(self._drawn(height[:, :1]), _bumps(self._drawn(g)))[:, 0]
        return (location[1:] - location[0]) * self._unit / slope[ANCHOR], windows

    def shrunk(self, weights: Tensor, share: float) -> Tensor:
        """`weights` with the trend's last layer scaled."""
        sizes = [math.prod(shape) for shape in self.trend_shapes.values()]
        weights = weights.clone()
        weights[sum(sizes[:3]) : sum(sizes[:-1])] *= share
        return weights

    def middle(self, weights: Tensor, inputs: Tensor) -> Tensor:
        """`(rows,)`: 1 along the middle of the last window, and soon 0 beside it."""
        return _bumps(self._terms(weights, inputs)[2][-1][0])[1]

    def distances(self, weights: Tensor, inputs: Tensor) -> list[Tensor]:
        """|g| `(rows,)` of each window."""
        return [g.norm(dim=0) for g, _ in self._terms(weights, inputs)[2]]

    def bound(self, points: Tensor) -> Tensor:
        """Q with its margin, `(rows, knots)`."""
        quantiles, slope, error = self.predict(points)
        confidence, tolerated, most = self.caution
        margin = confidence * error - torch.tensor(tolerated).view(-1, 1)
        return (quantiles + slope * margin.clamp(0, most)).T

    def at(self, points: Coordinates, lowest: bool = False) -> Lookup:
        return tiled_lookup(self.bound, points, len(self.base))

    def _terms(
        self, weights: Tensor, inputs: Tensor, widened: bool = True
    ) -> tuple[Tensor, Tensor, list[_Window]]:
        """The trend in a and in each polynomial of r; c; and the windows."""
        shapes = [*self.trend_shapes.values(), *[*self.window_shapes.values()] * self.windows]
        blocks = weights.split([math.prod(shape) for shape in shapes], -2)
        warp, inner, bias, outer, linear, constant, heights, *windows = (
            block.unflatten(-2, shape) for block, shape in zip(blocks, shapes, strict=True)
        )
        points, rest, combs = inputs.tensor_split([self.dimensions, len(inputs) - self._teeth])
        axes = warped(points, *warp.unbind(-3))
        if len(rest):
            axes = torch.cat([axes, rest.expand(*axes.shape[:-2], -1, -1)], -2)
        if self.combs:
            axes = torch.cat([axes, _times(heights, combs)], -2)
        hidden = nn.functional.silu(_times(inner, axes) + bias)
        trend = _times(outer, hidden) / hidden.shape[-2] ** 0.5 + _times(linear, axes)
        squares = quadratics(points) if self.windows else points
        found = [_window(squares, *windows[i : i + 4]) for i in range(0, len(windows), 4)]
        for i, core in enumerate(self.cores if widened else ()):
            found[i] = _widened(found[i][0] / self._widening(points), *core), found[i][1]
        return trend, constant, found

    def _drawn(self, nudged: Tensor) -> Tensor:
        """From the mode's value and nudged ones: the mode's, each draw's, and its opposite's."""
        mode, change = nudged[:1], (nudged[1:] - nudged[:1]) / self.nudge
        return torch.cat([mode, mode + change, mode - change])

    def _widening(self, points: Tensor) -> Tensor | float:
        if not self.outskirts:
            return 1.0
        start, end, factor = self.outskirts
        return factor ** ((remoteness(points) - start) / (end - start + 1e-9)).clamp(0, 1)


def remoteness(points: Tensor) -> Tensor:
    """From the cube's centre, for `(dimensions, rows)`."""
    return (points - 0.5).norm(dim=0)


def _times(matrix: Tensor, rows: Tensor) -> Tensor:
    if matrix.shape[-1] == 1:
        return matrix[..., 0] @ rows
    return (matrix * rows).sum(-2)


def warped(points: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """Each axis as log(u + a) − log(1 − u + b), rescaled.

    Large a and b leave it straight; a small one makes it logarithmic towards that face, as a scale
    parameter needs. Two numbers cost far less precision on the faces than free features would.
    """
    low, high = ((offset - 1).clamp(max=4).exp() + FACE for offset in (lower, upper))
    start, middle, end = (((u + low) / (1 - u + high)).log() for u in (0.1, points, 0.9))
    return 2.7 / (end - start) * (middle - (start + end) / 2)


def _window(
    terms: Tensor, quadratic: Tensor, inner: Tensor, outer: Tensor, height: Tensor
) -> _Window:
    """g is a quadratic in u, whose zeros are a slab, a ball, a shell or a saddle.

    A layer of sines bends it. With its second component, a sheet can end or be a tube.
    """
    bends = _times(inner, terms[: inner.shape[-2]]).sin()
    return _times(quadratic, terms) + _times(outer, bends), height


def _widened(g: Tensor, middle: float, edge: float, far: float) -> Tensor:
    """Any draws, which follow the mode along a first axis, shrink as it does."""
    distance = (g[0] if g.ndim > 2 else g).square().sum(0).sqrt().clamp(min=middle + 1e-9)
    share = ((distance - edge) / (far - edge + 1e-9)).clamp(0, 1)
    return g * ((middle + share * (far - middle)) / distance.clamp(max=far + 1e-9))


def _bumps(g: Tensor) -> Tensor:
    distance = g.square().sum(-2).clamp(max=300)  # far out, gradients would turn denormal, and slow
    wide, flat = 1 / (1 + distance), 1 / (1 + distance.square())
    return torch.stack([wide, wide.square().square(), flat, flat.square()], -2)
