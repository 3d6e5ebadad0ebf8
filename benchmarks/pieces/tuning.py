"""The problems that the search was developed on."""

import numpy as np
import torch

from benchmarks.pieces.problem import Problem


def mixture(name, dimensions, shifts, sds, weights, thinness=1.0):
    """x is θ plus one of several shifts, with noise of that one's own shape."""
    rng = np.random.default_rng(dimensions)
    offsets = np.outer(shifts, np.ones(dimensions))
    offsets[:, 1:] *= rng.uniform(-1, 1, (len(shifts), dimensions - 1))
    turns = np.linalg.qr(rng.normal(size=(len(shifts), dimensions, dimensions)))[0]
    roots = turns * np.array(sds)[:, None, None]
    roots[1:, :, 0] *= thinness
    whiteners = torch.tensor(np.linalg.inv(roots))
    heights = torch.tensor(np.log(weights) - np.linalg.slogdet(roots)[1])

    def simulate(theta, rng):
        part = rng.choice(len(weights), len(theta), p=weights)
        noise = np.einsum("nij,nj->ni", roots[part], rng.normal(size=theta.shape))
        return theta + offsets[part] + noise

    def statistic(x, theta):
        residuals = ((x - theta)[None] - torch.tensor(offsets)[:, None]) @ whiteners.mT
        return -2 * (heights[:, None] - residuals.square().sum(2) / 2).logsumexp(0)

    def modes(x, theta):
        return (x[:, None] - offsets).clip(0, 1)

    return Problem(name, [(0, 1)] * dimensions, simulate, statistic, modes)


def curve(name, bounds, mean, sd, images):
    """x is `mean(θ)` plus Gaussian noise."""

    def simulate(theta, rng):
        return rng.normal(mean(torch.tensor(theta)).numpy(), sd)

    def statistic(x, theta):
        return ((x - mean(theta)) / sd).square().sum(1)

    return Problem(name, bounds, simulate, statistic, lambda x, theta: images(theta))


def signs(theta):
    flips = np.random.default_rng(0).choice([-1, 1], (14, theta.shape[1]))
    return (
        theta[:, None] * np.r_[np.ones((1, theta.shape[1])), -np.ones((1, theta.shape[1])), flips]
    )


def bent(theta):
    return torch.cat([theta[:, :1].abs() / 8, theta[:, 1:] - theta[:, :1] ** 2], 1)


def aliases(theta):
    return (theta[:, None] % 1 + np.arange(12)[:, None]).clip(0, 12)


TIMES = 2 * np.pi * torch.tensor([1.0, 2, 3.002, 5, 8.001], dtype=torch.float64)
PROBLEMS = [
    mixture("spike beside a bump", 1, [0, 0.3], [0.05, 5e-4], [0.8, 0.2]),
    curve("aliases", [(0, 12)], lambda f: (f * TIMES).sin(), 0.1, aliases),
    mixture("narrow second piece", 2, [0, 0.3, -0.2], [0.04, 0.004, 0.01], [0.7, 0.2, 0.1]),
    curve("two arcs", [(-1, 1)] * 2, bent, 0.02, lambda t: np.stack([t, t * [-1, 1]], 1)),
    mixture("thin second piece", 3, [0, 0.3], [0.03, 0.03], [0.7, 0.3], 0.1),
    curve("two bananas", [(-1, 1)] * 3, bent, 0.03, lambda t: np.stack([t, t * [-1, 1, 1]], 1)),
    mixture("three sizes", 4, [0, 0.3, -0.3], [0.04, 0.015, 0.02], [0.6, 0.2, 0.2]),
    curve("signs", [(-1, 0.8)] * 4, torch.abs, 0.03, signs),
    mixture("thin second piece", 5, [0, 0.35], [0.03, 0.03], [0.7, 0.3], 0.2),
    mixture("narrow second piece", 6, [0, 0.4], [0.03, 0.012], [0.7, 0.3]),
]
