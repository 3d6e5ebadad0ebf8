"""Quick cases whose coverage is known: mostly x ~ N(θ, I)."""

import numpy as np
from scipy.special import softmax
from scipy.stats import norm

import lf2i_lightning as lf
from lf2i_lightning.calibrators.chi_squared import ChiSquared
from lf2i_lightning.calibrators.quantile_regression import QuantileRegression
from lf2i_lightning.core.designs import lattice
from lf2i_lightning.core.pairs import Pairs, as_array, as_observations, by_size


class GaussianMoments:
    """The moments under the prior N(0, `prior_sd`), with the claimed sd scaled by `width`."""

    def __init__(self, space, prior_sd=np.inf, width=1.0, shift=0.0):
        self.space, self.shift = space, shift
        self.order = space.columns(space.interest + space.nuisances)
        self.gain = 1 / (1 + prior_sd**-2)
        self.sd = width * np.sqrt(self.gain)
        self.rows_read = 0

    def moments(self, x):
        ((rows, x),) = by_size(as_observations(x))
        self.rows_read += len(rows)
        mean = self.gain * x[rows][:, self.order] + self.shift
        return mean, np.tile(self.sd**2 * np.eye(len(self.order)), (len(rows), 1, 1))


class GaussianPosterior(GaussianMoments):
    def log_prob(self, theta, x):
        theta = as_array(theta, "theta")
        return norm.logpdf(theta, self.moments(x)[0][:, : theta.shape[1]], self.sd).sum(1)

    def sample(self, x, count, seed=0):
        mean = self.moments(x)[0][:, None]
        noise = np.random.default_rng(seed).normal(size=(len(mean), count, len(self.order)))
        return mean + self.sd * noise


def gaussian_pairs(space, count, seed=0, repeats=0):
    """Uniform θ, then `repeats` at each of the lowest and the highest corner."""
    rng = np.random.default_rng(seed)
    theta = space.from_unit(rng.random((count, len(space.names))))
    theta = np.concatenate([theta, np.repeat([space.lower, space.upper], repeats, 0)])
    return Pairs(theta, theta + rng.normal(size=theta.shape))


def chi_squared_procedure(statistic, space, pairs=None, **options):
    """A procedure that takes no time to make."""
    pairs = pairs or gaussian_pairs(space, 200, seed=9)
    given = {"theta": pairs.theta, "x": pairs.x, "check": pairs, "levels": [0.683]}
    return lf.calibrate(statistic, space, calibrator=ChiSquared(), **given, **options)


def regressed_procedure(statistic, pairs, space, steps=100):
    given = {"theta": pairs.theta, "x": pairs.x, "check": pairs.take(np.arange(10))}
    return lf.calibrate(statistic, space, calibrator=QuantileRegression(steps, 16), **given)


class OnOffMoments:
    """The exact posterior's, under a uniform prior."""

    space = lf.Space({"mu": (0, 5), "nu": (0.6, 1.4)}, interest=["mu"])

    @staticmethod
    def rates(theta):
        return np.c_[70 * theta[:, 1] + 15 * theta[:, 0], 70 * theta[:, 1]]

    def moments(self, x):
        grid = self.space.from_unit(lattice([(np.arange(size) + 0.5) / size for size in (40, 20)]))
        rates = self.rates(grid)
        weights = softmax(as_array(x, "x") @ np.log(rates).T - rates.sum(1), 1)
        mean = weights @ grid[:, :1]
        return mean, (weights @ grid[:, :1] ** 2 - mean**2)[..., None]


def on_off_with_chi_squared():
    estimator, rng = OnOffMoments(), np.random.default_rng(0)
    fixed = np.repeat(lattice([np.linspace(0, 1, 3)] * 2), 600, 0)
    theta = estimator.space.from_unit(np.concatenate([rng.random((6000, 2)), fixed]))
    pairs = Pairs(theta, rng.poisson(estimator.rates(theta)) * 1.0)
    few = pairs.take(np.arange(100))
    return chi_squared_procedure(lf.Waldo(estimator), estimator.space, few), pairs


def noisy_datasets(name="t", noise="noise", count=2000):
    """Datasets of 1 or 4 rows of (value, noise), and a statistic that is right for 4 at noise 2."""
    space, rng = lf.Space({name: (-10, 10)}), np.random.default_rng(0)
    theta, sigma = rng.uniform(-10, 10, (count, 1)), rng.uniform(0.5, 2, count)
    x = [
        np.c_[rng.normal(mean, sd, size), np.full(size, sd)]
        for mean, sd, size in zip(theta[:, 0], sigma, [1, 4] * (count // 2), strict=True)
    ]

    def statistic(x, theta):
        return (x[..., 0].mean(1) - theta[:, 0]) ** 2

    statistic.chi_squared_factor = 1.0
    pairs = Pairs(theta, as_observations(x))
    named = {"columns": ["value", noise], "conditions": [noise]}
    return chi_squared_procedure(statistic, space, pairs.take(np.arange(200)), **named), pairs
