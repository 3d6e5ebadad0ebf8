"""What a prior offers, and a prior truncated to a space."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from lf2i_lightning.core.designs import place
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import as_array
from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.core.space import Space

Generator = np.random.Generator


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

    >>> from lf2i_lightning.priors import Normal
    >>> prior = Normal(mean=0, sd=2).within(Space({"theta": (0, 10)}))
    >>> prior.log_prob([[0.0], [-1.0]]).round(3).tolist()
    [-0.919, -inf]
    """

    def __init__(self, prior: Prior, space: Space) -> None:
        self.prior, self.space = prior, space
        names = prior.acts_on(space)
        self._columns = space.columns(names)
        self._box = Space({name: space.bounds[name] for name in names}) if names else None
        self._log_rest = -_log_volume(space, [name for name in space.names if name not in names])
        self.log_prob(self.sample(2))  # bad options show here, before any long work

    def sample(self, count: int, seed: int = 0) -> np.ndarray:
        rest, own = np.random.default_rng(seed).spawn(2)
        theta = place(self.space, rest.random((count, len(self.space.names))))
        if box := self._box:
            theta[:, self._columns] = self.prior.draw(box, count, own).clip(box.lower, box.upper)
        return theta

    def log_prob(self, theta: Any) -> np.ndarray:
        """`(N,)`, and -inf outside the space."""
        theta = self.space.as_theta(theta)
        inside = self.space.holds(theta)
        result = np.where(inside, self._log_rest, -np.inf)
        if (box := self._box) and inside.any():
            own = theta[inside][:, self._columns].clip(box.lower, box.upper)
            result[inside] += self.prior.log_density(box, own)
        return result


def _log_volume(space: Space, names: Sequence[str]) -> float:
    sizes = space.upper - space.lower + [name in space.categories for name in space.names]
    return float(np.log(sizes[space.columns(names)]).sum())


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
