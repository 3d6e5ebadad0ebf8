"""What a search is given, and what it finds. Points are in the unit cube."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

#: For observations `rows` `(A,)` and points `(A or 1, B, d)`: `(A, B)` finite values.
#: A margin is T less its critical value, so a set is where it is not positive.
Objective = Callable[[Tensor, Tensor], Tensor]
#: The physical size of each box, from its `lower` and `upper` corners.
Volume = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Pieces:
    """`size` `(N,)` of each set, and for each of P pieces its `owner` and box `(P, d)`."""

    size: Tensor
    owner: Tensor
    lower: Tensor
    upper: Tensor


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
