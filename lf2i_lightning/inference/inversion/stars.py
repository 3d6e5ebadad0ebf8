"""The part of a set that is in sight of one point, measured along rays.

In a frame F that makes it round, with radius r(u) in the direction u, its size is
|F| V_d · mean r(u)^d, for the volume V_d of the unit ball. A thin or tiny piece thus costs no more
than a fat one.
"""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from lf2i_lightning.core.designs import sobol
from lf2i_lightning.inference.inversion.descent import Quadratic, bounded
from lf2i_lightning.inference.inversion.rays import along, cast, directions, exits
from lf2i_lightning.inference.inversion.search import Objective, Witnesses

#: By dimension, the rays that measure. A fifth as many shape the frame.
_RAYS = {2: 64, 3: 128}
#: A ray's tolerance and turns.
_GLANCE, _ROUGH, _FINE = (0.02, 1), (0.15, 2), (0.02, 4)
_DEPTHS = 3
#: The sideways step, in radii, with which a limit is sought, at first and at last.
_STEP, _LAST_STEP, _PUSHES = 0.2, 0.03, 6
_LEAPS = torch.tensor([0.5, 1, 2.5], dtype=torch.float64)[:, None]


@dataclass(frozen=True)
class Stars:
    """One star for each of `rows`. `tips` `(A, 2d, d)` are its points at the limits."""

    rows: Tensor
    centre: Tensor
    frame: Tensor
    radius: Tensor
    tips: Tensor

    @classmethod
    def around(cls, margin: Objective, value: Objective, starts: Witnesses) -> "Stars":
        """`value` is T, whose curvature gives a first frame. In few dimensions, rays improve it."""
        rows, centre, at_centre = starts.owner, starts.points, starts.margin
        size = centre.shape[1]
        many = directions(_RAYS.get(size, 128 + 32 * size), size)
        frame = 0.01 * torch.eye(size, dtype=torch.float64).expand(len(rows), -1, -1)
        for _ in range(2):
            model = Quadratic.near(value, rows, centre, frame / 2)
            frame = model.contour(model.depth - at_centre[:, None], 0.01, 30)
        frame = bounded(frame, 0.35 * max(size - 2, 1) ** 0.5)

        def radii(rays: Tensor, effort: tuple[float, int]) -> Tensor:
            return cast(margin, rows, centre, at_centre, rays, exits(centre, rays), *effort)

        for _ in range(2 * (size in _RAYS)):
            few = directions(len(many) // 5, size)
            rays = few @ frame.mT
            radius = radii(rays, _ROUGH)[..., None] + 1e-3
            mean = (radius.square() * few).sum(1, keepdim=True) / radius.sum(1, keepdim=True)
            middle = centre[:, None] + mean @ frame.mT
            at_middle = margin(rows, middle.clamp(0, 1))[:, 0]
            moves = at_middle <= 0
            centre = middle[:, 0].clamp(0, 1).where(moves[:, None], centre)
            at_centre = at_middle.where(moves, at_centre)
            ends = radius * few - mean * moves[:, None, None]
            spread, axes = torch.linalg.eigh(size * ends.mT @ ends / len(few))
            spread = spread.maximum(1e-3 * spread[:, -1:])
            frame = frame @ (axes * spread.sqrt()[:, None]) @ axes.mT
        rays = many @ frame.mT
        radius = radii(rays, _FINE)
        ends = along(centre, rays, radius)
        tips = ends.take_along_dim(torch.cat([ends.argmin(1), ends.argmax(1)], 1)[..., None], 1)
        return cls(
            rows, centre, frame, radius, _pushed(margin, rows, centre, at_centre, frame, tips)
        )

    def __add__(self, other: "Stars") -> "Stars":
        return Stars(*map(torch.cat, zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def limits(self) -> tuple[Tensor, Tensor]:
        lower, upper = self.tips.amin(1), self.tips.amax(1)
        return lower.masked_fill(lower < 1e-9, 0), upper.masked_fill(upper > 1 - 1e-9, 1)

    def ratio(self, star: Tensor, points: Tensor) -> Tensor:
        """How far `points` `(W, d)` lie from their `star`, in lengths of its nearest ray."""
        inverse = torch.linalg.inv_ex(self.frame)[0]
        offsets = (inverse[star] * (points - self.centre[star])[:, None]).sum(2)
        ray = (offsets.float() @ self._directions.float().T).argmax(1)
        return offsets.norm(dim=1) / self.radius[star, ray].clamp(min=1e-9)

    def filling(self) -> tuple[Tensor, Tensor]:
        """Points `(A, B, d)` spread through each star, and the volume that each stands for."""
        count, size = self._directions.shape
        shares = (torch.arange(_DEPTHS)[:, None] + self._jitter) / _DEPTHS
        rays, radius = self._rays.repeat(1, _DEPTHS, 1), self.radius.repeat(1, _DEPTHS)
        ball = math.pi ** (size / 2) / math.gamma(size / 2 + 1) * self.frame.det().abs()
        volumes = ball[:, None] * radius**size / (count * _DEPTHS)
        return along(self.centre, rays, radius * shares.flatten() ** (1 / size)), volumes

    def within(self) -> Tensor:
        """Points that are all accepted, unless a ray has stepped over a gap."""
        return along(self.centre, self._rays, self.radius * (0.3 + 0.6 * self._jitter))[:, ::3]

    def beyond(self, periodic: Tensor) -> Tensor:
        """Points at which a piece would go on out of sight: round a bend, or across a seam."""
        lengths = self.radius * (1.15 + self._jitter**2)
        forward, sideways = _bearings(self.frame)
        aside = torch.cat([0.25 * sideways, 0.6 * sideways], 2)
        tips = ((self.tips + 0.08 * forward)[:, :, None] + aside).flatten(1, 2).clamp(0, 1)
        points = [along(self.centre, self._rays, lengths)[:, ::2], tips]
        for axis in periodic.nonzero()[:, 0].tolist():
            mirrored = self.tips[:, axis :: len(periodic)].clone()
            mirrored[..., axis] = torch.tensor([1, 0])
            points.append(mirrored)
        return torch.cat(points, 1)

    @property
    def _directions(self) -> Tensor:
        return directions(self.radius.shape[1], self.centre.shape[1])

    @property
    def _rays(self) -> Tensor:
        return self._directions @ self.frame.mT

    @property
    def _jitter(self) -> Tensor:
        return torch.arange(self.radius.shape[1], dtype=torch.float64) * 2**0.5 % 1


def _bearings(frame: Tensor, turn: int = 0) -> tuple[Tensor, Tensor]:
    """For each limit: the frame's tip `(A, 2d, d)`, and steps `(A, 2d, 2d − 2, d)` across it."""
    size = frame.shape[1]
    normal = frame / frame.norm(dim=2, keepdim=True)
    # A reflection takes the last of some turned axes to the normal, and so the others across it.
    axes = _turned_axes(size, turn)
    mirror = normal + axes[-1] * (normal @ axes[-1] >= 0).double().mul(2).sub(1)[..., None]
    mirror = mirror / mirror.norm(dim=2, keepdim=True)
    across = axes[:-1] - 2 * (mirror @ axes[:-1].T)[..., None] * mirror[:, :, None]
    forward, across = normal @ frame.mT, across @ frame.mT[:, None]
    return torch.cat([-forward, forward], 1), torch.cat([across, -across], 2).repeat(1, 2, 1, 1)


@cache
def _turned_axes(size: int, turn: int) -> Tensor:
    return torch.linalg.qr(torch.from_numpy(sobol(size, size, turn)) - 0.5)[0]


def _pushed(
    margin: Objective, rows: Tensor, centre: Tensor, at_centre: Tensor, frame: Tensor, tips: Tensor
) -> Tensor:
    """`tips` moved along the border, by steps to each side and uphill, while their limits gain."""
    size, aims = centre.shape[1], tips.clone()
    ways = torch.cat([-torch.eye(size), torch.eye(size)]).double()
    step = torch.full(tips.shape[:2], _STEP, dtype=torch.float64)

    def ends(star: Tensor, rays: Tensor, effort: tuple[float, int]) -> Tensor:
        origin, most = centre[star], torch.full_like(rays[..., 0], 3)
        t = cast(margin, rows[star], origin, at_centre[star], rays, most, *effort)
        return along(origin, rays, t)

    step[(tips * ways).sum(2) > ways.sum(1).clamp(min=0) - 1e-9] = 0  # on a face already
    uphill = torch.zeros_like(aims)
    for turn in range(_PUSHES):
        star, way = (step > _LAST_STEP).nonzero().T
        if not len(star):
            break
        forward, across = (part[star, way] for part in _bearings(frame, turn))
        ray, own = (aims[star, way] - centre[star])[:, None], step[star, way, None]
        leaps = _LEAPS * uphill[star, way, None]
        leaps = ray + leaps if turn else forward[:, None]
        found = ends(star, torch.cat([ray + own[..., None] * across, ray, leaps], 1), _GLANCE)
        reach = (found * ways[way, None]).sum(2) / (forward * ways[way]).sum(1, keepdim=True)
        ahead, behind, here, _ = reach.tensor_split([size - 1, 2 * size - 2, 2 * size - 1], 1)
        furthest, best = reach.max(1)
        aims[star, way] = found[torch.arange(len(best)), best]
        # On a round border, the slope of the reach is also the way to its top.
        slope = ((ahead - behind) / (2 * own)).clamp(-0.5, 0.5)
        top = centre[star] + ray[:, 0] + (slope[..., None] * across[:, : size - 1]).sum(1)
        uphill[star, way] = top - aims[star, way]
        gain = (furthest - here[:, 0]).maximum(slope.square().sum(1) / 2)
        step[star, way] *= torch.where(gain > 0.05 * own[:, 0], 1, 0.35)
    aims = ends(torch.arange(len(rows)), aims - centre[:, None], _FINE)
    return aims.where(((aims - tips) * ways).sum(2, keepdim=True) > 0, tips)
