"""The space as cubes to search: one for each combination of the integers that can be listed."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.calibrators.problem import continuous
from lf2i_lightning.core.designs import lattice
from lf2i_lightning.core.space import Space
from lf2i_lightning.inference.inversion.search import Pieces, components, matches
from lf2i_lightning.inference.sets import hulls

#: The most slices, by the number of axes left to search in each: none, one, two, or more.
_MOST = (4096, 256, 32, 8)


class Slices:
    """Slice s of observation i is row `i * len(slices) + s` of a search.

    An integer with too many values to list is searched like any other axis, and rounded.
    """

    def __init__(self, space: Space, categories: tuple[int, ...] = ()) -> None:
        self.space = space
        #: The columns of θ that are axes of the null's cube, and those of them that are searched.
        self.axes = continuous(space, space.names)
        lengths = (space.upper - space.lower + 1).astype(object)
        self.listed = sorted(space.columns(space.integer), key=lengths.__getitem__)
        while lengths[self.listed].prod() > _MOST[min(len(self.axes) - len(self.listed), 3)]:
            self.listed.pop()
        self.searched = [column for column in self.axes if column not in self.listed]
        self._names = [space.names[column] for column in self.searched]
        self._lengths = [int(length) for length in lengths[self.listed]]
        self._values = lattice([np.arange(length) for length in self._lengths])
        self._values = self._values + space.lower[self.listed]
        self._categories = space.columns(list(space.categories)), categories
        self.periodic = torch.tensor([name in space.periodic for name in self._names])
        self.rounded = bool(set(self._names) & set(space.integer))

    def __len__(self) -> int:
        return len(self._values)

    def theta(self, rows: Tensor, points: Tensor) -> np.ndarray:
        """`(A or 1, B, all parameters)`, which may break a constraint."""
        theta = self.space.from_cube(self._cube(points))
        theta[..., self._categories[0]] = self._categories[1]
        if self.listed:
            theta = np.broadcast_to(theta, (len(rows), *theta.shape[1:])).copy()
            theta[..., self.listed] = self._values[rows.numpy() % len(self), None]
        return theta

    def admitted(self, theta: np.ndarray, near: Any = True) -> tuple[np.ndarray, np.ndarray]:
        """θ moved to meet the constraint, and which rows met it.

        Those marked `near` go to the border, within their slice if they can. That is slow, so the
        others get one fixed θ.
        """
        held = self.space.admits(theta.reshape(-1, theta.shape[-1])).reshape(theta.shape[:-1])
        moved, theta = ~held & near, np.where((held | near)[..., None], theta, self._any_theta)
        if moved.any():
            theta[moved] = self.space.nearest(theta[moved], self._names)
            if len(self._names) < len(self.space.names):
                theta[moved] = self.space.nearest(theta[moved])
        return theta, held

    def points(self, theta: np.ndarray) -> Tensor:
        return torch.from_numpy(self.space.to_cube(theta)[..., self.searched])

    def volume(self, lower: Tensor, upper: Tensor) -> Tensor:
        """The physical size of boxes of the cube."""
        low, high = (self.space.from_cube(self._cube(end), rounded=False) for end in (lower, upper))
        return torch.from_numpy((high - low)[..., self.searched].prod(-1))

    def density(self, points: Tensor) -> Tensor:
        """Physical size for each unit of the cube's."""
        return torch.from_numpy(self.space.slopes(self._cube(points))[..., self.searched].prod(-1))

    def joined(self, pieces: Pieces) -> tuple[np.ndarray, np.ndarray]:
        """The observation and box in θ of each piece, which goes on across slices and seams."""
        row, unit = pieces.owner, torch.stack([pieces.lower, pieces.upper], 1)
        boxes = self.theta(row, unit)
        edges = []
        for axis, column in enumerate(self.listed):
            stride, length = int(np.prod(self._lengths[axis + 1 :])), self._lengths[axis]
            last = row // stride % length == length - 1
            first, second = matches(row + stride * (1 - length * last), row)
            kept = _overlap(unit[first], unit[second]).all(1)
            if self.space.names[column] not in self.space.periodic:
                kept &= ~last[first]
            edges.append((first[kept], second[kept]))
        for axis in self.periodic.nonzero()[:, 0]:
            first, second = matches(row.where(unit[:, 1, axis] == 1, -1), row)
            overlap = _overlap(unit[first], unit[second])
            overlap[:, axis] = unit[second, 0, axis] == 0
            edges.append((first[overlap.all(1)], second[overlap.all(1)]))
        owner = row.numpy() // len(self)
        if not edges:
            return owner, boxes
        group, groups = components(len(row), *map(torch.cat, zip(*edges, strict=True)))
        first_members = np.unique(group.numpy(), return_index=True)[1]
        return owner[first_members], hulls(self.space, group.numpy(), boxes, groups)

    def touches(self, pieces: Pieces) -> Tensor:
        """Which pieces reach a face. A seam is none."""
        unit = torch.stack([pieces.lower, pieces.upper], 1)
        faces = ((unit == 0) | (unit == 1))[..., ~self.periodic.bool()].flatten(1).any(1)
        ends = (self._values == self._values[0]) | (self._values == self._values[-1])
        ends = ends[:, [self.space.names[each] not in self.space.periodic for each in self.listed]]
        return faces | torch.from_numpy(ends.any(1))[pieces.owner % len(self)]

    @cached_property
    def _any_theta(self) -> np.ndarray:
        return self.space.nearest(self.space.lower[None])[0]

    def _cube(self, points: Tensor) -> np.ndarray:
        cube = np.zeros((*points.shape[:-1], len(self.space.names)))
        cube[..., self.searched] = points.numpy().clip(0, 1)
        return cube


def _overlap(first: Tensor, second: Tensor) -> Tensor:
    """Along each axis, for boxes `(P, 2, d)`."""
    return (first[:, 0] <= second[:, 1]) & (second[:, 0] <= first[:, 1])
