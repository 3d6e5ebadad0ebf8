"""Toy photometry of a galaxy, with a noise level that differs between galaxies."""

from collections.abc import Sequence

import numpy as np

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space
from lf2i_lightning.tasks.base import Task

# A burst of one solar mass, in u, g, r, i and z: its magnitude at 1 Gyr, and the power of its
# age by which it fades. Blue light fades fastest, so colours tell how recently stars formed.
_MAGNITUDE = np.array([45.9, 44.6, 44.2, 44.0, 43.8])
_FADING = np.array([1.25, 1.0, 0.8, 0.72, 0.65])
_AGE = 10.0  # Gyr since the first stars
_STEPS = np.geomspace(0.01, _AGE, 33)


class Galaxy(Task):
    """Stars form at a rate ∝ t exp(−t / τ); θ is log₁₀ of their mass in suns, and of τ in Gyr.

    x holds five magnitudes and their known error, `noise`. The error is log-uniform over the range
    `noise`, except for a share `shallow_share` of galaxies whose range is `shallow_noise`.
    """

    columns = ("u", "g", "r", "i", "z", "noise")

    def __init__(
        self,
        noise: Sequence[float] = (0.03, 0.09),
        shallow_noise: Sequence[float] = (0.09, 0.3),
        shallow_share: float = 0.2,
        conditions: Sequence[str] = ("noise",),
        interest: Sequence[str] | None = None,
        observation: Sequence[float] | None = None,
    ) -> None:
        self.space = Space({"log_mass": (9, 11.5), "log_tau": (0, 0.8)}, interest)
        ranges = Space({"task.noise": noise, "task.shallow_noise": shallow_noise})
        if not (ranges.lower.min() > 0 and 0 <= shallow_share <= 1):
            raise InputError("The noise must be positive, and task.shallow_share within [0, 1].")
        self.log_ranges, self.shallow_share = np.log([ranges.lower, ranges.upper]), shallow_share
        self.conditions, self.observation = conditions, observation

    def magnitudes(self, theta: np.ndarray) -> np.ndarray:
        """The five magnitudes without noise, `(N, 5)`."""
        ages = np.sqrt(_STEPS[1:] * _STEPS[:-1])
        formed = np.diff(_STEPS) * (_AGE - ages) * np.exp((ages - _AGE) / 10 ** theta[:, 1:])
        light = formed @ ages[:, None] ** -_FADING / formed.sum(1, keepdims=True)
        return _MAGNITUDE - 2.5 * (theta[:, :1] + np.log10(light))

    def draw(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        shallow = (rng.random((len(theta), 1)) < self.shallow_share).astype(int)
        noise = np.exp(rng.uniform(*self.log_ranges[:, shallow]))
        return np.hstack([rng.normal(self.magnitudes(theta), noise), noise])
