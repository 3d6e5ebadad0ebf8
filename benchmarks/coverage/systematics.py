"""Tuning problems with many nuisances that x measures poorly, and on which T's law depends much."""

import numpy as np

from benchmarks.coverage.problem import Problem


def detectors(draw):
    """A common signal in eleven detectors of unknown noise. T trusts each one's few samples."""
    samples = 3

    def simulate(theta, rng):
        noise = theta[:, 1:, None] * rng.standard_normal((len(theta), 11, samples))
        return (theta[:, :1, None] + noise).reshape(len(theta), -1)

    def statistic(x, theta):
        x = x.reshape(len(x), 11, samples)
        weights = samples / (x.var(2, ddof=1) + 0.3)
        deficit = (weights * (theta - x.mean(2))).sum(1)
        return deficit.clip(0) ** 2 / weights.sum(1)

    noises = {f"noise{i}": (low, 3 * low) for i, low in enumerate(draw.uniform(0.4, 1.2, 11))}
    return {"signal": (0, 2)} | noises, simulate, statistic


def templates(draw):
    """A line over low counts, with eleven loose systematics that T only half allows for."""
    bins = np.linspace(0, 1, 10)
    line, background = np.exp(-((bins - 0.6) ** 2) / 0.03), 14 * np.exp(-2.5 * bins)
    effects = draw.uniform(0.05, 0.15, (9, 1)) * np.cos(np.pi * np.arange(9)[:, None] * bins)

    def expected(signal, pulls):
        gain = np.exp(pulls[:, :2] @ [[0.15], [0.1]])
        return signal * gain * line, background * np.exp(pulls[:, 2:] @ effects)

    def simulate(theta, rng):
        counts = rng.poisson(sum(expected(theta[:, :1], theta[:, 1:])))
        return np.c_[counts, rng.normal(theta[:, 1:])]

    def statistic(x, theta):
        signal, rest = expected(theta, x[:, 10:] / 2)
        weights = line / (signal + rest)
        deficit = (weights * (signal + rest - x[:, :10])).sum(1)
        return deficit.clip(0) ** 2 / (weights * line).sum(1)

    return {"signal": (0, 12)} | {f"pull{i}": (-2, 2) for i in range(11)}, simulate, statistic


def doublet(draw):
    """Two lines on a curved continuum, by least squares with the noise taken from the residuals."""
    pixels = np.linspace(-1, 1, draw.integers(16, 22))
    lines = np.exp(-(((pixels - [[-0.2], [0.25]]) / 0.15) ** 2))
    design = np.vstack([lines, pixels**0, pixels, pixels**2])
    solver = np.linalg.pinv(design)
    metric = np.linalg.inv(solver[:, :2].T @ solver[:, :2])

    def simulate(theta, rng):
        mean = theta[:, :5] @ design
        spread = np.sqrt(theta[:, 5:6] ** 2 + theta[:, 6:] * mean.clip(0))
        return mean + spread * rng.standard_normal(mean.shape)

    def statistic(x, theta):
        fit = x @ solver
        error = fit[:, :2] - theta
        return (error @ metric * error).sum(1) / ((x - fit @ design) ** 2).mean(1)

    continuum = {"level": (3, 8), "slope": (-1, 1), "curve": (-1, 1)}
    noise = {"floor": (0.3, 1), "gain": (0, 0.3)}
    return {"blue": (0, 10), "red": (0, 10)} | continuum | noise, simulate, statistic


PROBLEMS: list[Problem] = [
    Problem(family.__name__, "nuisances", *family(np.random.default_rng([41, number])), interest)
    for number, (family, interest) in enumerate([(detectors, 1), (templates, 1), (doublet, 2)])
]
