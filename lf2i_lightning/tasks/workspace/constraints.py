"""A workspace's auxiliary data: a Gaussian or Poisson measurement of each constrained parameter."""

from typing import Any

import numpy as np
from scipy.special import xlogy

from lf2i_lightning.tasks.workspace.rates import TINY


class Constraints:
    """Column j measures θ[parameters[j]], as N(θ, scale²) or as Poisson(scale · θ)."""

    def __init__(self, config: Any) -> None:
        parameters, scales, counted = [], [], []
        for name in config.auxdata_order:
            own, is_count = config.param_set(name), config.param_set(name).pdf_type == "poisson"
            parameters += range(config.npars)[config.par_slice(name)]
            scales += own.factors if is_count else own.width()
            counted += [is_count] * own.n_parameters
        self.parameters, self.scales = np.array(parameters, int), np.array(scales, float)
        self.counted = np.flatnonzero(counted)

    def mean(self, theta: np.ndarray) -> np.ndarray:
        mean = theta[:, self.parameters]
        mean[:, self.counted] *= self.scales[self.counted]
        return mean

    def matching(self, data: np.ndarray) -> np.ndarray:
        """The parameters whose mean is `data`."""
        theta = data.copy()
        theta[:, self.counted] /= self.scales[self.counted]
        return theta

    @property
    def widths(self) -> np.ndarray:
        widths = self.scales.copy()
        widths[self.counted] **= -0.5
        return widths

    def draw(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        mean = self.mean(theta)
        data = mean + self.scales * rng.standard_normal(mean.shape)
        data[:, self.counted] = rng.poisson(mean[:, self.counted])
        return data

    def loss(self, data: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """−log L, counted from its least value."""
        mean, own = self.mean(theta), self.counted
        terms = ((mean - data) / self.scales) ** 2 / 2
        terms[:, own] = poisson_loss(data[:, own], mean[:, own])
        return terms.sum(1)

    def derivatives(self, data: np.ndarray, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and second of `loss`, with respect to `theta[:, parameters]`."""
        values, own = theta[:, self.parameters], self.counted
        second = np.tile(self.scales**-2, (len(data), 1))
        first = (values - data) * second
        factors = values[:, own].clip(TINY)
        first[:, own] = self.scales[own] - data[:, own] / factors
        second[:, own] = data[:, own] / factors**2 + 0.01 * self.scales[own]
        return first, second


def poisson_loss(counts: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """−log Poisson(counts; mean), counted from its least value. A negative mean is one of zero."""
    mean = mean.clip(TINY)
    return mean - counts + xlogy(counts, counts / mean)
