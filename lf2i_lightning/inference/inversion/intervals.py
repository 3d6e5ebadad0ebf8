"""Sets of one parameter, whose limits are the roots of T − C: bracket each, then solve for it."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.optimize.elementwise import find_root
from torch import Tensor

from lf2i_lightning.inference.inversion.search import Objective, Pieces, Volume, per_owner

_SMOOTH, _STEPPED = {"xrtol": 0.05, "xatol": 1e-8}, {"xrtol": 0.0, "xatol": 1e-8}
_ZOOMS, _ZOOM_POINTS = 12, 9
#: Owners, then both ends and the margins there: `(owner, a, b, margin at a, margin at b)`.
Brackets = tuple[Tensor, ...]


def intervals(
    margin: Objective, volume: Volume, seeds: Tensor, nodes: Tensor, stepped: bool
) -> Pieces:
    """`seeds` `(N, 1)` are points likely to be inside, in case a set falls between the `nodes`.

    Those are `(N or 1, count, 1)`, rising from 0 to 1. A `stepped` margin may jump past zero.
    """
    count = len(seeds)
    values, grid = margin(torch.arange(count), nodes), nodes[..., 0].expand(count, -1)
    inside = values <= 0
    brackets = list(_brackets(margin, grid, values))
    brackets += _around_seeds(margin, grid, values, seeds[:, 0], brackets)
    owner, *ends = (torch.cat(parts) for parts in zip(*brackets, strict=True))
    crossing = _limits(margin, stepped, owner, *ends)

    faces = inside[:, [0, -1]].nonzero()
    owner, place = torch.cat([owner, faces[:, 0]]), torch.cat([crossing, faces[:, 1].double()])
    order = place.argsort(stable=True)
    order = order[owner[order].argsort(stable=True)]
    owner, (lower, upper) = owner[order][::2], place[order].reshape(-1, 2).split(1, 1)
    return Pieces(per_owner(volume(lower, upper), owner, count, "sum", 0), owner, lower, upper)


def _brackets(margin: Objective, points: Tensor, values: Tensor) -> Iterator[Brackets]:
    """Changes of sign on each row's grid, then on finer grids around dips that may hide one."""
    owner, last = torch.arange(len(values)), values.shape[1] - 1
    # With nothing inside yet, the deepest dip is followed however shallow it looks.
    insist = torch.ones_like(owner, dtype=torch.bool)
    fractions = torch.linspace(0, 1, _ZOOM_POINTS, dtype=torch.float64)
    for zoom in range(_ZOOMS + 1):
        inside = values <= 0
        row, cell = (inside[:, 1:] != inside[:, :-1]).nonzero().unbind(1)
        yield owner[row], *(part[row, cell + end] for part in (points, values) for end in (0, 1))

        falling, face = values.diff(dim=1) < 0, torch.ones_like(inside[:, :1])
        turns = torch.cat([face, falling[:, 1:] != falling[:, :-1], face], 1)
        row, node = turns.nonzero().unbind(1)
        around = row[:, None], (node[:, None] + torch.tensor([-1, 1])).clamp(0, last)
        middle, sides = values[row, node], values[around]
        rise = (sides - middle[:, None]) * torch.where(middle > 0, 1, -1)[:, None]
        lowest, deepest = values.min(1)
        insist = (insist & (lowest > 0))[row] & (deepest[row] == node)
        keep = (rise >= 0).all(1) & (rise.amax(1) > 0) & (insist | (middle.abs() < rise.sum(1)))
        if zoom == _ZOOMS or not keep.any():
            return
        owner, insist, sides, ends = (
            owner[row[keep]],
            insist[keep],
            sides[keep],
            points[around][keep],
        )
        points, last = ends[:, :1].lerp(ends[:, 1:], fractions), _ZOOM_POINTS - 1
        values = torch.cat([sides[:, :1], margin(owner, points[:, 1:-1, None]), sides[:, 1:]], 1)


def _around_seeds(
    margin: Objective, grid: Tensor, values: Tensor, seeds: Tensor, found: list[Brackets]
) -> list[Brackets]:
    """For a set with no dip leading to it, as that of a statistic that is flat far away."""
    cells = (grid[:, 1:-1] < seeds[:, None]).sum(1, keepdim=True) + torch.tensor([0, 1])
    missed, (left, right) = (values.gather(1, cells) > 0).all(1), grid.gather(1, cells).T
    for owner, a, b, *_ in found:
        missed[owner[(left[owner] <= a) & (b <= right[owner])]] = False
    if not len(owner := missed.nonzero()[:, 0]):
        return []
    value = margin(owner, seeds[owner, None, None])[:, 0]
    owner, value = owner[value <= 0], value[value <= 0]
    return [
        (owner, grid[owner, end], seeds[owner], values[owner, end], value) for end in cells[owner].T
    ]


def _limits(
    margin: Objective,
    stepped: bool,
    owner: Tensor,
    a: Tensor,
    b: Tensor,
    at_a: Tensor,
    at_b: Tensor,
) -> Tensor:
    """Narrow each bracket until small against its distance from the inside, then interpolate."""
    swap = at_a > 0
    inner, outer = b.where(swap, a), a.where(swap, b)
    at_inner, at_outer = at_b.where(swap, at_a), at_a.where(swap, at_b)

    def along(shares: np.ndarray, brackets: np.ndarray) -> np.ndarray:
        share, own = torch.tensor(shares), torch.tensor(brackets).long()
        # The ends keep their values: in another batch, rounding could flip a sign.
        value = at_outer[own].where(share > 0, at_inner[own])
        if (new := (share > 0) & (share < 1)).any():
            points = inner[own].lerp(outer[own], share)
            value[new] = margin(owner[own[new]], points[new, None, None])[:, 0]
        return value.where(value != 0, -1e-30).numpy()  # a tie is inside, and no limit

    tolerances = _STEPPED if stepped else _SMOOTH
    root = find_root(along, (0.0, 1.0), args=(np.arange(len(owner)),), tolerances=tolerances)
    (left, right), (at_left, at_right) = root.bracket, root.f_bracket
    share = left if stepped else left + (right - left) * at_left / (at_left - at_right)
    return inner.lerp(outer, torch.from_numpy(share))
