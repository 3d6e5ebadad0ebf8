"""What a search is given, and what it finds. Points are in the unit cube."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

#: For observations `rows` `(A,)` and points `(A or 1, B, d)`: `(A, B)` finite values.
#: A margin is T less its critical value, so a set is where it is not positive.
Objective = Callable[[Tensor, Tensor], Tensor]
#: The physical size of each box, from its `lower` and `upper` corners.
Volume = Callable[[Tensor, Tensor], Tensor]
#: Outside a constraint the margin is at least this, so that no search sees a root there.
JUMP = 1e20


@dataclass(frozen=True)
class Pieces:
    """`size` `(N,)` of each set, and for each of P pieces its `owner` and box `(P, d)`."""

    size: Tensor
    owner: Tensor
    lower: Tensor
    upper: Tensor

    @classmethod
    def gathered(cls, parts: Sequence[tuple[Tensor, "Pieces"]], count: int) -> "Pieces":
        """From the `rows` that each part was searched for, and what it found."""
        size = torch.zeros(count, dtype=torch.float64)
        for rows, part in parts:
            size[rows] += part.size
        columns = ((rows[part.owner], part.lower, part.upper) for rows, part in parts)
        return cls(size, *map(torch.cat, zip(*columns, strict=True)))

    @classmethod
    def none(cls, count: int, dimensions: int) -> "Pieces":
        nowhere = torch.zeros(0, dimensions, dtype=torch.float64)
        return cls(nowhere.new_zeros(count), torch.zeros(0, dtype=torch.long), nowhere, nowhere)

    def only(self, kept: Tensor) -> "Pieces":
        """With the sets that `kept` `(N,)` leaves out made empty."""
        own = kept[self.owner]
        return Pieces(self.size.where(kept, 0), self.owner[own], self.lower[own], self.upper[own])


@dataclass(frozen=True)
class Witnesses:
    """Accepted `points` `(W, d)`, each with its `owner` and its `margin`."""

    owner: Tensor
    points: Tensor
    margin: Tensor

    @classmethod
    def among(cls, rows: Tensor, points: Tensor, margin: Tensor) -> "Witnesses":
        """From the points `(A or 1, B, d)` at which `rows` have a `margin` `(A, B)`."""
        row, column = (margin <= 0).nonzero().unbind(1)
        return cls(rows[row], points.expand(len(rows), -1, -1)[row, column], margin[row, column])

    def __getitem__(self, kept: Tensor | slice) -> "Witnesses":
        return Witnesses(self.owner[kept], self.points[kept], self.margin[kept])

    def __add__(self, other: "Witnesses") -> "Witnesses":
        return Witnesses(
            *map(torch.cat, zip(vars(self).values(), vars(other).values(), strict=True))
        )


def restricted(objective: Objective, rows: Tensor) -> Objective:
    """For a search of `rows` alone, which it numbers from 0."""
    return lambda own, points: objective(rows[own], points)


def sparse(objective: Objective, rows: Tensor, points: Tensor, wanted: Tensor) -> Tensor:
    """`objective` at those of the points `(A, B, d)` that are `wanted`, and inf at the others."""
    if wanted.sum() > 0.7 * wanted.numel():  # points of one row share its work
        return objective(rows, points).masked_fill(~wanted, torch.inf)
    values = torch.full(wanted.shape, torch.inf, dtype=torch.float64)
    row, column = wanted.nonzero().unbind(1)
    if len(row):
        values[row, column] = objective(rows[row], points[row, column, None])[:, 0]
    return values


def are_enough(weights: Tensor) -> Tensor:
    """Whether each row's importance weights are worth 30 plain draws."""
    return weights.sum(1) ** 2 > 30 * weights.square().sum(1)


def matches(keys: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Every i and j for which `keys[i] == others[j]`."""
    ranked, order = others.sort(stable=True)
    start = torch.searchsorted(ranked, keys.contiguous())
    counts = torch.searchsorted(ranked, keys.contiguous(), right=True) - start
    first = torch.repeat_interleave(counts)
    return first, order[torch.arange(len(first)) + (start + counts - counts.cumsum(0))[first]]


def components(count: int, first: Tensor, second: Tensor) -> tuple[Tensor, int]:
    """The group of each of `count` nodes that edges from `first` to `second` join, and how many."""
    graph = coo_array((np.ones(len(first)), (first.numpy(), second.numpy())), shape=(count, count))
    groups, group = connected_components(graph, directed=False)
    return torch.from_numpy(group).long(), groups


def least_of(values: Tensor, owner: Tensor) -> Tensor:
    """The index of each owner's least value, in the order of the owners."""
    order = values.argsort(stable=True)
    ranked, again = owner[order].sort(stable=True)
    return order[again][ranked.diff(prepend=ranked[:1] - 1) > 0]


def per_owner(values: Tensor, owner: Tensor, count: int, how: str, empty: float) -> Tensor:
    """`values` reduced over the rows of each of `count` owners."""
    index = owner.reshape(-1, *[1] * (values.ndim - 1)).expand_as(values)
    start = values.new_full((count, *values.shape[1:]), empty)
    return start.scatter_reduce_(0, index, values, how, include_self=False)


def single_point(margin: Objective, count: int) -> Pieces:
    """With no continuous parameter, a set holds the category or it doesn't."""
    inside = margin(torch.arange(count), torch.zeros(1, 1, 0, dtype=torch.float64))[:, 0] <= 0
    owner = inside.nonzero()[:, 0]
    nothing = torch.zeros(len(owner), 0, dtype=torch.float64)
    return Pieces(inside.double(), owner, nothing, nothing)
