"""The On/Off counting experiment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import xlogy

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space
from lf2i_lightning.tasks.base import Task


class OnOff(Task):
    """n_s ~ Poisson(ν b + μ s) in the signal region, n_b ~ Poisson(ν τ b) in the control region."""

    columns = ("n_s", "n_b")

    def __init__(
        self,
        signal: float = 15,
        background: float = 70,
        tau: float = 1,
        mu: Sequence[float] = (0, 5),
        nu: Sequence[float] = (0.6, 1.4),
        interest: Sequence[str] | None = ("mu",),
        observation: Sequence[float] | None = (93, 81),
    ) -> None:
        self.space = Space({"mu": mu, "nu": nu}, interest)
        self.signal, self.background, self.tau = signal, background, tau
        self.observation = observation
        if not (min(signal, background, tau) > 0 and (self.rates(self.space.lower) >= 0).all()):
            raise InputError(
                "On/Off needs a positive signal, background and tau, and bounds on mu and nu "
                "within which no expected count is negative."
            )

    def rates(self, theta: np.ndarray) -> np.ndarray:
        """The expected counts `(..., 2)`."""
        mu, nu = theta[..., 0], theta[..., 1]
        background = nu * self.background
        return np.stack([background + mu * self.signal, background * self.tau], -1)

    def log_likelihood(self, x: Any, theta: Any) -> np.ndarray:
        rates = self.rates(np.asarray(theta))[:, None]
        return (xlogy(np.asarray(x).reshape(len(x), -1, 2), rates) - rates).sum((1, 2))

    def draw(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(self.rates(theta))
