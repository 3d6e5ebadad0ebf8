"""A problem whose posterior is normal at some x and far from it at others."""

import numpy as np
from scipy.stats import norm

from lf2i_lightning.core.space import Space
from lf2i_lightning.tasks.base import Task

_SD = 0.25


class Folded(Task):
    """x ~ N(|θ|, 0.25²) for θ in [−2, 5]. The posterior has two modes near x = 1, one at 4."""

    columns = ("x",)

    def __init__(self, observation: float | None = 1.2) -> None:
        self.space = Space({"theta": (-2, 5)})
        self.observation = observation

    def draw(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(abs(theta), _SD)

    def log_likelihood(self, theta: np.ndarray, x: np.ndarray) -> np.ndarray:
        """log p(x | θ), row with row. With it, Cal-PIT's report measures the true error."""
        return norm.logpdf(x, abs(theta), _SD).sum(-1)
