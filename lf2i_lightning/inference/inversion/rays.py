"""Where rays from a point inside a set leave it."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.core.designs import sobol
from lf2i_lightning.inference.inversion.search import JUMP, Objective, sparse

_SECANT_TURNS, _BISECTIONS = 4, 12


def cast(
    margin: Objective,
    rows: Tensor,
    origin: Tensor,
    at_origin: Tensor,
    rays: Tensor,
    most: Tensor,
    tolerance: float,
    turns: int,
) -> Tensor:
    """The t `(A, B)`, up to `most`, at which `origin` + t `rays` leaves. It should be near 1.

    A ray slides along any face that it meets. The secant method works on √(m − m₀), which is
    straight where the margin m is quadratic. After `turns` steps a fair guess stands, and after
    twice as many the last point inside. Where m jumps, bisection goes on.
    """
    t, found = most.clamp(max=1), torch.zeros_like(most)
    inner, outer = torch.zeros_like(t), torch.full_like(t, torch.inf)
    last, at_last = inner, torch.full_like(t, -1)
    active, depth = torch.ones_like(t, dtype=torch.bool), (-at_origin[:, None]).clamp(min=1e-30)
    jumps = ~active
    for turn in range(turns + _BISECTIONS):
        value = sparse(margin, rows, along(origin, rays, t), active)
        rise = (value - at_origin[:, None]) / depth
        gap, inside = rise.abs().sqrt().copysign(rise) - 1, value <= 0
        inner, outer = t.where(inside, inner), outer.where(inside, t)
        guess = t - gap * (t - last) / (gap - at_last)
        usable = (inner <= guess) & (guess <= outer)
        met = usable & (gap.abs() < (2 if turn else 0.1) * tolerance)
        met &= (guess - t).abs() < tolerance * t
        jumps = jumps.where(inside | ~active, value >= JUMP)
        pinned = (inner == most) | (outer - inner < tolerance / 8 * inner.clamp(min=0.05))
        if turn >= turns - 1:
            smooth = ~jumps.any(1, keepdim=True)
            met |= smooth & usable & (guess < 2 * t)
            pinned |= smooth & (turn >= 2 * turns - 2)
        found = guess.minimum(most).where(met, inner).where(active, found)
        active &= ~(met | pinned)
        if not active.any():
            break
        last, at_last = t, gap
        trusted = (
            usable & ~jumps & (guess > 1.001 * inner) & (turn < _SECANT_TURNS or turn % 3 == 0)
        )
        t = guess.where(trusted, (inner + outer) / 2).minimum(most)
        t = t.where(outer.isfinite(), t.minimum(4 * last))
    return found


def along(origin: Tensor, rays: Tensor, t: Tensor) -> Tensor:
    return torch.addcmul(origin[:, None], t[..., None], rays).clamp(0, 1)


def exits(origin: Tensor, rays: Tensor) -> Tensor:
    """The t at which each ray meets a face."""
    room = torch.where(rays > 0, 1 - origin[:, None], origin[:, None])
    return (room / rays.abs().clamp(min=1e-30)).amin(2)


@cache
def directions(count: int, dimensions: int) -> Tensor:
    """Unit vectors spread evenly: round a circle, on a Fibonacci spiral, or in opposite pairs."""
    share = (np.arange(count) + 0.5) / count
    if dimensions == 2:
        points = np.stack([np.cos(2 * np.pi * share), np.sin(2 * np.pi * share)], 1)
    elif dimensions == 3:
        angle, radius = np.pi * (1 + 5**0.5) * count * share, 2 * np.sqrt(share * (1 - share))
        points = np.stack([radius * np.cos(angle), radius * np.sin(angle), 1 - 2 * share], 1)
    else:
        half = torch.special.ndtri(torch.from_numpy(sobol(count // 2, dimensions, 0))).numpy()
        for _ in range(5):  # until they spread alike along every axis
            half = np.linalg.svd(half / np.linalg.norm(half, axis=1)[:, None], False)[0]
        points = np.concatenate([half, -half])
    return torch.from_numpy(points / np.linalg.norm(points, axis=1, keepdims=True))
