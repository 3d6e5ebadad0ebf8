"""Tuning problems whose x is no plain location and scale: censored, mixed, paired or very wide."""

import numpy as np
from scipy.special import i0e, i1e

from benchmarks.coverage.problem import Problem


def censored(draw):
    """Weibull lifetimes, of which those that outlast the test are recorded at its end."""
    size, end = draw.integers(10, 16), draw.uniform(4, 6)

    def simulate(theta, rng):
        return (theta[:, :1] * rng.weibull(theta[:, 1:], (len(theta), size))).clip(max=end)

    def statistic(x, theta):
        hazard = (x / theta[:, :1]) ** theta[:, 1:]
        failed = x < end
        logs = np.log(hazard + 1e-300)
        slope = (failed * (1 + logs) - hazard * logs).sum(1)
        return ((failed - hazard).sum(1) ** 2 + slope**2 / 2) / size

    return {"scale": (1, 5), "shape": (0.6, 4)}, simulate, statistic


def pareto(draw):
    """Fluxes from a power law above a threshold, blurred, by Hill's estimate."""
    size, blur = draw.integers(15, 25), draw.uniform(0.1, 0.2)

    def simulate(theta, rng):
        flux = theta[:, 1:] * rng.random((len(theta), size)) ** (-1 / theta[:, :1])
        return flux * rng.lognormal(0, blur, flux.shape)

    def statistic(x, theta):
        logs = np.log(x)
        least = logs.min(1)
        index = size * np.log(theta[:, 0] * (logs.mean(1) - least)) ** 2
        return index + ((least - np.log(theta[:, 1])) / blur) ** 2

    return {"index": (0.5, 4), "threshold": (1, 10)}, simulate, statistic


def bursts(draw):
    """Negative binomial counts, by their mean and variance."""
    size = draw.integers(8, 14)

    def simulate(theta, rng):
        shape = 1 / theta[:, 1:]
        return rng.poisson(rng.gamma(shape, theta[:, :1] / shape, (len(theta), size))).astype(float)

    def statistic(x, theta):
        mean, variance = theta[:, 0], theta[:, 0] + theta[:, 1] * theta[:, 0] ** 2
        spread = np.log((x.var(1, ddof=1) + 0.2) / variance)
        return size * ((x.mean(1) - mean) ** 2 / variance + spread**2 / 4)

    return {"mean": (0.5, 20), "dispersion": (0.02, 1.5)}, simulate, statistic


def peak(draw):
    """Unbinned masses, a share of them from a peak. T is a score test that misjudges its width."""
    size, width = draw.integers(20, 30), draw.uniform(0.04, 0.06)

    def simulate(theta, rng):
        shape = len(theta), size
        line = theta[:, 1:] + width * rng.standard_normal(shape)
        return np.where(rng.random(shape) < theta[:, :1], line, rng.random(shape))

    def statistic(x, theta):
        pull = (x - theta[:, 1:]) / (1.3 * width)
        line = np.exp(-(pull**2) / 2) / (3.26 * width)
        density = 1 + theta[:, :1] * (line - 1)
        scores = ((line - 1) / density, theta[:, :1] * line * pull / density)
        return (scores[0].sum(1) ** 2 / 2 + 4 * scores[1].sum(1) ** 2) / size

    return {"share": (0.02, 0.7), "mass": (0.2, 0.8)}, simulate, statistic


def volatility(draw):
    """An ARCH series, by its variance and the memory of its sizes."""
    steps = draw.integers(40, 60)

    def simulate(theta, rng):
        path = rng.standard_normal((steps + 10, len(theta)))
        path[0] *= theta[:, 0]
        for step in range(1, len(path)):
            path[step] *= np.sqrt(theta[:, 0] ** 2 + theta[:, 1] * path[step - 1] ** 2)
        return path[10:].T.copy()

    def statistic(x, theta):
        sizes = abs(x) - abs(x).mean(1, keepdims=True)
        memory = (sizes[:, 1:] * sizes[:, :-1]).sum(1) / (sizes**2).sum(1)
        level = np.log(x.var(1) * (1 - theta[:, 1]) / theta[:, 0] ** 2)
        return steps * (level**2 / 2 + (memory - 0.7 * theta[:, 1]) ** 2)

    return {"floor": (0.3, 3), "memory": (0, 0.85)}, simulate, statistic


def stamp(draw):
    """A faint star's 14 × 14 pixels, by its flux and second moment in an aperture."""
    side, sky = np.arange(14) - 6.5, draw.uniform(1, 2)
    radii = (side[:, None] ** 2 + side**2).ravel()
    moments = np.stack([radii < 25, (radii < 25) * (radii / 10 - 1)], 1)

    def expected(theta):
        variance = theta[:, 1:] ** 2
        return sky + theta[:, :1] * np.exp(-radii / 2 / variance) / (2 * np.pi * variance)

    def simulate(theta, rng):
        return rng.poisson(expected(theta)).astype(float)

    def statistic(x, theta):
        return (((x - expected(theta)) @ moments) ** 2).sum(1) / (80 * sky + 0.2 * theta[:, 0])

    return {"flux": (5, 400), "seeing": (0.7, 3)}, simulate, statistic


def transit(draw):
    """A dip in red noise whose time jitters, by a χ² that knows of neither."""
    times, memory = np.linspace(-1, 1, draw.integers(36, 48)), draw.uniform(0.4, 0.6)

    def dip(theta, shift):
        return -theta[:, :1] / (1 + np.exp((abs(times - shift) - theta[:, 1:]) / 0.04))

    def simulate(theta, rng):
        noise = rng.standard_normal((len(times), len(theta)))
        for step in range(1, len(times)):
            noise[step] += memory * noise[step - 1]
        return dip(theta, rng.normal(0, 0.02, (len(theta), 1))) + noise.T

    def statistic(x, theta):
        model = dip(theta, 0)
        shapes = (model, model * (model + theta[:, :1]))
        return sum(((x - model) * each).sum(1) ** 2 / (each**2).sum(1) for each in shapes)

    return {"depth": (0.5, 8), "duration": (0.1, 0.7)}, simulate, statistic


def correlation(draw):
    """A few pairs of measurements, by a Wald test on their correlation."""
    size = draw.integers(6, 10)

    def simulate(theta, rng):
        first, other = rng.standard_normal((2, len(theta), size))
        return np.hstack([first, theta * first + np.sqrt(1 - theta**2) * other])

    def statistic(x, theta):
        first, second = (each - each.mean(1, keepdims=True) for each in np.hsplit(x, 2))
        found = (first * second).sum(1) / np.sqrt((first**2).sum(1) * (second**2).sum(1))
        return size * (found - theta[:, 0]) ** 2

    return {"correlation": (-0.95, 0.98)}, simulate, statistic


def directions(draw):
    """Arrival angles, by their resultant."""
    size = draw.integers(8, 14)

    def simulate(theta, rng):
        return rng.vonmises(theta[:, :1], theta[:, 1:], (len(theta), size))

    def statistic(x, theta):
        length = i1e(theta[:, 1]) / i0e(theta[:, 1])
        return size * abs(np.exp(1j * (x - theta[:, :1])).mean(1) - length) ** 2

    return {"direction": (-2.5, 2.5), "concentration": (0.2, 8)}, simulate, statistic


def bandpowers(draw):
    """A power law's few modes in each band, by a χ² with the observed errors."""
    modes = 2 * np.arange(2, draw.integers(12, 18)) + 1
    bands = modes / modes.mean()

    def power(theta):
        return theta[:, :1] * bands ** theta[:, 1:] + 0.5

    def simulate(theta, rng):
        return power(theta) * rng.chisquare(modes, (len(theta), len(modes))) / modes

    def statistic(x, theta):
        return (modes / 2 * (1 - 2 * power(theta) / (x + power(theta) - 0.3)) ** 2).sum(1)

    return {"amplitude": (0.1, 10), "tilt": (-2, 1)}, simulate, statistic


def outbreak(draw):
    """Daily cases that breed the next day's, by their total and their ratio."""
    days = draw.integers(8, 12)

    def simulate(theta, rng):
        cases = [rng.poisson(3 * theta[:, 1])]
        for _ in range(days - 1):
            cases.append(rng.poisson(theta[:, 0] * cases[-1] + theta[:, 1]))
        return np.stack(cases, 1).astype(float)

    def statistic(x, theta):
        surprise = x[:, 1:] - theta[:, :1] * x[:, :-1] - theta[:, 1:]
        first = (x[:, 0] - 3 * theta[:, 1]) ** 2 / (x[:, 0] + 1)
        return surprise.sum(1) ** 2 / (x[:, 1:].sum(1) + 1) + first

    return {"reproduction": (0.2, 1.3), "imports": (0.3, 5)}, simulate, statistic


def scatter(draw):
    """A line through points at random places, whose errors in place dilute the slope."""
    size, blur = draw.integers(8, 14), draw.uniform(0.2, 0.35)

    def simulate(theta, rng):
        place, error, noise = rng.standard_normal((3, len(theta), size))
        return np.hstack([place + blur * error, theta[:, :1] * place + theta[:, 1:] * noise])

    def statistic(x, theta):
        place, height = np.hsplit(x, 2)
        left = height - theta[:, :1] * place
        tilt = (left * place).sum(1) ** 2 / (place**2).sum(1) / (left**2).mean(1)
        return tilt + size / 2 * np.log((left**2).mean(1) / theta[:, 1] ** 2) ** 2

    return {"slope": (-2, 3), "scatter": (0.3, 2)}, simulate, statistic


def gap(draw):
    """A limit by the widest gap among a few events, padded. Often there is none to make one."""
    background, slots = draw.uniform(0.3, 0.6), 20

    def simulate(theta, rng):
        shape, rate = (len(theta), slots), theta[:, :1] + background
        signal = rng.random(shape) < theta[:, :1] / rate
        energy = np.where(signal, theta[:, 1:], 4) * rng.standard_exponential(shape)
        return np.where(np.arange(slots) < rng.poisson(rate), energy, 0.0)

    def statistic(x, theta):
        above = np.exp(-np.sort(x, 1) / theta[:, 1:])
        return theta[:, 0] * -np.diff(above, prepend=1, append=0).min(1)

    return {"signal": (0.2, draw.uniform(4, 6)), "slope": (0.5, 3)}, simulate, statistic


def flares(draw):
    """Padded amplitudes of a few flares, by the count of the bright ones and a capped sum."""
    cut, slots = draw.uniform(0.8, 1.2), 24

    def simulate(theta, rng):
        shape = (len(theta), slots)
        size = theta[:, 1:] * rng.lognormal(0, 0.9, shape)
        return np.where(np.arange(slots) < rng.poisson(theta[:, :1]), size, -1.0)

    def statistic(x, theta):
        rate, size = theta.T
        bright = (x > cut).sum(1) - rate * size / (size + cut)
        excess = ((x / theta[:, 1:]).clip(3, 6) - 3).sum(1)
        return bright**2 / (1 + rate / 2) + excess / 2

    return {"rate": (1, draw.uniform(6, 8)), "size": (0.6, 2)}, simulate, statistic


FAMILIES = (
    *(censored, pareto, bursts, peak, volatility, stamp),
    *(transit, correlation, directions, bandpowers, outbreak, scatter, gap, flares),
)
PROBLEMS: list[Problem] = [
    Problem(family.__name__, "pairs", *family(np.random.default_rng([40, number])))
    for number, family in enumerate(FAMILIES)
]
