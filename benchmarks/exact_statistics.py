"""The mean size under the prior of the sets that an exact statistic gives, with no calibrator.

The mean size is the integral over θ₀ of the chance that θ₀ is accepted, so it needs no inversion.
"""

import numpy as np
from scipy.special import logsumexp, ndtr, softmax
from scipy.stats import norm, poisson

from lf2i_lightning.core.designs import sobol
from lf2i_lightning.priors import Normal, Uniform
from lf2i_lightning.tasks.gaussian import Gaussian
from lf2i_lightning.tasks.gaussian_mixture import GaussianMixture
from lf2i_lightning.tasks.on_off import OnOff
from lf2i_lightning.tasks.two_moons import TwoMoons


def exact_mean_size(task, prior, statistic, level, n=1):
    """None where the statistic has no closed form here."""
    flat = isinstance(prior.prior, Uniform) and not prior.prior.bounds
    if isinstance(task, OnOff) and flat and statistic in ("ACORE", "BFF") and n == 1:
        return on_off_length(task, statistic, level) if task.space.interest == ("mu",) else None
    if task.space.nuisances or statistic not in ("Waldo", "Posterior"):
        return None
    if isinstance(task, TwoMoons) and flat and statistic == "Posterior" and n == 1:
        return mean_size(task, prior, two_moons_posterior(task), level, points=128)
    if not (flat or isinstance(prior.prior, Normal)):
        return None
    if isinstance(task, Gaussian):
        task = Gaussian(task.space.bounds["theta"], task.sd / np.sqrt(n))  # the mean is sufficient
        return mean_size(task, prior, normal_statistic([task.sd], prior, statistic), level)
    if isinstance(task, GaussianMixture) and n == 1:
        return mean_size(task, prior, normal_statistic([1, 0.1], prior, statistic), level)
    return None


def mean_size(task, prior, statistic, level, points=512, draws=2000):
    """`statistic(x)` gives the function θ₀ -> T(x; θ₀)."""
    rng, space = np.random.default_rng(0), task.space
    observed = statistic(task.simulate(prior.sample(20_000, seed=1), rng))
    accepted = []
    for theta in space.from_unit(sobol(points, len(space.names), 0)):
        null = statistic(task.simulate(np.tile(theta, (draws, 1)), rng))(theta)
        accepted.append((observed(theta) <= np.quantile(null, level)).mean())
    return np.mean(accepted) * np.prod(space.upper - space.lower)


def normal_moments(prior):
    """The mean and sd before truncation, read off the prior's parabola. Flat is very wide."""
    if not isinstance(prior.prior, Normal):
        return 0.0, 1e4
    centre = (prior.space.lower + prior.space.upper) / 2
    steps = np.eye(len(centre))
    below, at, above = (prior.log_prob(centre + sign * steps) for sign in (-1, 0, 1))
    variance = 1 / (2 * at - below - above)
    return centre + variance * (above - below) / 2, np.sqrt(variance)


def normal_statistic(noise, prior, kind):
    """For x an equal mixture of N(θ, noise² I), whose posterior is one of truncated normals."""
    space, noise = prior.space, np.reshape(noise, (-1, 1, 1))
    mean, sd = normal_moments(prior)
    width = (noise**-2.0 + sd**-2.0) ** -0.5

    def statistic(x):
        centre = width**2 * (x / noise**2 + mean / sd**2)
        low, high = (space.lower - centre) / width, (space.upper - centre) / width
        mass = np.where(low > 0, ndtr(-low) - ndtr(-high), ndtr(high) - ndtr(low)).clip(1e-300)
        evidence = (norm.logpdf(x, mean, np.hypot(noise, sd)) + np.log(mass)).sum(-1)
        if kind == "Posterior":
            total = logsumexp(evidence, 0)  # the prior's density is the same for every x
            return lambda theta: total - logsumexp(norm.logpdf(x, theta, noise).sum(-1), 0)
        shift = (norm.pdf(low) - norm.pdf(high)) / mass
        spread = 1 + (low * norm.pdf(low) - high * norm.pdf(high)) / mass - shift**2
        means, weights = centre + width * shift, softmax(evidence, 0)
        overall = np.einsum("kn,kni->ni", weights, means)
        covariance = np.einsum("kn,kni,knj->nij", weights, means - overall, means - overall)
        covariance += np.einsum("kn,kni,ij->nij", weights, width**2 * spread, np.eye(x.shape[1]))
        precision = np.linalg.inv(covariance)
        return lambda theta: np.einsum("ni,nij,nj->n", overall - theta, precision, overall - theta)

    return statistic


def two_moons_posterior(task):
    noise = task.simulate(np.zeros((256, 2)), np.random.default_rng(0))

    def statistic(x):
        # p(x) is proportional to the chance that undoing the noise leads back into the box.
        across, up = x[:, :1] - noise[:, 0], x[:, 1:] - noise[:, 1]
        evidence = ((across <= 0) & (abs(up) - across <= np.sqrt(2))).mean(1) + 1e-4

        def score(theta):
            first, second = theta / np.sqrt(2)
            across, up = (x - [0.25 - abs(first + second), second - first]).T
            radius = np.hypot(across, up)
            values = np.log(evidence * radius) - norm.logpdf(radius, 0.1, 0.01)
            return np.where(across >= 0, values, np.inf)

        return score

    return statistic


def on_off_length(task, statistic, level):
    """By enumerating the counts, with the largest critical value over ν."""
    mu, nu = np.linspace(task.space.lower, task.space.upper, 81).T
    rates = task.rates(np.stack(np.meshgrid(mu, nu[::2], indexing="ij"), -1))
    counts = [np.arange(int(top + 6 * np.sqrt(top))) for top in rates.max((0, 1))]

    def log_chances(row):
        on, off = (poisson.logpmf(counts[i], row[:, i, None]) for i in range(2))
        return (on[:, :, None] + off[:, None]).reshape(len(row), -1)

    reduce = np.max if statistic == "ACORE" else logsumexp
    curves = np.stack([reduce(log_chances(row), 0) for row in rates])
    values = reduce(curves, 0) - curves
    marginal, inside = 0, []
    for row, value in zip(rates, values, strict=True):
        chances, order = np.exp(log_chances(row)), np.argsort(value)
        marginal += chances.sum(0)
        rank = (chances[:, order].cumsum(1) < level).sum(1).max()
        inside.append(value <= value[order[rank]])
    return np.average(np.trapezoid(np.array(inside, dtype=float), mu, axis=0), weights=marginal)
