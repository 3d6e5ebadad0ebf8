"""Problems with a fixed statistic, whose true coverage can be found by brute force."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
import zuko
from scipy.stats import poisson

from lf2i_lightning.core.designs import lattice, with_faces
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.core.space import Space
from lf2i_lightning.networks.fitting import descend


@dataclass(frozen=True)
class Case:
    space: Space
    simulate: Callable  # (theta, rng) -> x, on arrays
    statistic: Callable  # (x, theta) -> T, on tensors
    draws: int = 200_000

    def pairs(self, count, seed):
        rng = np.random.default_rng(seed)
        theta = self.space.from_unit(rng.random((count, len(self.space.names))))
        return theta, self.simulate(theta, rng)

    def probes(self):
        """Fixed θ, faces and corners included."""
        dimensions = len(self.space.names)
        if dimensions > 2:
            return self.space.from_unit(with_faces(256, dimensions, seed=99)[-100:])
        axis = np.linspace(0, 1, 41 if dimensions == 1 else 11)
        return self.space.from_unit(lattice([axis] * dimensions))

    def evaluate(self, x, theta):
        with torch.no_grad():
            return self.statistic(torch.as_tensor(x), torch.as_tensor(theta)).double().numpy()

    def null_draws(self):
        """Sorted fresh values of the statistic at each probe."""
        rng = np.random.default_rng(12345)
        at = (np.tile(probe, (self.draws, 1)) for probe in self.probes())
        return [np.sort(self.evaluate(self.simulate(theta, rng), theta)) for theta in at]


ON_OFF = {"mu": (0, 5), "nu": (0.6, 1.4)}
COUNTS = (300, 180)


def on_off_rates(theta):
    return np.stack([70 * theta[:, 1] + 15 * theta[:, 0], 70 * theta[:, 1]], 1)


def simulate_on_off(theta, rng):
    return rng.poisson(on_off_rates(theta)).astype(float)


def count_probabilities(theta):
    """P(n_s | θ) and P(n_b | θ), each `(len(theta), counts)`."""
    rates = on_off_rates(theta)
    return [poisson.pmf(np.arange(top), rates[:, [i]]) for i, top in enumerate(COUNTS)]


@cache
def _on_off_table():
    theta = Space(ON_OFF).from_unit(lattice([(np.arange(120) + 0.5) / 120] * 2))
    on, off = count_probabilities(theta)
    mu, nu = theta.T
    sums = [(on.T * weight) @ off for weight in (mu * 0 + 1, mu, nu, mu * mu, mu * nu, nu * nu)]
    m, n, mm, mn, nn = (total / sums[0] for total in sums[1:])
    return torch.as_tensor(np.stack([m, n, mm - m * m, mn - m * n, nn - n * n], -1))


def on_off_moments(x):
    """The exact posterior's two means, then its variance, covariance and variance."""
    on, off = (x[:, i].long().clamp(0, top - 1) for i, top in enumerate(COUNTS))
    return _on_off_table()[on, off].unbind(1)


def on_off_joint_waldo(x, theta):
    mu, nu, a, b, c = on_off_moments(x)
    first, second = mu - theta[:, 0], nu - theta[:, 1]
    return (c * first**2 - 2 * b * first * second + a * second**2) / (a * c - b * b)


def on_off_waldo(x, theta):
    mu, _, variance, _, _ = on_off_moments(x)
    return (mu - theta[:, 0]) ** 2 / variance


def simulate_mixture(theta, rng):
    scale = np.where(rng.random((len(theta), 1)) < 0.5, 1, 0.1)
    return theta + scale * rng.standard_normal(theta.shape)


def _mixture_posterior(x):
    """Log weights, shrinkage and variance of the two components, under the prior N(0, 2I)."""
    noise = torch.tensor([1, 0.01], dtype=x.dtype)
    evidence = -x.square().sum(1, keepdim=True) / (2 * (2 + noise)) - (2 + noise).log()
    return evidence.log_softmax(1), 2 / (2 + noise), 2 * noise / (2 + noise)


def mixture_waldo(x, theta):
    log_weight, shrink, variance = _mixture_posterior(x)
    weight = log_weight.exp()
    mean, round_part = weight @ shrink, weight @ variance
    along = weight @ shrink**2 - mean**2  # the covariance is round_part I + along x xᵀ
    gap = mean[:, None] * x - theta
    correction = along * (gap * x).sum(1) ** 2 / (round_part + along * x.square().sum(1))
    return (gap.square().sum(1) - correction) / round_part


def mixture_posterior(x, theta):
    log_weight, shrink, variance = _mixture_posterior(x)
    distance = (theta[:, None] - shrink[:, None] * x[:, None]).square().sum(2)
    return -(log_weight - distance / (2 * variance) - variance.log()).logsumexp(1)


def simulate_two_moons(theta, rng):
    angle = rng.uniform(-np.pi / 2, np.pi / 2, len(theta))
    radius = rng.normal(0.1, 0.01, len(theta))
    first = radius * np.cos(angle) + 0.25 - abs(theta[:, 0] + theta[:, 1]) / np.sqrt(2)
    second = radius * np.sin(angle) + (theta[:, 1] - theta[:, 0]) / np.sqrt(2)
    return np.stack([first, second], 1)


@cache
def _two_moons_flow():
    rng = np.random.default_rng(7)
    theta = rng.uniform(-1, 1, (50_000, 2))
    x = torch.as_tensor(2 * simulate_two_moons(theta, rng)).float()
    target = torch.as_tensor(2 * theta).float()
    with seeded(7):
        flow = zuko.flows.NSF(2, 2, transforms=3, hidden_features=(48, 48))
        descend(
            flow.parameters(),
            lambda rows: -flow(x[rows]).log_prob(target[rows]).mean(),
            len(x),
            steps=2000,
            batch=256,
        )
    return flow


def two_moons_posterior(x, theta):
    return -_two_moons_flow()(2 * x.float()).log_prob(2 * theta.float())


def shrunk_distance(x, theta):
    """Waldo for x ~ N(θ, I) under the prior N(0, 4I)."""
    return (0.8 * x - theta).square().sum(1) / 0.8


def box(dimensions, lower, upper):
    return Space({f"theta_{i}": (lower, upper) for i in range(dimensions)})


def additive(noise):
    return lambda theta, rng: theta + noise(rng, theta.shape)


_LOADINGS = np.random.default_rng(3).standard_normal((2, 50)) / 5


def simulate_spectrum(theta, rng):
    shared = rng.standard_exponential((len(theta), 1))
    noise = rng.laplace(size=(len(theta), 50)) * (0.6 + 0.1 * theta[:, :1])
    return np.tanh(theta @ _LOADINGS) + 0.4 * shared + noise


def spectrum_distance(x, theta):
    return shrunk_distance(x @ torch.as_tensor(np.linalg.pinv(_LOADINGS)), theta)


_normal = additive(lambda rng, shape: rng.standard_normal(shape))

STANDARD = {
    "gaussian": Case(box(1, -10, 10), _normal, shrunk_distance, 500_000),
    "on_off_joint": Case(Space(ON_OFF), simulate_on_off, on_off_joint_waldo),
    "on_off_mu": Case(Space(ON_OFF), simulate_on_off, on_off_waldo),
    "mixture_waldo": Case(box(2, -10, 10), simulate_mixture, mixture_waldo),
    "mixture_posterior": Case(box(2, -10, 10), simulate_mixture, mixture_posterior),
    "two_moons": Case(box(2, -1, 1), simulate_two_moons, two_moons_posterior, 20_000),
}
AWKWARD = {
    "skewed": Case(
        box(1, -5, 5), additive(lambda rng, shape: rng.lognormal(0, 1, shape)), shrunk_distance
    ),
    "heavy_tailed": Case(
        box(2, -5, 5), additive(lambda rng, shape: rng.standard_t(1.5, shape)), shrunk_distance
    ),
    "bounded": Case(
        box(1, 0.05, 0.95),
        lambda theta, rng: rng.beta(4 * theta, 4 * (1 - theta)),
        lambda x, theta: ((0.7 * x + 0.15 - theta) ** 2 / (0.05 + x * (1 - x))).sum(1),
    ),
    "growing_noise": Case(
        box(1, 0.1, 10), lambda theta, rng: rng.gamma(2, theta / 2), shrunk_distance
    ),
    "fifty_features": Case(box(2, -3, 3), simulate_spectrum, spectrum_distance, 40_000),
    "five_parameters": Case(
        box(5, -3, 3),
        lambda theta, rng: theta + rng.logistic(size=theta.shape) * (0.6 + 0.1 * theta[:, :1]),
        shrunk_distance,
        50_000,
    ),
}
CASES = STANDARD | AWKWARD
