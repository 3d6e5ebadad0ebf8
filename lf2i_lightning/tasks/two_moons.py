"""Two moons, as defined in the sbibm benchmark (Lueckmann et al. 2021, arXiv:2101.04653)."""

from collections.abc import Sequence

import numpy as np

from lf2i_lightning.core.space import Space
from lf2i_lightning.tasks.base import Task


class TwoMoons(Task):
    """x = r (cos a, sin a) + (0.25 − |θ₁ + θ₂| / √2, (θ₂ − θ₁) / √2).

    a ~ U(−π/2, π/2) and r ~ N(0.1, 0.01²). The lost sign of θ₁ + θ₂ makes two crescents.
    """

    columns = ("x_1", "x_2")

    def __init__(
        self,
        interest: Sequence[str] | None = None,
        observation: Sequence[float] | None = (0, 0),
    ) -> None:
        self.space = Space({"theta_1": (-1, 1), "theta_2": (-1, 1)}, interest)
        self.observation = observation

    def draw(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        angle = rng.uniform(-np.pi / 2, np.pi / 2, len(theta))
        radius = rng.normal(0.1, 0.01, len(theta))
        first, second = theta.T / np.sqrt(2)
        across = radius * np.cos(angle) + 0.25 - abs(first + second)
        return np.column_stack([across, radius * np.sin(angle) + second - first])
