"""Experiments whose answers are known."""

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import ndtr

import lf2i_lightning as lf


class Counted:
    """A simulator that counts its rows."""

    def __init__(self, draw):
        self.draw, self.rows = draw, 0

    def __call__(self, theta, rng):
        self.rows += len(theta)
        return self.draw(np.asarray(theta), rng)


def noisy(theta, rng):
    return rng.normal(theta)


def squared(x, theta):
    return ((x - theta) ** 2).sum(1)


def gaussian(x, bounds=(0, 10), weighted=False, statistic=squared, simulator=noisy, **options):
    """x ~ N(μ, 1)."""
    options.setdefault("log_likelihood", (lambda x, mu: -squared(x, mu) / 2) if weighted else None)
    return lf.measure(statistic, lf.Space({"mu": bounds}), [x], simulator=simulator, **options)


def gaussian_limit(x):
    return brentq(lambda mu: ndtr(x - mu) / ndtr(x) - 0.05, 0, max(x, 0) + 10)


def counting(n, background=3, upper=25, weighted=False, **options):
    """n ~ Poisson(μ + background), with the likelihood ratio as a plain function."""

    def log_likelihood(x, mu):
        return (torch.xlogy(x, mu + background) - mu)[:, 0]

    def ratio(x, mu):
        return log_likelihood(x, (x - background).clamp(min=0)) - log_likelihood(x, mu)

    options.setdefault("simulator", lambda mu, rng: rng.poisson(mu + background))
    options["log_likelihood"] = log_likelihood if weighted else None
    return lf.measure(ratio, lf.Space({"mu": (0, upper)}), [n], **options)


class Shifted:
    """y ~ N(μ + Σ aⱼνⱼ, 1) with Σ aⱼ² = 1, and a unit Gaussian measurement of each νⱼ."""

    def __init__(self, count):
        self.weights = np.full(count, count**-0.5)
        bounds = {f"nu{number}": (-5, 5) for number in range(count)}
        self.space = lf.Space(bounds | {"mu": (0, 20)}, ["mu"])

    def mean(self, theta):
        theta = np.asarray(theta)
        return np.column_stack([theta[:, -1] + theta[:, :-1] @ self.weights, theta[:, :-1]])

    def simulate(self, theta, rng):
        return rng.normal(self.mean(theta))

    def log_likelihood(self, x, theta):
        return -squared(x.numpy(), self.mean(theta)) / 2

    def statistic(self, x, mu):
        return (x[:, 0] - x[:, 1:] @ torch.tensor(self.weights) - mu[:, 0]) ** 2
