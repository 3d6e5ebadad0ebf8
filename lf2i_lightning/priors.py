"""Training priors. They change the size of the sets, and never their coverage.

A prior is written without a space, and `within(space)` truncates it to one. Each acts on the
`parameters` that it names (by default all continuous ones), and is uniform in the rest.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import logsumexp
from scipy.stats import truncnorm

from lf2i_lightning.designs import place
from lf2i_lightning.errors import InputError
from lf2i_lightning.pairs import as_array
from lf2i_lightning.saveable import Saveable
from lf2i_lightning.seeds import seeded
from lf2i_lightning.space import Space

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


class Uniform(Prior):
    """Uniform on the space, or on the narrower `bounds` of some parameters."""

    def __init__(self, bounds: Mapping[str, Sequence[float]] | None = None) -> None:
        self.bounds = dict(bounds or {})
        self.parameters = list(self.bounds)

    def _ends(self, box: Space) -> tuple[np.ndarray, np.ndarray]:
        own = Space(self.bounds)
        lower, upper = np.maximum(own.lower, box.lower), np.minimum(own.upper, box.upper)
        if (lower >= upper).any():
            raise InputError(f"The prior's bounds {self.bounds} must overlap {box}.")
        return lower, upper

    def draw(self, box: Space, count: int, rng: Generator) -> np.ndarray:
        return rng.uniform(*self._ends(box), (count, len(box.names)))

    def log_density(self, box: Space, theta: np.ndarray) -> np.ndarray:
        lower, upper = self._ends(box)
        inside = ((theta >= lower) & (theta <= upper)).all(1)
        return np.where(inside, -np.log(upper - lower).sum(), -np.inf)


class Normal(Prior):
    """Independent normals. `mean` and `sd` are numbers, or lists with one for each parameter.

    They default to the centre and a quarter of the range. If `relative`, they are fractions of
    the range, with 0 at the lower bound.
    """

    def __init__(
        self,
        mean: Any = None,
        sd: Any = None,
        relative: bool = False,
        parameters: Sequence[str] | None = None,
    ) -> None:
        self.mean, self.sd, self.relative, self.parameters = mean, sd, relative, parameters

    def _law(self, box: Space) -> Any:
        span = box.upper - box.lower
        origin, unit = (box.lower, span) if self.relative else (0, 1)
        mean, sd = box.lower + span / 2, span / 4
        if self.mean is not None:
            mean = origin + unit * _one_each(self.mean, box.names, "mean")
        if self.sd is not None:
            sd = unit * _one_each(self.sd, box.names, "sd", positive=True)
        return truncnorm((box.lower - mean) / sd, (box.upper - mean) / sd, mean, sd)

    def draw(self, box: Space, count: int, rng: Generator) -> np.ndarray:
        return self._law(box).ppf(rng.random((count, len(box.names))))

    def log_density(self, box: Space, theta: np.ndarray) -> np.ndarray:
        # Off the bounds by a hair, where rounding could put θ outside the law's support.
        return self._law(box).logpdf(box.from_unit(box.to_unit(theta).clip(1e-9, 1 - 1e-9))).sum(1)


class LogUniform(Prior):
    """Uniform in the logarithm of each parameter."""

    def __init__(self, parameters: Sequence[str] | None = None) -> None:
        self.parameters = parameters

    def draw(self, box: Space, count: int, rng: Generator) -> np.ndarray:
        if bad := [name for name, lower in zip(box.names, box.lower, strict=True) if lower <= 0]:
            raise InputError(
                f"A log-uniform prior needs bounds above zero, which {bad} lack: "
                "raise them, or name the others in prior.parameters."
            )
        return np.exp(rng.uniform(np.log(box.lower), np.log(box.upper), (count, len(box.names))))

    def log_density(self, box: Space, theta: np.ndarray) -> np.ndarray:
        return -np.log(theta * np.log(box.upper / box.lower)).sum(1)


class Frequencies(Prior):
    """The relative frequencies of a categorical parameter's labels, in their order."""

    def __init__(self, parameter: str, weights: Sequence[float]) -> None:
        self.parameter, self.weights = parameter, weights

    def acts_on(self, space: Space) -> list[str]:
        if self.parameter not in space.categories:
            raise InputError(f"{self.parameter} must be a categorical parameter of {space}.")
        return [self.parameter]

    def _shares(self, box: Space) -> np.ndarray:
        return _shares(self.weights, box.categories[self.parameter])

    def draw(self, box: Space, count: int, rng: Generator) -> np.ndarray:
        shares = self._shares(box)
        return rng.choice(len(shares), (count, 1), p=shares).astype(float)

    def log_density(self, box: Space, theta: np.ndarray) -> np.ndarray:
        return np.log(self._shares(box))[theta[:, 0].astype(int)]


class Mixture(Prior):
    """Each component is truncated first, so `weights` are their shares inside the space."""

    def __init__(self, components: Sequence[Any], weights: Sequence[float] | float = 1) -> None:
        if not components:
            raise InputError("A mixture prior needs at least one component.")
        self.components = components
        self.shares = _shares(weights, [type(part).__name__ for part in components])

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


class TorchPrior(Prior):
    """A torch distribution, or the name of one in `torch.distributions` with its arguments.

    Only the named form can be saved. One of a single number applies to each parameter. It is
    truncated by rejection, and normalised by the share of a fixed sample that falls inside.
    """

    _TRIAL, _LEAST_MASS = 100_000, 1e-3

    def __init__(
        self,
        distribution: Any,
        options: Sequence[Any] = (),
        parameters: Sequence[str] | None = None,
    ) -> None:
        self.parameters = parameters
        self._masses: dict[Space, float] = {}
        if isinstance(distribution, str):
            kind = getattr(torch.distributions, distribution, None)
            if not (isinstance(kind, type) and issubclass(kind, torch.distributions.Distribution)):
                raise InputError(f"torch.distributions has no distribution {distribution!r}.")
            tensors: list[Any] = [torch.tensor(as_array(v, "A prior's option")) for v in options]
            try:
                build: Any = kind
                distribution = build(*tensors, validate_args=True)  # zuko turns the default off
            except (TypeError, ValueError, RuntimeError) as error:
                cause = str(error).splitlines()[0]
                raise InputError(f"Mend the options of the {distribution} prior: {cause}") from None
        self.distribution = distribution
        self._width = math.prod(distribution.batch_shape + distribution.event_shape)

    def _inside(self, box: Space, count: int, seed: int) -> np.ndarray:
        with seeded(seed):
            theta = as_array(self.distribution.sample((count,)), "A draw").reshape(count, -1)
        return theta[((theta >= box.lower) & (theta <= box.upper)).all(1)]

    def _mass(self, box: Space) -> float:
        if self._width != len(box.names):
            raise InputError(
                f"The prior has {self._width} dimensions, for the parameters {list(box.names)}: "
                "give it one for each, or name its own in prior.parameters."
            )
        if box not in self._masses:
            self._masses[box] = len(self._inside(box, self._TRIAL, 0)) / self._TRIAL
        if self._masses[box] < self._LEAST_MASS:
            raise InputError(
                f"Under {self._LEAST_MASS:.1%} of the prior lies in {box}: move it into the space."
            )
        return self._masses[box]

    def _boxes(self, box: Space) -> list[Space]:
        return [box.select([name]) for name in box.names] if self._width == 1 else [box]

    def draw(self, box: Space, count: int, rng: Generator) -> np.ndarray:
        return np.hstack([self._reject(own, count, rng) for own in self._boxes(box)])

    def _reject(self, box: Space, count: int, rng: Generator) -> np.ndarray:
        size = min(self._TRIAL, math.ceil((count + 100) / self._mass(box)))
        parts, kept = [], 0
        # Twice the expected number of rounds and more, which chance can't exhaust.
        for _ in range(10 + 2 * math.ceil(count / size / self._mass(box))):
            parts.append(self._inside(box, size, int(rng.integers(2**32))))
            kept += len(parts[-1])
            if kept >= count:
                return np.concatenate(parts)[:count]
        raise InputError(f"Too few draws of the prior lie in {box}: move it into the space.")

    def log_density(self, box: Space, theta: np.ndarray) -> np.ndarray:
        law = self.distribution
        with seeded(0):
            like = law.sample()
        values = torch.tensor(theta).to(like).reshape(-1, *like.shape)
        allowed = law.support.check(values).reshape(len(values), -1).all(1)
        result = np.full(len(values), -np.inf)
        if allowed.any():
            terms = as_array(law.log_prob(values[allowed]), "The prior's density")
            result[allowed.cpu().numpy()] = terms.reshape(len(terms), -1).sum(1)
        log_mass = sum(math.log(self._mass(own)) for own in self._boxes(box))
        return result.reshape(len(theta), -1).sum(1) - log_mass


def _log_volume(space: Space, names: Sequence[str]) -> float:
    sizes = space.upper - space.lower + [name in space.categories for name in space.names]
    return float(np.log(sizes[space.columns(names)]).sum())


def _one_each(values: Any, names: Sequence[str], what: str, positive: bool = False) -> np.ndarray:
    array = as_array(values, f"The prior's {what}")
    usable = np.isfinite(array).all() and (not positive or (array > 0).all())
    if not usable or array.shape not in ((), (len(names),)):
        raise InputError(
            f"The prior's {what} must be a {'positive' if positive else 'finite'} number, or one "
            f"for each of {list(names)}; got {values}."
        )
    return np.broadcast_to(array, len(names))


def _shares(weights: Any, names: Sequence[str]) -> np.ndarray:
    array = _one_each(weights, names, "weights", positive=True)
    return array / array.sum()
