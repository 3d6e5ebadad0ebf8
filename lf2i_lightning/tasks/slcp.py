"""Simple likelihood, complex posterior, as defined in sbibm (Lueckmann et al. 2021)."""

from collections.abc import Sequence

import numpy as np

from lf2i_lightning.core.space import Space
from lf2i_lightning.tasks.base import Task

# Added to both variances, so that the covariance is never singular.
_JITTER = 1e-6


class SLCP(Task):
    """Four points of a 2-D normal: mean (θ₁, θ₂), sds θ₃² and θ₄², and correlation tanh θ₅."""

    columns = tuple(f"{axis}_{point}" for point in range(1, 5) for axis in "xy")

    def __init__(
        self, interest: Sequence[str] | None = None, observation: Sequence[float] | None = None
    ) -> None:
        self.space = Space({f"theta_{number}": (-3, 3) for number in range(1, 6)}, interest)
        self.observation = observation

    def draw(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        sd = theta[:, 2:4] ** 2
        covariance = sd[:, :, None] * sd[:, None, :]
        covariance *= np.where(np.eye(2), 1, np.tanh(theta[:, 4, None, None]))
        root = np.linalg.cholesky(covariance + _JITTER * np.eye(2))
        points = theta[:, None, :2] + rng.standard_normal((len(theta), 4, 2)) @ root.mT
        return points.reshape(len(theta), 8)
