"""The part of a box that a space keeps: what is in it, and the nearest point that is."""

from collections.abc import Mapping, Sequence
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
    """The `where` and the `works` of `space`. θ is always `(N, all parameters)`."""

    def __init__(self, space: "Space", rounding: float) -> None:
        self.space, where = space, space.where or "1"
        self._exact, self._lenient = Expression(where), Expression(where, rounding)
        if unknown := [name for name in self._exact.columns if name not in space.names]:
            raise InputError(
                f"where={where!r} names {unknown}, which the parameters "
                f"{list(space.names)} don't include."
            )
        #: The columns that it reads.
        self.columns = sorted(space.columns(space.names if space.works else self._exact.columns))
        self._tried: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}
        probes = in_box(space, sobol(_PROBES, len(space.names), 0))
        self._inside = probes[self.holds(probes)]
        self.share = max(len(self._inside), 1) / _PROBES
        if self.share < _LEAST_SHARE and space.works is None:
            amount = f"under {_LEAST_SHARE:.2%}" if len(self._inside) else "no part"
            raise InputError(
                f"where={where!r} holds in {amount} of the bounds: correct it, narrow the "
                "bounds, or choose parameters in which it leaves room."
            )

    def holds(self, theta: np.ndarray, lenient: bool = False) -> np.ndarray:
        """If `lenient`, a `<=` or `>=` that rounding alone has broken still holds."""
        cells = _Parameters(self.space.names, self.space.categories, theta)
        held = (self._lenient if lenient else self._exact).holds(cells)
        return held if self.space.works is None else held & self.space.works.holds(theta)

    def completed(self, theta: np.ndarray, free: Sequence[int]) -> np.ndarray:
        """Each row with its `free` columns set, near their own values, so that it holds.

        NaN where no values will do.
        """
        free = [column for column in free if column in self.columns]
        found, left = np.full_like(theta, np.nan), np.arange(len(theta))
        candidates, places = self._candidates(free)
        # Where a simulator works is dearer to ask, and has no thin slices.
        for count in _CANDIDATES[: 2 if self.space.works else None]:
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

    def _candidates(self, free: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Values of the columns `free` to try, and their places in the cube.

        They are in turn from inside and from anywhere: a thin slice is often at a face or corner.
        """
        if (key := tuple(free)) not in self._tried:
            count, space = _CANDIDATES[-1] // 2, self.space
            anywhere = in_box(space, with_faces(count, len(space.names), 0, share=0.3)[::-1])
            both = np.stack([np.resize(self._inside, anywhere.shape), anywhere], 1)
            values = both.reshape(2 * count, -1)[:, free]
            values = values[np.sort(np.unique(values, axis=0, return_index=True)[1])]
            self._tried[key] = values, self._places(values, free)
        return self._tried[key]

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
