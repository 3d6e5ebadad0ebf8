"""What a prior offers, and a prior truncated to a space."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import logsumexp

from lf2i_lightning.core.designs import in_box, lattice
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import as_array
from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.core.space import Space

Generator = np.random.Generator

# The draws that measure a prior's mass within a constraint, and the least that will do.
_TRIAL, _LEAST_MASS = 100_000, 3e-4


class Prior(Saveable, ABC):
    parameters: Sequence[str] | None = None

    @abstractmethod
    def draw(self, box: Space, count: int, rng: Generator) -> np.ndarray:
        """`(count, parameters of box)`, where `box` holds only the parameters acted on."""

    @abstractmethod
    def log_density(self, box: Space, theta: np.ndarray) -> np.ndarray:
        """The normalised log density, `(N,)`, of θ inside `box`."""

    def acts_on(self, space: Space) -> list[str]:
        continuous = [name for name in space.names if name not in space.categories]
        if self.parameters is None:
            return continuous
        names = [self.parameters] if isinstance(self.parameters, str) else list(self.parameters)
        if not set(names) <= set(continuous) or len(set(names)) < len(names):
            raise InputError(f"The prior's parameters must be among {continuous}; got {names}.")
        return names

    def within(self, space: Space) -> "Truncated":
        return Truncated(self, space)


class Truncated(Saveable):
    """A prior on a space. θ holds all parameters, in the space's order and physical units.

    It is even on the axes of the parameters that `prior` doesn't name. An integer is a rounded
    draw, and its probability the density's integral over the values that round to it.

    >>> from lf2i_lightning.priors import Normal
    >>> prior = Normal(mean=0, sd=2).within(Space({"theta": (0, 10)}))
    >>> prior.log_prob([[0.0], [-1.0]]).round(3).tolist()
    [-0.919, -inf]
    """

    def __init__(self, prior: Prior, space: Space) -> None:
        self.prior, self.space = prior, space
        names = prior.acts_on(space)
        self._columns = space.columns(names)
        self._rest = [column for column, name in enumerate(space.names) if name not in names]
        self._box = _without_integers(space, names) if names else None
        self._mass = 1.0
        if space.is_constrained:
            self._mass = space.admits(self._in_box(_TRIAL, np.random.default_rng(0))).mean()
        if self._mass < _LEAST_MASS:
            raise InputError(f"Next to none of the prior lies in {space}: move it into the space.")
        self.log_prob(self.sample(2))  # bad options show here, before any long work

    def sample(self, count: int, seed: int = 0) -> np.ndarray:
        rng = np.random.default_rng(seed)
        theta = self._in_box(count, rng)
        theta = theta[self.space.admits(theta)]
        while len(theta) < count:
            more = self._in_box(min(int((count - len(theta) + 9) / self._mass), 10**6), rng)
            theta = np.concatenate([theta, more[self.space.admits(more)]])
        return theta[:count]

    def log_prob(self, theta: Any) -> np.ndarray:
        """`(N,)`, and -inf outside the space."""
        theta = self.space.as_theta(theta)
        inside, result = self.space.holds(theta), np.full(len(theta), -np.inf)
        if inside.any():
            result[inside] = self._log_density(theta[inside]) - np.log(self._mass)
        return result

    def _in_box(self, count: int, rng: Generator) -> np.ndarray:
        rest, own = rng.spawn(2)
        space = self.space
        theta = in_box(space, rest.random((count, len(space.names))))
        if box := self._box:
            theta[:, self._columns] = self.prior.draw(box, count, own)
            whole = space.columns(space.integer)
            theta[:, whole] = np.floor(theta[:, whole] + 0.5)
        return theta.clip(space.lower, space.upper)

    def _log_density(self, theta: np.ndarray) -> np.ndarray:
        total = np.zeros(len(theta))
        for column in self._rest:
            axis, values = self.space.axes[self.space.names[column]], theta[:, column]
            if axis.name in self.space.categories:
                total -= np.log(axis.upper + 1)
            elif axis.integer:
                total += np.log(axis.to_unit(values + 0.5) - axis.to_unit(values - 0.5))
            else:
                total -= np.log(axis.slope(axis.to_unit(values)))
        if box := self._box:
            nodes, weights = np.polynomial.legendre.leggauss(3)
            whole = [name in self.space.integer for name in box.names]
            offsets = lattice([nodes / 2 if each else np.zeros(1) for each in whole])
            shares = lattice([weights / 2 if each else np.ones(1) for each in whole]).prod(1)
            own = theta[:, self._columns]
            parts = [
                self.prior.log_density(box, (own + offset).clip(box.lower, box.upper))
                for offset in offsets
            ]
            total += logsumexp(parts, 0, shares[:, None])
        return total


def _without_integers(space: Space, names: Sequence[str]) -> Space:
    """The box of `names`, in which an integer is any number that rounds to one of its values."""
    ends = {name: space.axes[name].ends for name in names if name in space.integer}
    box = space.box(names)
    return box.replace(bounds=box.bounds | ends, integer=())


def one_each(values: Any, names: Sequence[str], what: str, positive: bool = False) -> np.ndarray:
    array = as_array(values, f"The prior's {what}")
    usable = np.isfinite(array).all() and (not positive or (array > 0).all())
    if not usable or array.shape not in ((), (len(names),)):
        raise InputError(
            f"The prior's {what} must be a {'positive' if positive else 'finite'} number, or one "
            f"for each of {list(names)}; got {values}."
        )
    return np.broadcast_to(array, len(names))


def as_shares(weights: Any, names: Sequence[str]) -> np.ndarray:
    array = one_each(weights, names, "weights", positive=True)
    return array / array.sum()
