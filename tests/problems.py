"""Small problems whose coverage is known in closed form."""

import numpy as np
from scipy.stats import norm

import lf2i_lightning as lf
from lf2i_lightning.calibrators.chi_squared import ChiSquared
from lf2i_lightning.core.designs import place

LINE = lf.Space({"mu": (-10, 10)})


def box(dimensions, half=10):
    return lf.Space({f"t{i}": (-half, half) for i in range(dimensions)})


def gaussian_pairs(count, space=LINE, seed=0):
    rng = np.random.default_rng(seed)
    theta = place(space, rng.random((count, len(space.names))))
    return theta, theta + rng.standard_normal(theta.shape)


def shrunk(x, theta):
    """Waldo for x ~ N(θ, 1) under the prior N(0, 4): far from pivotal."""
    return (0.8 * x - theta).square().sum(1) / 0.8


def shrunk_coverage(procedure, level, theta=None):
    """Exact coverage of `shrunk` at fixed θ, faces included."""
    theta = np.linspace(-10, 10, 41) if theta is None else theta
    reach = np.sqrt(0.8 * procedure.critical_value(theta, theta, level).clip(0))
    return norm.cdf((theta + reach) / 0.8 - theta) - norm.cdf((theta - reach) / 0.8 - theta)


def with_cut_off(statistic, space):
    """A procedure that accepts T up to the χ² quantile, so that its sets are known exactly."""
    statistic.chi_squared_factor = getattr(statistic, "chi_squared_factor", None) or 1
    theta, x = gaussian_pairs(1000, space)
    return lf.calibrate(statistic, space, theta=theta, x=x, calibrator=ChiSquared())
