"""Datasets of varying size whose exact answers are known."""

import numpy as np

import lf2i_lightning as lf

RATE = lf.Space({"rate": (0.2, 6)})


def marked(theta, rng):
    """A Poisson number of events, each with a noisy copy of the rate and a useless mark."""
    return [rng.normal([rate, 0], 2, (rng.poisson(rate), 2)) for rate in np.asarray(theta)[:, 0]]


def log_likelihood(x, theta):
    rate = theta[:, 0]
    return x.shape[1] * rate.log() - rate - (x[..., 0] - theta).square().sum(1) / 8


def score(x, theta):
    """The squared slope of the log likelihood, over its variance."""
    rate = theta[:, 0]
    slope = x.shape[1] / rate - 1 + (x[..., 0] - theta).sum(1) / 4
    return slope**2 / (1 / rate + rate / 4)


score.chi_squared_factor = 1.0


def pairs(count, seed=0, rate=None):
    rng = np.random.default_rng(seed)
    theta = RATE.from_unit(rng.random((count, 1))) if rate is None else np.full((count, 1), rate)
    return theta, marked(theta, rng)
