"""Functions of one parameter each, whose products make up the laws that simulators tend to have."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

#: Up to three atoms' numbers, in falling order. Atom 0 is the constant.
Term = tuple[int, int, int]
_WAVES, _FEW_WAVES = 24, 2


class Atoms:
    """Powers and the logarithm of each parameter, logarithms that resolve its faces, and waves.

    `ticks` `(ticks, axes)` are the parameters' own values at even steps along the cube's axes.
    An atom's `price` is the χ² that it must earn: the later in its axis's list, the more.
    """

    def __init__(self, ticks: Tensor) -> None:
        self._ticks = ticks.double() / ticks.abs().amax(0).clamp(min=1e-300)
        axes = ticks.shape[1]
        self._waves = math.pi * torch.arange(1, 1 + (_WAVES if axes <= 3 else _FEW_WAVES))
        counts = [len(self._along(axis, torch.zeros(1).double())) for axis in range(axes)]
        self.axis = np.r_[-1, np.repeat(np.arange(axes), counts)]
        self.rank = np.r_[0, np.concatenate([np.arange(1, 1 + count) for count in counts])]
        self.price = 2 * np.log(np.maximum(self.rank * axes, 1))

    def __call__(self, points: Tensor) -> Tensor:
        """`(atoms, rows)`."""
        points = points.double().clamp(0, 1).T.contiguous()
        parts = [self._along(axis, u) for axis, u in enumerate(points)]
        return torch.cat([torch.ones_like(points[:1]), *parts])

    def _along(self, axis: int, u: Tensor) -> Tensor:
        ticks = self._ticks[:, axis]
        place = u * (len(ticks) - 1)
        cell = place.detach().long().clamp(max=len(ticks) - 2)
        value = ticks[cell].lerp(ticks[cell + 1], place - cell)
        atoms = [value, value.square()]
        if ticks.min() > 0:
            atoms += [value.log(), value.sqrt(), ticks.min() / value]
        atoms += [(side + gap).log() for gap in (0.3, 0.06, 0.012, 0.002) for side in (u, 1 - u)]
        phases = self._waves[:, None] * u
        atoms += torch.stack([phases.cos(), phases.sin()], 1).flatten(0, 1)
        if ticks.min() < 0 < ticks.max():  # a scale may go as its size
            atoms.append((value.abs() + 1e-4).log())
        return torch.stack(atoms)


def term_of(atoms: Iterable[int]) -> Term:
    first, second, third, *_ = sorted([*atoms, 0, 0], reverse=True)
    return first, second, third


def products(table: Tensor, terms: list[Term]) -> Tensor:
    """`(terms, rows)`, from the atoms' `table`."""
    if table.requires_grad:
        return table[torch.tensor(terms)].prod(1)
    # Row by row, which stays in the cache.
    rows, atoms = np.empty((len(terms), table.shape[1]), table.numpy().dtype), table.numpy()
    for row, (first, second, third) in zip(rows, terms, strict=True):
        np.multiply(atoms[first], atoms[second], out=row)
        if third:
            row *= atoms[third]
    return torch.from_numpy(rows)


@dataclass(frozen=True)
class Expansion:
    """A sum of `terms` for each column, held within the `limits` `(2, columns)`."""

    terms: list[Term]
    coefficients: Tensor
    limits: Tensor

    def __call__(self, table: Tensor) -> Tensor:
        return (products(table, self.terms).T @ self.coefficients).clamp(*self.limits)
