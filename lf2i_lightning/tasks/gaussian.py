"""The mean of a normal distribution, where everything has a closed form."""

from collections.abc import Sequence

import numpy as np

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space
from lf2i_lightning.tasks.base import Task


class Gaussian(Task):
    """x ~ N(θ, sd²)."""

    columns = ("x",)

    def __init__(
        self, theta: Sequence[float] = (-10, 10), sd: float = 1, observation: float | None = 6
    ) -> None:
        if not sd > 0:
            raise InputError(f"task.sd must be positive; got {sd}.")
        self.space = Space({"theta": theta})
        self.sd, self.observation = sd, observation

    def draw(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(theta, self.sd)
