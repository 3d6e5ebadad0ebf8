"""A Poisson signal over a known background (Feldman and Cousins 1998, arXiv:physics/9711021)."""

from collections.abc import Sequence

import numpy as np

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space
from lf2i_lightning.tasks.base import Task


class FeldmanCousins(Task):
    """n ~ Poisson(μ + background)."""

    columns = ("n",)

    def __init__(
        self, background: float = 3, mu: Sequence[float] = (0, 20), observation: int | None = 6
    ) -> None:
        self.space = Space({"mu": mu})
        if not min(background, self.space.lower[0]) >= 0:
            raise InputError("Neither task.background nor the bounds of mu may be negative.")
        self.background, self.observation = background, observation

    def draw(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(theta + self.background)
