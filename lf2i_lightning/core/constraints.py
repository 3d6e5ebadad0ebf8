"""The part of a box that a space keeps: what is in it, and the nearest point that is."""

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
#: A search for a point inside tries this many candidates, and then more for the rows left.
_CANDIDATES = (16, 256, 4096)
_BISECTIONS, _AT_ONCE = 16, 2**18


class Constraint:
    """The `where` of `space`. θ is always `(N, all parameters)`."""

    def __init__(self, space: "Space", rounding: float) -> None:
        assert space.where is not None
        self.space = space
        self._exact, self._lenient = Expression(space.where), Expression(space.where, rounding)
        if unknown := [name for name in self._exact.columns if name not in space.names]:
            raise InputError(
                f"where={space.where!r} names {unknown}, which the parameters "
                f"{list(space.names)} don't include."
            )
        #: The columns that it reads.
        self.columns = sorted(space.columns(self._exact.columns))
        self.share = self.holds(self._probes).mean()
        if self.share < _LEAST_SHARE:
            amount = f"under {_LEAST_SHARE:.2%}" if self.share else "no part"
            raise InputError(
                f"where={space.where!r} holds in {amount} of the bounds: correct it, narrow the "
                "bounds, or choose parameters in which it leaves room."
            )

    def holds(self, theta: np.ndarray, lenient: bool = False) -> np.ndarray:
        """If `lenient`, a `<=` or `>=` that rounding alone has broken still holds."""
        cells = _Parameters(self.space.names, self.space.categories, theta)
        return (self._lenient if lenient else self._exact).holds(cells)

    def completed(self, theta: np.ndarray, free: Sequence[int]) -> np.ndarray:
        """Each row with its `free` columns set, near their own values, so that it holds.

        NaN where no values will do.
        """
        free = [column for column in free if column in self.columns]
        found, left = np.full_like(theta, np.nan), np.arange(len(theta))
        candidates = self._candidates[:, free]
        candidates = candidates[np.sort(np.unique(candidates, axis=0, return_index=True)[1])]
        places = self._places(candidates, free)
        for count in _CANDIDATES:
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
        rows = np.flatnonzero(~self.holds(theta))
        inside = self.completed(theta[rows], free)
        rows, inside = rows[~np.isnan(inside[:, 0])], inside[~np.isnan(inside[:, 0])]
        labels = space.columns(list(space.categories))
        moved = [column for column in free if column in self.columns and column not in labels]
        near, far = space.to_cube(inside), space.to_cube(theta[rows])
        for _ in range(_BISECTIONS):
            middle, trial = (near + far) / 2, inside.copy()
            trial[:, moved] = space.from_cube(middle)[:, moved]
            held = self.holds(trial)[:, None]
            inside = np.where(held, trial, inside)
            near, far = np.where(held, middle, near), np.where(held, far, middle)
        theta[rows] = inside
        return theta

    @cached_property
    def _probes(self) -> np.ndarray:
        return in_box(self.space, sobol(_PROBES, len(self.space.names), 0))

    @cached_property
    def _candidates(self) -> np.ndarray:
        """In turn, a point inside, and one anywhere: a thin slice is often at a face or corner."""
        count, space = _CANDIDATES[-1] // 2, self.space
        anywhere = in_box(space, with_faces(count, len(space.names), 0, share=0.3)[::-1])
        inside = np.resize(self._probes[self.holds(self._probes)], anywhere.shape)
        return np.stack([inside, anywhere], 1).reshape(2 * count, -1)

    def _places(self, values: np.ndarray, columns: Sequence[int]) -> np.ndarray:
        theta = np.tile(self.space.lower, (len(values), 1))
        theta[:, columns] = values
        return self.space.to_cube(theta)[:, columns]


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
