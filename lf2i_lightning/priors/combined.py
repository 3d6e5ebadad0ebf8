"""Priors made from others, of any kind that a user may give."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import logsumexp

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space
from lf2i_lightning.priors.base import Generator, Prior, Truncated, as_shares
from lf2i_lightning.priors.from_torch import TorchPrior
from lf2i_lightning.priors.simple import Uniform


def as_prior(prior: Any, space: Space) -> Truncated:
    """None (uniform), one of our priors or a torch distribution, truncated to `space`."""
    if isinstance(prior, Truncated):
        return prior if prior.space == space else prior.prior.within(space)
    if isinstance(prior, torch.distributions.Distribution):
        prior = TorchPrior(prior)
    if prior is not None and not isinstance(prior, Prior):
        raise InputError(
            f"A prior must come from lf2i_lightning.priors or torch.distributions; got {prior!r}."
        )
    return (prior or Uniform()).within(space)


class Mixture(Prior):
    """Each component is truncated first, so `weights` are their shares inside the space."""

    def __init__(self, components: Sequence[Any], weights: Sequence[float] | float = 1) -> None:
        if not components:
            raise InputError("A mixture prior needs at least one component.")
        self.components = components
        self.shares = as_shares(weights, [type(part).__name__ for part in components])

    def acts_on(self, space: Space) -> list[str]:
        return list(space.names)

    def draw(self, box: Space, count: int, rng: Generator) -> np.ndarray:
        chosen = rng.choice(len(self.shares), count, p=self.shares)
        theta = np.empty((count, len(box.names)))
        for number, part in enumerate(self.components):
            rows = chosen == number
            theta[rows] = as_prior(part, box).sample(int(rows.sum()), int(rng.integers(2**32)))
        return theta

    def log_density(self, box: Space, theta: np.ndarray) -> np.ndarray:
        parts = [as_prior(part, box).log_prob(theta) for part in self.components]
        return logsumexp(np.stack(parts, 1) + np.log(self.shares), 1)


class Product(Prior):
    """Independent priors on different parameters."""

    def __init__(self, factors: Sequence[Prior]) -> None:
        self.factors = factors

    def acts_on(self, space: Space) -> list[str]:
        names = [name for factor in self.factors for name in factor.acts_on(space)]
        if len(set(names)) < len(names):
            raise InputError(f"A product's factors must name different parameters; got {names}.")
        return names

    def _boxes(self, box: Space) -> list[tuple[Prior, Space]]:
        named = [(factor, factor.acts_on(box)) for factor in self.factors]
        return [(factor, box.select(names)) for factor, names in named if names]

    def draw(self, box: Space, count: int, rng: Generator) -> np.ndarray:
        return np.hstack([factor.draw(own, count, rng) for factor, own in self._boxes(box)])

    def log_density(self, box: Space, theta: np.ndarray) -> np.ndarray:
        parts = [
            factor.log_density(own, theta[:, box.columns(own.names)])
            for factor, own in self._boxes(box)
        ]
        return np.sum(parts, 0)
