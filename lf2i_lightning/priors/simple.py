"""Priors with a closed form."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.stats import truncnorm

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space
from lf2i_lightning.priors.base import Generator, Prior, as_shares, one_each


class Uniform(Prior):
    """Even on each parameter's axis, over the space or the narrower `bounds` of some."""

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
        lower, upper = map(box.to_unit, self._ends(box))
        return box.from_unit(rng.uniform(lower, upper, (count, len(box.names))))

    def log_density(self, box: Space, theta: np.ndarray) -> np.ndarray:
        lower, upper = self._ends(box)
        inside = ((theta >= lower) & (theta <= upper)).all(1)
        slopes = box.replace(warps=None).slopes(box.to_unit(theta))
        sizes = slopes * (box.to_unit(upper) - box.to_unit(lower))
        return np.where(inside, -np.log(sizes).sum(1), -np.inf)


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
            mean = origin + unit * one_each(self.mean, box.names, "mean")
        if self.sd is not None:
            sd = unit * one_each(self.sd, box.names, "sd", positive=True)
        return truncnorm((box.lower - mean) / sd, (box.upper - mean) / sd, mean, sd)

    def draw(self, box: Space, count: int, rng: Generator) -> np.ndarray:
        return self._law(box).ppf(rng.random((count, len(box.names))))

    def log_density(self, box: Space, theta: np.ndarray) -> np.ndarray:
        # Off the bounds by a hair, where rounding could put θ outside the law's support.
        ends = box.from_unit(np.array([[1e-9], [1 - 1e-9]]))
        return self._law(box).logpdf(theta.clip(*ends)).sum(1)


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
        return as_shares(self.weights, box.categories[self.parameter])

    def draw(self, box: Space, count: int, rng: Generator) -> np.ndarray:
        shares = self._shares(box)
        return rng.choice(len(shares), (count, 1), p=shares).astype(float)

    def log_density(self, box: Space, theta: np.ndarray) -> np.ndarray:
        return np.log(self._shares(box))[theta[:, 0].astype(int)]
