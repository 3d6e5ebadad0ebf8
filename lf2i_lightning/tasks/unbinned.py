"""An unbinned search for a peak on a falling background."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import Events
from lf2i_lightning.core.space import Space
from lf2i_lightning.tasks.base import Task


class Unbinned(Task):
    """Masses m from a Poisson process with the rate μ s N(m; peak, width²) + ν b e^(−m/λ) / λ.

    s and b are `signal` and `background`, and λ is `scale`. A dataset may be empty.
    """

    columns = ("mass",)

    def __init__(
        self,
        signal: float = 10,
        background: float = 50,
        peak: float = 2,
        width: float = 0.15,
        scale: float = 1.5,
        mu: Sequence[float] = (0, 5),
        nu: Sequence[float] = (0.5, 1.5),
        interest: Sequence[str] | None = ("mu",),
        observation: Sequence[float] | None = None,
    ) -> None:
        self.space = Space({"mu": mu, "nu": nu}, interest)
        self.yields, self.observation = np.array([signal, background], float), observation
        self.peak, self.width, self.scale = peak, width, scale
        if not (min(signal, background, width, scale) > 0 and (self.space.lower >= 0).all()):
            raise InputError(
                "The unbinned task needs a positive signal, background, width and scale, and "
                "bounds on mu and nu that start at 0 or above."
            )

    def densities(self, mass: np.ndarray) -> np.ndarray:
        """Those of the signal and of the background, `(..., 2)`."""
        peak = np.exp(-(((mass - self.peak) / self.width) ** 2) / 2) / math.sqrt(2 * math.pi)
        falling = np.exp(-abs(mass) / self.scale) * (mass >= 0)
        return np.stack([peak / self.width, falling / self.scale], -1)

    def log_likelihood(self, x: Any, theta: Any) -> np.ndarray:
        """The extended likelihood of `(N, n, 1)` masses."""
        expected = np.asarray(theta) * self.yields
        rates = np.einsum("nek,nk->ne", self.densities(np.asarray(x)[..., 0]), expected)
        with np.errstate(divide="ignore"):
            return np.log(rates).sum(1) - expected.sum(1)

    def draw(self, theta: np.ndarray, rng: np.random.Generator) -> Events:
        expected = theta * self.yields
        total = expected.sum(1)
        sizes = rng.poisson(total)
        is_signal = rng.random(sizes.sum()) * total.repeat(sizes) < expected[:, 0].repeat(sizes)
        mass = rng.exponential(self.scale, len(is_signal))
        mass[is_signal] = rng.normal(self.peak, self.width, is_signal.sum())
        return Events(mass[:, None], sizes)
