"""Stars added one by one, until every accepted point that is known lies in a piece."""

from dataclasses import replace

import torch
from torch import Tensor

from lf2i_lightning.inference.inversion.descent import descend
from lf2i_lightning.inference.inversion.search import (
    Objective,
    Pieces,
    Witnesses,
    are_enough,
    components,
    least_of,
    matches,
    per_owner,
)
from lf2i_lightning.inference.inversion.slices import Slices
from lf2i_lightning.inference.inversion.stars import Stars

_MAX_STARS, _MAX_OVERLAPS = 16, 3
#: Stars begun at once for one set, and the witnesses among which their centres are chosen.
_AT_ONCE, _CANDIDATES = 4, 24
#: A point is in a box if within this share of its width.
_BOX_SLACK = 0.01
#: In lengths of a star's nearest ray: how far it takes the size for itself, and explains a witness.
_SURE, _LIKELY = 1.08, 1.3


def by_stars(
    margin: Objective, value: Objective, slices: Slices, witnesses: Witnesses, count: int
) -> tuple[Pieces, Tensor]:
    """Pieces made of a few stars, and the rows whose whole set those can be trusted to be."""
    cover, left, stars = _Cover(Pieces.none(count, len(slices.searched))), witnesses, None
    trusted = torch.bincount(left.owner, minlength=count) > 0
    overlaps = torch.zeros(count, dtype=torch.long)
    while len(left.owner):
        new = Stars.around(margin, value, _apart(margin, left))
        first, stars = len(cover.pieces.owner), stars + new if stars else new
        points, volumes = new.filling()
        volumes = volumes * slices.density(points)
        # Where a few points carry the whole size, as across decades, it is poorly known.
        even = volumes.sum(1) ** 2 >= 0.1 * volumes.shape[1] * volumes.square().sum(1)

        own, other = matches(new.rows, stars.rows)
        (lower, upper), width = stars.limits, points.shape[1]
        near = ((lower[first + own] <= upper[other]) & (lower[other] <= upper[first + own])).all(1)
        own, other = (part[near & (other < first + own)] for part in (own, other))
        ratio = stars.ratio(other.repeat_interleave(width), points[own].flatten(0, 1))
        shared, meet = ratio.view(-1, width) <= _SURE, (ratio.view(-1, width) <= 1).any(1)
        cover.links.append((first + own[meet], other[meet]))
        overlaps += torch.bincount(new.rows[own[meet].unique()], minlength=count)
        taken = per_owner(shared[meet].double(), own[meet], len(points), "sum", 0) > 0
        cover.add(new, volumes * ~taken)

        within, beyond = new.within(), new.beyond(slices.periodic)
        probed = margin(new.rows, torch.cat([within, beyond], 1))
        trusted[new.rows[~even | (probed[:, : within.shape[1]] > 0).any(1)]] = False
        trusted &= overlaps <= _MAX_OVERLAPS
        left += Witnesses.among(new.rows, beyond, probed[:, within.shape[1] :])
        left = left[trusted[left.owner]]
        left = left[~_in_stars(left, stars, cover.pieces)]
        is_full = torch.bincount(stars.rows, minlength=count) >= _MAX_STARS
        trusted[left.owner[is_full[left.owner]]] = False
        left = left[trusted[left.owner]]
    return cover.linked(), trusted


def by_one_star(
    margin: Objective, value: Objective, slices: Slices, witnesses: Witnesses, count: int
) -> tuple[Pieces, Tensor]:
    """For a T with one mode: its piece, and the rows in which rays can tell that one's size."""
    cover, trusted = _Cover(Pieces.none(count, len(slices.searched))), torch.zeros(count) > 0
    if len(witnesses.owner):
        heights = value(witnesses.owner, witnesses.points[:, None])[:, 0]
        starts = witnesses[least_of(heights, witnesses.owner)]
        stars = Stars.around(margin, value, _deepened(margin, value, starts))
        points, volumes = stars.filling()
        volumes = volumes * slices.density(points)
        trusted[stars.rows] = are_enough(volumes)
        cover.add(stars, volumes)
    return cover.pieces, trusted


def _apart(margin: Objective, witnesses: Witnesses) -> Witnesses:
    """Each row's deepest witness, and some that no straight line joins to another of those."""
    ranked = witnesses[witnesses.owner.argsort(stable=True)]
    place = torch.arange(len(ranked.owner)) - torch.searchsorted(ranked.owner, ranked.owner)
    stride = torch.bincount(ranked.owner)[ranked.owner] // _CANDIDATES + 1
    chosen = last = witnesses[least_of(witnesses.margin, witnesses.owner)]
    left = ranked[place % stride == 0]
    for _ in range(_AT_ONCE - 1):
        middle = (left.points + last.points[torch.searchsorted(last.owner, left.owner)]) / 2
        # On the rim of a piece that is not quite convex, a midpoint may be just outside.
        left = left[margin(left.owner, middle[:, None])[:, 0] > -0.5 * left.margin]
        if not len(left.owner):
            break
        last = left[least_of(left.margin, left.owner)]
        chosen += last
    return chosen


def _in_stars(witnesses: Witnesses, stars: Stars, boxes: Pieces) -> Tensor:
    point, star = matches(witnesses.owner, stars.rows)
    points = witnesses.points[point]
    held = (_outside(points, boxes, star) <= 0) & (stars.ratio(star, points) <= _LIKELY)
    return torch.bincount(point[held], minlength=len(witnesses.owner)) > 0


def completed(
    margin: Objective, value: Objective, slices: Slices, witnesses: Witnesses, pieces: Pieces
) -> Pieces:
    """`pieces`, and any others that hold `witnesses`: first those that would move a limit."""
    count, rough = len(pieces.size), pieces.size
    boxed = torch.bincount(pieces.owner, minlength=count) > 0
    cover, left = _Cover(pieces.only(boxed)), witnesses
    for turn in range(_MAX_STARS + 1):
        pieces = cover.pieces
        point, piece = matches(left.owner, pieces.owner)
        outside = _outside(left.points[point], pieces, piece)
        stray = per_owner(outside, point, len(left.owner), "amin", torch.inf) > 0
        left = left[stray]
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
    shares = torch.linspace(0.2, 1, 5, dtype=torch.float64)[:, None]
    path = margin(rows, points[:, None].lerp(bottom[:, None], shares))
    moves = (path <= 0).all(1)
    depth = path[:, -1].where(moves, starts.margin)
    return Witnesses(rows, bottom.where(moves[:, None], points), depth)


class _Cover:
    """The `pieces` so far, and the `links` between those that are one."""

    def __init__(self, pieces: Pieces) -> None:
        self.pieces, self.links = pieces, [(pieces.owner[:0], pieces.owner[:0])]

    def add(self, stars: Stars, volumes: Tensor) -> None:
        size = torch.zeros_like(self.pieces.size).index_add_(0, stars.rows, volumes.sum(1))
        self.extend(Pieces(size, stars.rows, *stars.limits))

    def stretch(self, piece: Tensor, to: Witnesses) -> None:
        self.links.append((len(self.pieces.owner) + torch.arange(len(piece)), piece))
        self.extend(Pieces(0 * self.pieces.size, to.owner, to.points, to.points))

    def extend(self, more: Pieces) -> None:
        rows = torch.arange(len(more.size))
        self.pieces = Pieces.gathered([(rows, self.pieces), (rows, more)], len(rows))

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
