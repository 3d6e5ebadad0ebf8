"""Newton's method, and importance sampling from Laplace's Gaussian, for many peaks at once."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from lf2i_lightning.core.designs import sobol

#: Points `(R, G, q)` to the heights `(R, G)` of R functions.
Heights = Callable[[Tensor], Tensor]


class Peak(NamedTuple):
    point: Tensor
    height: Tensor
    #: −Hessian, made positive definite, and steeper where a face cuts the slope.
    precision: Tensor


def climbing_cost(size: int) -> int:
    """The heights that `climb` takes of each function."""
    return _rounds(size) * (len(_stencil(size)) + 2)


def climb(heights: Heights, point: Tensor, height: Tensor, spacing: float) -> Peak:
    """Newton's method within the cube, on finite differences at first `spacing` apart.

    The rounds are fixed, so no row depends on another, and no step goes downhill.
    """
    size, every = point.shape[1], torch.arange(len(point))
    step = torch.full_like(point, min(spacing, 0.25))
    for _ in range(_rounds(size)):
        centre = point.clamp(step, 1 - step)
        probes = centre[:, None] + step[:, None] * _stencil(size)
        found = heights(probes)
        slope, precision = _derivatives(found, step)
        move = _summit(centre, slope, precision) - point
        tries = point[:, None] + move[:, None] * torch.tensor([[1.0], [0.3]])
        points = torch.cat([point[:, None], probes, tries], 1)
        height, best = torch.cat([height[:, None], found, heights(tries)], 1).max(1)
        point = points[every, best]
        slope = slope - (precision @ (point - centre)[..., None])[..., 0]
        step = (precision.diagonal(0, 1, 2).rsqrt() / 2).clamp(step / 8, step)
    cut = (point == 0) | (point == 1)
    return Peak(point, height, precision + torch.diag_embed((slope * cut / 2).square()))


def log_mass(heights: Heights, peak: Peak, count: int) -> Tensor:
    """log ∫ exp(height) round `peak`, sampling its Gaussian one truncated coordinate at a time."""
    size = peak.point.shape[1]
    levels = torch.from_numpy(sobol(count, size, 0))
    factor = torch.linalg.cholesky_ex(peak.precision)[0]
    offsets = torch.zeros(len(factor), count, size, dtype=torch.float64)
    log_density = torch.zeros_like(offsets[..., 0])
    for axis in reversed(range(size)):
        sd, origin = 1 / factor[:, axis, axis, None], peak.point[:, axis, None]
        mean = origin - sd * (offsets * factor[:, None, :, axis]).sum(-1)
        below = ndtr(-mean / sd)
        share = (ndtr((1 - mean) / sd) - below).clamp(min=1e-300)
        normal = ndtri(below + levels[:, axis] * share).clamp(-8, 8)
        offsets[..., axis] = (mean + sd * normal).clamp(0, 1) - origin
        log_density -= normal.square() / 2 + (sd * share * math.sqrt(2 * math.pi)).log()
    points = (peak.point[:, None] + offsets).clamp(0, 1)
    return (heights(points) - log_density).logsumexp(1) - math.log(count)


def _rounds(size: int) -> int:
    return size + 1


def _stencil(size: int) -> Tensor:
    axes = torch.eye(size, dtype=torch.float64)
    rows, columns = torch.tril_indices(size, size, -1)
    return torch.cat([0 * axes[:1], axes, -axes, axes[rows] + axes[columns]])


def _derivatives(found: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
    size = step.shape[1]
    rows, columns = torch.tril_indices(size, size, -1)
    rise = (found - found[:, :1]).nan_to_num(0).clamp(-1e12, 1e12)
    _, ahead, behind, across = rise.split([1, size, size, len(rows)], 1)
    slope, bend = (ahead - behind) / 2, -(ahead + behind)
    # A little of a unit bend across the cube keeps a flat direction finite.
    precision = torch.diag_embed(bend + 0.1 * step.square())
    precision[:, rows, columns] = ahead[:, rows] + ahead[:, columns] - across
    precision[:, columns, rows] = precision[:, rows, columns]
    saddle = torch.linalg.cholesky_ex(precision)[1] != 0
    safe = torch.diag_embed(bend.abs() + slope.abs() / 2 + step.square())
    precision = torch.where(saddle[:, None, None], safe, precision)
    return slope / step, precision / step[:, None] / step[..., None]


def _summit(centre: Tensor, slope: Tensor, precision: Tensor) -> Tensor:
    """The quadratic's top, solved again with the coordinates that left the cube on its faces."""
    point, held = centre, torch.zeros_like(centre, dtype=torch.bool)
    for _ in range(min(centre.shape[1], 3)):
        free = ~held
        left = slope - (precision @ (point - centre)[..., None])[..., 0]
        system = precision * free[:, None] * free[..., None] + torch.diag_embed(held.double())
        point = point + torch.linalg.solve_ex(system, left * free)[0].nan_to_num(0)
        held = held | (point < 0) | (point > 1)
        point = point.clamp(0, 1)
    return point
