"""A wide and a narrow normal about one mean."""

from collections.abc import Sequence

import numpy as np

from lf2i_lightning.core.space import Space
from lf2i_lightning.tasks.base import Task


class GaussianMixture(Task):
    """x ~ ½ N(θ, I) + ½ N(θ, 0.01 I), in two dimensions."""

    columns = ("x_1", "x_2")

    def __init__(
        self,
        theta: Sequence[float] = (-10, 10),
        interest: Sequence[str] | None = None,
        observation: Sequence[float] | None = (8.5, -8.5),
    ) -> None:
        self.space = Space({"theta_1": theta, "theta_2": theta}, interest)
        self.observation = observation

    def draw(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(theta, rng.choice([1.0, 0.1], (len(theta), 1)))
