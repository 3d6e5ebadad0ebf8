"""x ~ N(θ, I), whose posteriors and coverages are known in closed form."""

import numpy as np
from scipy.stats import norm

from lf2i_lightning.pairs import Pairs, as_array, as_observations, by_size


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
