"""Sets of two or three parameters: halve only those cells that the border may cross."""

from itertools import product

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

from lf2i_lightning.core.designs import lattice
from lf2i_lightning.inference.inversion.search import Objective, Pieces, Volume, per_owner

# By dimension: cells along each axis at first; the border cells that resolve a set, after which
# only those that may hold a limit are halved; voxels along a set's hull, to tell pieces apart.
_SETTINGS = {2: (32, 160, 96), 3: (14, 700, 28)}
_PRECISION, _FINEST = 1e-3, 1e-7
_REACH = 0.65
_DIPS = 6


def regions(
    margin: Objective, volume: Volume, seeds: Tensor, smooth: bool, admits: Objective | None = None
) -> Pieces:
    """`seeds` `(N, d)` are points likely to be inside, in case a set falls between the centres.

    A margin that is not `smooth` may hide a sliver in any cell near the border. `admits` says
    which points meet a constraint, across whose border the margin goes on unbroken.
    """
    count, dimensions = seeds.shape
    side, enough, voxels = _SETTINGS[dimensions]
    centres = torch.from_numpy(lattice([(np.arange(side) + 0.5) / side] * dimensions))
    coarse = margin(torch.arange(count), centres[None])
    change, dips = _changes_and_dips(coarse.reshape(count, *[side] * dimensions))
    owner = torch.arange(count).repeat_interleave(len(centres))
    centre, value, width = centres.repeat(count, 1), coarse.flatten(), 1 / side
    seed_inside = margin(torch.arange(count), seeds[:, None])[:, 0] <= 0

    offsets = torch.tensor(list(product((-0.5, 0.5), repeat=dimensions)), dtype=torch.float64)
    resolved = torch.zeros(count, dtype=torch.bool)
    reached = torch.full((count, 2 * dimensions), torch.inf, dtype=torch.float64)
    size, leaves = torch.zeros(count, dtype=torch.float64), []
    settled = torch.zeros_like(size)  # the same volume, in the cube
    while True:
        inside = value <= 0
        cut = torch.zeros_like(inside)
        if admits is not None and (near := value <= _REACH * change).any():
            marks = centre[near, None] + width * nn.functional.pad(offsets, (0, 0, 1, 0))
            held = admits(owner[near], marks.clamp(0, 1))
            inside[near] &= held[:, 0]
            cut[near] = held.any(1) & ~held.all(1)
            change[near] *= held.any(1)
        holds_seed = seed_inside[owner] & ((seeds[owner] - centre).abs().amax(1) <= width / 2)
        pursued = (dips | holds_seed) & ~inside
        unsure = (value.abs() < _REACH * change) | pursued | cut
        # Lower limits, then negated upper ones, so that smaller always means further out.
        outward = torch.cat([centre, -centre], 1)
        sure_of = (outward - width / 2 * ~unsure[:, None])[inside]
        reached = reached.minimum(per_owner(sure_of, owner[inside], count, "amin", torch.inf))
        border = torch.bincount(owner[unsure], minlength=count)
        # A thin set is nearly all border, and takes more cells to show whole.
        filled = settled / width**dimensions + torch.bincount(owner[inside], minlength=count)
        resolved |= (border > enough) & (filled > 0.7 * border)
        resolved |= (border > 8 * enough) & (filled > 0)
        extent = -(reached[:, :dimensions] + reached[:, dimensions:]).amax(1)
        precision = (extent / 50).clamp(_FINEST, _PRECISION)[owner]
        beyond = (outward - width / 2 < reached[owner] - precision[:, None] / 4) & unsure[:, None]
        # Close to a limit, only the cells whose border seems to lie furthest out go on.
        close = resolved[owner] & (width < 5 * precision) & smooth & ~cut
        extreme = beyond.any(1) & ~close
        if close.any():
            crossing = outward + width * (value / change).nan_to_num(0).clamp(-1, 1)[:, None]
            for cells, place in zip((beyond & close[:, None]).T, crossing.T, strict=True):
                extreme |= _at_most(torch.full((count,), enough // 12), cells, owner, place)
        split = unsure & (~resolved[owner] | ((extreme | pursued) & (width > precision)))
        split |= holds_seed & ~inside
        priority = (value / change).masked_fill(cut, 0).masked_fill(pursued, -1e9)
        split = _at_most(torch.where(resolved, 2, 8) * enough, split, owner, priority)
        split &= width > _FINEST
        leaf = inside & ~split
        box = centre[leaf] - width / 2, centre[leaf] + width / 2
        size.index_add_(0, owner[leaf], volume(*box))
        settled += torch.bincount(owner[leaf], minlength=count) * width**dimensions
        leaves.append((owner[leaf], *box))
        if not split.any():
            break

        owner, parent, width = owner[split], value[split], width / 2
        centre = centre[split, None] + width * offsets
        children = margin(owner, centre)
        corners = children.reshape(-1, *[2] * dimensions)
        slope = sum((corners - corners.flip(axis + 1)).abs() for axis in range(dimensions))
        bend = 4 * (children.mean(1) - parent).abs()[:, None]
        change = torch.as_tensor(slope).flatten(1).maximum(bend).flatten()
        # A dip is followed for as long as it deepens, or is steep against its height.
        best = torch.zeros_like(children, dtype=torch.bool).scatter_(
            1, children.argmin(1, True), True
        )
        hopeful = children < 8 * change.reshape(children.shape)
        dips = (best & hopeful & (dips & ~inside)[split, None]).flatten()
        owner, centre = owner.repeat_interleave(len(offsets)), centre.flatten(0, 1)
        value = children.flatten()

    lower, upper = reached[:, :dimensions], -reached[:, dimensions:]
    # The last cell's centre is as near to a face as the search gets.
    near = (0.6 * _PRECISION * torch.ones_like(lower)).minimum((upper - lower) / 50)
    lower, upper = lower.masked_fill(lower < near, 0), upper.masked_fill(1 - upper < near, 1)
    owner, low, high = (torch.cat(parts) for parts in zip(*leaves, strict=True))
    return Pieces(size, *_pieces(owner, low, high, lower, upper, voxels))


def _changes_and_dips(values: Tensor) -> tuple[Tensor, Tensor]:
    """For each coarse cell, flattened: how much the margin may change in it, and if it is a dip."""
    change, lowest = torch.zeros_like(values), torch.ones_like(values, dtype=torch.bool)
    for axis in range(1, values.ndim):
        step = values.diff(dim=axis)
        none = torch.zeros_like(step.narrow(axis, 0, 1))
        before, after = torch.cat([none, step], axis), torch.cat([step, none], axis)
        change += before.abs().maximum(after.abs())
        lowest &= (before <= 0) & (after >= 0)
    depth = values.masked_fill(~lowest | (values <= 0) | (change == 0), torch.inf).flatten(1)
    deepest, cells = depth.topk(_DIPS, largest=False)
    dips = torch.zeros_like(depth, dtype=torch.bool).scatter_(1, cells, deepest.isfinite())
    return change.flatten(), dips.flatten()


def _at_most(most: Tensor, split: Tensor, owner: Tensor, priority: Tensor) -> Tensor:
    """`split`, less the last in `priority` where an observation has more than its `most` cells."""
    over = torch.bincount(owner[split], minlength=len(most)) > most
    cells = (split & over[owner]).nonzero()[:, 0]
    cells = cells[priority[cells].argsort(stable=True)]
    cells = cells[owner[cells].argsort(stable=True)]
    rank = torch.arange(len(cells)) - torch.searchsorted(owner[cells], owner[cells])
    return split.index_fill(0, cells[rank >= most[owner[cells]]], False)


def _pieces(
    owner: Tensor, low: Tensor, high: Tensor, lower: Tensor, upper: Tensor, voxels: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Connected groups of cells: each one's owner and box, within its set's limits."""
    count, dimensions = lower.shape
    scale = voxels / (upper - lower).clamp(min=_FINEST)[owner]
    first = ((low - lower[owner]) * scale).long().clamp(0, voxels - 1)
    past = ((high - lower[owner]) * scale).long().clamp(0, voxels - 1) + 1
    # Boxes are painted by marking their corners and summing along each axis.
    canvas = torch.zeros(count, *[voxels + 1] * dimensions, dtype=torch.int32)
    for corner in product((0, 1), repeat=dimensions):
        index = [(past if far else first)[:, axis] for axis, far in enumerate(corner)]
        canvas.index_put_((owner, *index), canvas.new_tensor((-1) ** sum(corner)), accumulate=True)
    for axis in range(dimensions):
        canvas = canvas.cumsum(axis + 1, dtype=torch.int32)
    touching = np.zeros((3,) * (dimensions + 1), bool)
    touching[1] = True
    labels, pieces = ndimage.label(canvas.numpy(), touching)
    piece = torch.from_numpy(labels)[(owner, *first.T)].long() - 1
    owners = per_owner(owner, piece, pieces, "amin", 0)
    least = per_owner(low, piece, pieces, "amin", 0).clamp(lower[owners], upper[owners])
    most = per_owner(high, piece, pieces, "amax", 0).clamp(lower[owners], upper[owners])
    # The outermost pieces carry the limits, which may come from cells that were halved since.
    least = lower[owners].where(least == per_owner(least, owners, count, "amin", 0)[owners], least)
    most = upper[owners].where(most == per_owner(most, owners, count, "amax", 0)[owners], most)
    return owners, least, most
