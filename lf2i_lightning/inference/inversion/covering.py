"""Stars added one by one, until every accepted point that is known lies in a piece."""

from dataclasses import replace

import torch
from torch import Tensor

from lf2i_lightning.inference.inversion.descent import descend
from lf2i_lightning.inference.inversion.search import (
    Objective,
    Pieces,
    Witnesses,
    components,
    least_of,
    matches,
    per_owner,
)
from lf2i_lightning.inference.inversion.slices import Slices
from lf2i_lightning.inference.inversion.stars import Stars

_MAX_STARS, _MAX_OVERLAPS = 16, 3
# A point is in a piece if within this share of its box's width, and this multiple of a star's ray.
_BOX_SLACK, _RAY_SLACK = 0.01, 1.25


def by_stars(
    margin: Objective, value: Objective, slices: Slices, witnesses: Witnesses, count: int
) -> tuple[Pieces, Tensor]:
    """Pieces made of a few stars, and the rows whose whole set those can be trusted to be."""
    cover = _Cover(witnesses, count)
    trusted = torch.bincount(witnesses.owner, minlength=count) > 0
    overlaps, earlier = torch.zeros(count, dtype=torch.long), list[tuple[int, Stars]]()
    while len((left := cover.witnesses).owner) and len(earlier) < _MAX_STARS:
        stars = Stars.around(margin, value, left[least_of(left.margin, left.owner)])
        points, volumes = stars.filling()
        volumes, first = volumes * slices.density(points), len(cover.pieces.owner)
        # Where a few points carry the whole size, as across decades, it is poorly known.
        even = volumes.sum(1) ** 2 >= 0.1 * volumes.shape[1] * volumes.square().sum(1)
        for start, others in earlier:
            own, other = matches(stars.rows, others.rows)
            index = other.repeat_interleave(points.shape[1])
            shared = others.holds(index, points[own].flatten(0, 1), 1).view(-1, points.shape[1])
            volumes[own] *= ~shared
            meet = shared.any(1)
            cover.links.append((first + own[meet], start + other[meet]))
            overlaps[stars.rows[own[meet]]] += 1
        earlier.append((first, stars))
        cover.add(stars, volumes)

        within, beyond = stars.within(), stars.beyond(slices.periodic)
        probed = margin(stars.rows, torch.cat([within, beyond], 1))
        solid = (probed[:, : within.shape[1]] <= 0).all(1)
        trusted[stars.rows] &= even & solid & (overlaps[stars.rows] <= _MAX_OVERLAPS)
        found = Witnesses.among(stars.rows, beyond, probed[:, within.shape[1] :])
        for start, others in earlier[:-1]:
            found = found[~cover.in_star(found, start, others)]
        left += found
        cover.witnesses = left[~cover.in_star(left, first, stars) & trusted[left.owner]]
    trusted[cover.witnesses.owner] = False
    return cover.linked(), trusted


def completed(
    margin: Objective, value: Objective, slices: Slices, witnesses: Witnesses, pieces: Pieces
) -> Pieces:
    """`pieces`, and any others that hold `witnesses`: first those that would move a limit."""
    count, rough = len(pieces.size), pieces.size
    boxed = torch.bincount(pieces.owner, minlength=count) > 0
    cover = _Cover(witnesses, count, pieces.only(boxed))
    for turn in range(_MAX_STARS + 1):
        pieces, left = cover.pieces, cover.witnesses
        point, piece = matches(left.owner, pieces.owner)
        outside = _outside(left.points[point], pieces, piece)
        stray = per_owner(outside, point, len(left.owner), "amin", torch.inf) > 0
        cover.witnesses = left = left[stray]
        if not stray.any():
            break
        if turn == _MAX_STARS:  # the nearest piece is stretched to each that is left
            cover.stretch(piece[least_of(outside, point)][stray], left)
            break
        lower = per_owner(pieces.lower, pieces.owner, count, "amin", 1)[left.owner]
        upper = per_owner(pieces.upper, pieces.owner, count, "amax", 0)[left.owner]
        room = (left.points - lower).minimum(upper - left.points).amin(1)
        starts = left[least_of(room, left.owner)]
        stars = Stars.around(margin, value, _deepened(margin, value, starts))
        points, volumes = stars.filling()
        star, piece = matches(stars.rows, pieces.owner)
        shared = _outside(points[star], pieces, piece[:, None]) <= 0
        cover.links.append((len(pieces.owner) + star[shared.any(1)], piece[shared.any(1)]))
        new = per_owner(shared.double(), star, len(points), "sum", 0) == 0
        cover.add(stars, volumes * new * slices.density(points))
        cover.stretch(len(pieces.owner) + torch.arange(len(stars.rows)), starts)
    # Stars measure compact pieces better than live points do, but may fill little of others.
    size = cover.pieces.size
    return replace(cover.linked(), size=size.where(size > rough / 2, rough))


def _deepened(margin: Objective, value: Objective, starts: Witnesses) -> Witnesses:
    """Each moved to the bottom of its mode, if that is in sight: it is a better centre."""
    rows, points = starts.owner, starts.points
    bottom = descend(value, rows, points, value(rows, points[:, None])[:, 0], 0.003)[0]
    shares = torch.linspace(0.25, 1, 4, dtype=torch.float64)[:, None]
    path = margin(rows, points[:, None].lerp(bottom[:, None], shares))
    moves = (path <= 0).all(1)
    depth = path[:, -1].where(moves, starts.margin)
    return Witnesses(rows, bottom.where(moves[:, None], points), depth)


class _Cover:
    """The `pieces` so far, the `links` between those that are one, and the `witnesses` left."""

    def __init__(self, witnesses: Witnesses, count: int, pieces: Pieces | None = None) -> None:
        self.witnesses = witnesses
        none, size = witnesses[:0], torch.zeros(count, dtype=torch.float64)
        self.pieces = pieces or Pieces(size, none.owner, none.points, none.points)
        self.links = [(none.owner, none.owner)]

    def add(self, stars: Stars, volumes: Tensor) -> None:
        size = torch.zeros_like(self.pieces.size).index_add_(0, stars.rows, volumes.sum(1))
        self.extend(Pieces(size, stars.rows, *stars.limits))

    def stretch(self, piece: Tensor, to: Witnesses) -> None:
        self.links.append((len(self.pieces.owner) + torch.arange(len(piece)), piece))
        self.extend(Pieces(0 * self.pieces.size, to.owner, to.points, to.points))

    def extend(self, more: Pieces) -> None:
        rows = torch.arange(len(more.size))
        self.pieces = Pieces.gathered([(rows, self.pieces), (rows, more)], len(rows))

    def in_star(self, witnesses: Witnesses, first: int, stars: Stars) -> Tensor:
        """`first` is the number of the first of the `stars` among the pieces."""
        point, star = matches(witnesses.owner, stars.rows)
        points, held = witnesses.points[point], torch.zeros_like(witnesses.owner, dtype=torch.bool)
        boxed = _outside(points, self.pieces, first + star) <= 0
        held[point] = boxed & stars.holds(star, points, _RAY_SLACK)
        return held

    def linked(self) -> Pieces:
        pieces = self.pieces
        group, groups = components(
            len(pieces.owner), *map(torch.cat, zip(*self.links, strict=True))
        )
        columns = (pieces.owner, "amin"), (pieces.lower, "amin"), (pieces.upper, "amax")
        return Pieces(
            pieces.size, *(per_owner(part, group, groups, how, 0) for part, how in columns)
        )


def _outside(points: Tensor, pieces: Pieces, piece: Tensor) -> Tensor:
    """How far each point is beyond the box of its `piece`, with some slack."""
    lower, upper = pieces.lower[piece], pieces.upper[piece]
    return ((lower - points).maximum(points - upper) - _BOX_SLACK * (upper - lower)).amax(-1)
