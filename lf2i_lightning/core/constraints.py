"""The part of a box that a space keeps: what is in it, and the nearest point that is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.designs import in_box, sobol, with_faces
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.expressions import Expression

if TYPE_CHECKING:
    from lf2i_lightning.core.space import Space

#: The least share of the box that can be filled by drawing in it and rejecting.
_LEAST_SHARE, _PROBES = 5e-4, 2**15
_FEWEST_INSIDE = 512
_CANDIDATES, _BISECTIONS, _AT_ONCE = 4096, 16, 2**18
#: The rounds of the search for a nearer point, and the points that each tries.
_ROUNDS, _TRIES = 3, 16


class Constraint(ABC):
    """On rows of θ, `(N, all parameters of space)`."""

    space: "Space"
    #: The columns that it reads, and at least how much of the box it keeps.
    columns: list[int]
    share: float
    #: Some θ that it keeps, evenly spread.
    inside: np.ndarray
    #: A search for a point inside tries so many candidates, and then more for the rows left.
    stages: Sequence[int] = (16, 256, _CANDIDATES)

    @abstractmethod
    def holds(self, theta: np.ndarray, lenient: bool = False) -> np.ndarray:
        """If `lenient`, a `<=` or `>=` that rounding alone has broken still holds."""

    def completed(self, theta: np.ndarray, free: Sequence[int]) -> np.ndarray:
        """Each row with its `free` columns set, near their own values, so that it holds.

        NaN where no values will do.
        """
        free = [column for column in free if column in self.columns]
        found, left = np.full_like(theta, np.nan), np.arange(len(theta))
        candidates, places = self._candidates(free)
        for count in self.stages:
            tried = slice(count if free else 1)
            for part in chunks(len(left), _AT_ONCE // count) if len(left) else ():
                rows = left[part]
                trials = theta[rows, None].repeat(len(candidates[tried]), 1)
                trials[..., free] = candidates[tried]
                held = self.holds(trials.reshape(-1, theta.shape[1])).reshape(len(rows), -1)
                own = self._places(theta[rows][:, free], free)
                distance = (places[tried] ** 2).sum(1) - 2 * own @ places[tried].T
                best = np.where(held, distance, np.inf).argmin(1)
                found[rows[held.any(1)]] = trials[np.arange(len(rows)), best][held.any(1)]
            left = left[np.isnan(found[left, 0])]
        return found

    def nearest(self, theta: np.ndarray, free: Sequence[int]) -> np.ndarray:
        """Rows that break it, moved along `free` onto its border. One that can't be, stays."""
        theta, space = theta.copy(), self.space
        if not len(rows := np.flatnonzero(~self.holds(theta))):
            return theta
        inside = self.completed(theta[rows], free)
        rows, inside = rows[~np.isnan(inside[:, 0])], inside[~np.isnan(inside[:, 0])]
        labels = space.columns(list(space.categories))
        moved = [column for column in free if column in self.columns and column not in labels]
        far = space.to_cube(theta[rows])
        # The line from a distant point may meet the border far from the nearest place.
        for part in chunks(len(rows), _AT_ONCE // _TRIES) if len(moved) > 1 and len(rows) else ():
            inside[part] = self._nearer(inside[part], far[part], moved)
        near = space.to_cube(inside)
        # For a few rows the calls are the whole cost, so each then tries many points.
        bits, every = 4 if len(rows) < 256 else 1, np.arange(len(rows))
        shares = np.linspace(0, 1, 2**bits + 1)[:, None]
        for _ in range(_BISECTIONS // bits if len(rows) else 0):
            line = near[:, None] + shares * (far - near)[:, None]
            trials = inside[:, None].repeat(len(shares) - 1, 1)
            trials[:, 1:, moved] = space.from_cube(line[:, 1:-1])[..., moved]
            held = self.holds(trials[:, 1:].reshape(-1, theta.shape[1])).reshape(len(rows), -1)
            last = held.cumprod(1).sum(1)
            inside, near, far = trials[every, last], line[every, last], line[every, last + 1]
        theta[rows] = inside
        return theta

    def _nearer(self, inside: np.ndarray, target: np.ndarray, moved: list[int]) -> np.ndarray:
        """Points that it keeps, no further than `inside` from the points `target` of the cube."""
        space, every = self.space, np.arange(len(inside))
        steps = 2 * sobol(_ROUNDS * _TRIES, len(moved), 0).reshape(_ROUNDS, _TRIES, -1) - 1
        for step in steps * np.geomspace(1, 0.2, _TRIES)[:, None]:
            reach = np.linalg.norm((space.to_cube(inside) - target)[:, moved], axis=1)
            cube = target[:, None].repeat(_TRIES, 1)
            cube[..., moved] = (cube[..., moved] + reach[:, None, None] * step).clip(0, 1)
            trials = inside[:, None].repeat(_TRIES, 1)
            trials[..., moved] = space.from_cube(cube)[..., moved]
            held = self.holds(trials.reshape(-1, inside.shape[1])).reshape(len(inside), -1)
            distance = np.where(held, np.linalg.norm(cube - target[:, None], axis=2), np.inf)
            best = trials[every, distance.argmin(1)]
            inside = np.where((distance.min(1) < reach)[:, None], best, inside)
        return inside

    @cached_property
    def _tried(self) -> dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]]:
        return {}

    def _candidates(self, free: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Values of the columns `free` to try, and their places in the cube.

        They are in turn from inside and from anywhere: a thin slice is often at a face or corner.
        """
        if (key := tuple(free)) not in self._tried:
            count, space = _CANDIDATES // 2, self.space
            anywhere = in_box(space, with_faces(count, len(space.names), 0, share=0.3)[::-1])
            both = np.stack([np.resize(self.inside, anywhere.shape), anywhere], 1)
            values = both.reshape(2 * count, -1)[:, free]
            values = values[np.sort(np.unique(values, axis=0, return_index=True)[1])]
            self._tried[key] = values, self._places(values, free)
        return self._tried[key]

    def _places(self, values: np.ndarray, columns: Sequence[int]) -> np.ndarray:
        theta = np.tile(self.space.lower, (len(values), 1))
        theta[:, columns] = values
        return self.space.to_cube(theta)[:, columns]


class Declared(Constraint):
    """The `where` and the `works` of `space`."""

    def __init__(self, space: "Space", rounding: float) -> None:
        self.space, where = space, space.where or "1"
        self._exact, self._lenient = Expression(where), Expression(where, rounding)
        if unknown := [name for name in self._exact.columns if name not in space.names]:
            raise InputError(
                f"where={where!r} names {unknown}, which the parameters "
                f"{list(space.names)} don't include."
            )
        self.columns = sorted(space.columns(space.names if space.works else self._exact.columns))
        if space.works and space.where is None:  # it is dearer to ask, and has no thin slices
            self.stages = self.stages[:2]
        probes = in_box(space, sobol(_PROBES, len(space.names), 0))
        self.inside = probes[self.holds(probes)]
        self.share = max(len(self.inside), 1) / _PROBES
        if self.share < _LEAST_SHARE and space.works is None:
            amount = f"under {_LEAST_SHARE:.2%}" if len(self.inside) else "no part"
            raise InputError(
                f"where={where!r} holds in {amount} of the bounds: correct it, narrow the "
                "bounds, or choose parameters in which it leaves room."
            )
        if space.where is not None and len(self.inside) < _FEWEST_INSIDE:
            # With fewer candidates, a projection has holes between them.
            count = min(int(_FEWEST_INSIDE / self.share), 2**20)
            probes = in_box(space, sobol(count, len(space.names), 0))
            self.inside = probes[self.holds(probes)]

    def holds(self, theta: np.ndarray, lenient: bool = False) -> np.ndarray:
        cells = _Parameters(self.space.names, self.space.categories, theta)
        held = (self._lenient if lenient else self._exact).holds(cells)
        return held if self.space.works is None else held & self.space.works.holds(theta)


class Projection(Constraint):
    """The θ of `space` that some values of the other parameters complete to one of `whole`."""

    def __init__(self, space: "Space", whole: Constraint) -> None:
        self.space, self._whole, self.share = space, whole, whole.share
        self._own = whole.space.columns(space.names)
        self._free = [column for column in whole.columns if column not in self._own]
        self.columns = [i for i, column in enumerate(self._own) if column in whole.columns]
        self.inside = space.wrapped(whole.inside[:_CANDIDATES, self._own])

    def holds(self, theta: np.ndarray, lenient: bool = False) -> np.ndarray:
        whole = self._whole
        full = np.tile(whole.space.lower, (len(theta), 1))
        full[:, self._own] = theta
        held = whole.holds(full := whole.space.wrapped(full), lenient)
        if self._free:
            held[~held] = ~np.isnan(whole.completed(full[~held], self._free)[:, 0])
        return held


class _Parameters:
    """Rows of θ, as the cells that an expression reads."""

    def __init__(
        self, names: Sequence[str], categories: Mapping[str, Sequence[str]], theta: np.ndarray
    ) -> None:
        self._names, self._categories, self._theta = names, categories, theta

    def __len__(self) -> int:
        return len(self._theta)

    def numbers(self, name: str, ragged: bool = False) -> np.ndarray:
        if name in self._categories:
            label = self._categories[name][0]
            raise InputError(f"{name} is categorical: in where, write {name} == '{label}'.")
        return self._theta[:, self._names.index(name)]

    def integers(self, name: str) -> np.ma.MaskedArray:
        return np.ma.masked_array(self.numbers(name).astype(np.int64).view(np.uint64))

    def holds_arrays(self, name: str) -> bool:
        return False

    def lacks(self, name: str) -> np.ndarray:
        return np.zeros(len(self), bool)

    def equals(self, name: str, word: str) -> np.ma.MaskedArray:
        if word not in (labels := self._categories.get(name, ())):
            raise InputError(f"In where, {word!r} is none of {name}'s labels, {list(labels)}.")
        return np.ma.masked_array(self._theta[:, self._names.index(name)] == labels.index(word))
