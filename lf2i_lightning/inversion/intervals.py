"""Sets of one parameter: bracket every change of sign, then close in on it."""

import torch
from torch import Tensor

from lf2i_lightning.inversion.found import Field, Found, Measure, per_owner

_PRECISION = 5e-4
_ZOOMS, _ZOOM_POINTS = 12, 9
#: Owners, then both ends and the margins there: `(owner, a, b, margin at a, margin at b)`.
Brackets = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]


def intervals(margin: Field, measure: Measure, seeds: Tensor, nodes: int) -> Found:
    """`seeds` `(N, 1)` are points likely to be inside, in case a set falls between the nodes."""
    count = len(seeds)
    grid = torch.linspace(0, 1, nodes, dtype=torch.float64)
    values = margin(torch.arange(count), grid[None, :, None])
    inside = values <= 0
    owner, cell = (inside[:, 1:] != inside[:, :-1]).nonzero().unbind(1)
    plain = (owner, grid[cell], grid[cell + 1], values[owner, cell], values[owner, cell + 1])
    hidden = _between_nodes(margin, grid, values, seeds[:, 0])
    owner, *ends = (torch.cat(parts) for parts in zip(plain, *hidden, strict=True))
    crossing = _close_in(margin, owner, *ends)

    faces = inside[:, [0, -1]].nonzero()
    owner, place = torch.cat([owner, faces[:, 0]]), torch.cat([crossing, faces[:, 1].double()])
    order = place.argsort(stable=True)
    order = order[owner[order].argsort(stable=True)]
    owner, (lower, upper) = owner[order][::2], place[order].reshape(-1, 2).split(1, 1)
    return Found(per_owner(measure(lower, upper), owner, count, "sum", 0), owner, lower, upper)


def _between_nodes(margin: Field, grid: Tensor, values: Tensor, seeds: Tensor) -> list[Brackets]:
    """Brackets around pieces, and gaps, that are narrower than the grid."""
    last = len(grid) - 1
    slope = values.diff(dim=1)
    falling = slope < 0
    turns = torch.cat(
        [falling[:, :1] | True, falling[:, 1:] != falling[:, :-1], falling[:, :1] | True], 1
    )
    owner, node = turns.nonzero().unbind(1)
    left, right = (node - 1).clamp(min=0), (node + 1).clamp(max=last)
    middle, sides = values[owner, node], torch.stack([values[owner, left], values[owner, right]], 1)
    sign = torch.where(middle > 0, 1.0, -1.0)
    rise = sign[:, None] * (sides - middle[:, None])
    # With nothing inside yet, the deepest dip is searched however shallow it looks.
    lowest = values.amin(1)[owner]
    insist = (middle == lowest) & (lowest > 0)
    keep = (rise >= 0).all(1) & (rise.amax(1) > 0) & (insist | (middle.abs() < rise.sum(1)))
    owner, sign, insist, sides = owner[keep], sign[keep], insist[keep], sides[keep]
    ends = torch.stack([grid[left[keep]], grid[right[keep]]], 1)

    found: list[Brackets] = []

    def bracket(who: Tensor, ends: Tensor, sides: Tensor, point: Tensor, value: Tensor) -> None:
        found.extend((who, ends[:, i], point, sides[:, i], value) for i in (0, 1))

    fractions = torch.linspace(0, 1, _ZOOM_POINTS, dtype=torch.float64)
    for _ in range(_ZOOMS):
        if not len(owner):
            break
        points = ends[:, :1].lerp(ends[:, 1:], fractions)
        tried = torch.cat([sides[:, :1], margin(owner, points[:, 1:-1, None]), sides[:, 1:]], 1)
        best = (sign[:, None] * tried).argmin(1, keepdim=True)
        point, value = points.gather(1, best)[:, 0], tried.gather(1, best)[:, 0]
        flipped = (value > 0) != (sign > 0)
        bracket(*(part[flipped] for part in (owner, ends, sides, point, value)))
        around = (best + torch.tensor([-1, 1])).clamp(0, _ZOOM_POINTS - 1)
        ends, sides = points.gather(1, around), tried.gather(1, around)
        keep = ~flipped & (insist | (value.abs() < (sides - value[:, None]).abs().sum(1)))
        owner, sign, insist, sides, ends = (
            part[keep] for part in (owner, sign, insist, sides, ends)
        )

    # A flat statistic has no dip to follow, but the estimate may still be inside.
    lost = (values > 0).all(1)
    for who, *_ in found:
        lost[who] = False
    if len(owner := lost.nonzero()[:, 0]):
        value = margin(owner, seeds[owner, None, None])[:, 0]
        cells = (seeds[owner] * last).long().clamp(max=last - 1)[:, None] + torch.tensor([0, 1])
        parts = (owner, grid[cells], values[owner[:, None], cells], seeds[owner], value)
        bracket(*(part[value <= 0] for part in parts))
    return found


def _close_in(
    margin: Field, owner: Tensor, a: Tensor, b: Tensor, at_a: Tensor, at_b: Tensor
) -> Tensor:
    """Bisect until small against the range and against the piece, then interpolate."""
    swap = at_a > 0
    inner, outer = b.where(swap, a), a.where(swap, b)
    at_inner, at_outer = at_b.where(swap, at_a), at_a.where(swap, at_b)
    start, active = inner.clone(), torch.arange(len(owner))
    for _ in range(26):
        near, far = inner[active], outer[active]
        wide = (far - near).abs() > (0.1 * (near - start[active]).abs()).clamp(max=_PRECISION)
        if not len(active := active[wide]):
            break
        middle = (near[wide] + far[wide]) / 2
        value = margin(owner[active], middle[:, None, None])[:, 0]
        for chosen, end, at_end in ((value <= 0, inner, at_inner), (value > 0, outer, at_outer)):
            end[active[chosen]], at_end[active[chosen]] = middle[chosen], value[chosen]
    return inner.lerp(outer, at_inner / (at_inner - at_outer))
