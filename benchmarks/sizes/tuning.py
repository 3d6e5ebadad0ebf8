"""The problems that the defaults were chosen on."""

import numpy as np

from benchmarks import timing_tasks
from benchmarks.sizes.problem import Problem

BINS = np.linspace(0, 1, 80)
#: Steps of a tenth of the noise lose under 0.1% of what a dataset tells.
DISTANCES = np.arange(0.05, 10, 0.1)


def normal(data, mean, sd):
    return -np.square((data - mean) / sd).sum(-1) / 2


def poisson(data, rate):
    return (data * np.log(rate) - rate).sum(-1)


def with_normal_noise(name, bounds, mean, sd, probes, **options):
    def simulate(theta, rng):
        return rng.normal(mean(theta), sd)

    def log_likelihood(data, theta):
        return normal(data, mean(theta), sd)

    return Problem(name, bounds, simulate, log_likelihood, probes, **options)


def with_counts(name, bounds, rate, probes, **options):
    def simulate(theta, rng):
        return rng.poisson(rate(theta)).astype(float)

    def log_likelihood(data, theta):
        return poisson(data, rate(theta))

    return Problem(name, bounds, simulate, log_likelihood, probes, **options)


def on_off(theta):
    return 70 * theta[..., 1:] + theta[..., :1] * [15, 0]


def line(theta):
    """An emission line of unknown place and height, on a falling continuum."""
    shape = np.exp(-np.square((BINS - theta[..., :1]) / 0.03) / 2)
    return 20 * np.exp(-BINS) + theta[..., 1:] * shape


def flare(theta):
    return theta[..., :1] * np.exp(-timing_tasks.TIMES / theta[..., 1:2]) + theta[..., 2:]


def arc(theta):
    """A sharp distance and a vague direction, so that sets are crescents."""
    return np.stack([np.hypot(theta[..., 0], theta[..., 1]), theta[..., 0] / 10], -1)


def on_circle(theta):
    return np.concatenate([np.cos(theta), np.sin(theta)], -1)


def peak(theta):
    """The events expected in each of the `BINS`: a narrow signal on a falling background."""
    signal, background = np.exp(-np.square((BINS - 0.4) / 0.03) / 2), np.exp(-3 * BINS)
    return theta @ np.array([signal / signal.sum(), background / background.sum()])


def events(theta, rng):
    """Their density is even within a bin, so the bins' counts are sufficient."""
    bins = [np.repeat(np.arange(len(BINS)), counts) for counts in rng.poisson(peak(theta))]
    return [each + rng.random(len(each)) for each in bins]


def ordered_masses(theta, rng):
    return np.where(theta[:, :1] >= theta[:, 1:], rng.normal(theta), np.nan)


def autoregression(theta, rng):
    """100 steps from 0, with the memory of interest and the noise a nuisance."""
    x = theta[:, 1] * rng.standard_normal((100, len(theta)))
    for step in range(1, len(x)):
        x[step] += theta[:, 0] * x[step - 1]
    return x.T.copy()


def lagged_products(x):
    return np.stack([(x**2).sum(1), (x[:, 1:] * x[:, :-1]).sum(1), (x[:, :-1] ** 2).sum(1)], 1)


def autoregression_likelihood(data, theta):
    memory, noise = theta[..., 0], theta[..., 1]
    squares = data[..., 0] - 2 * memory * data[..., 1] + memory**2 * data[..., 2]
    return -squares / 2 / noise**2 - 100 * np.log(noise)


def mirrored(theta, rng):
    return rng.normal(theta * rng.choice([-1, 1], theta.shape))


def distance_counts(x):
    bins = (abs(x[..., 0]) * 10).astype(int).clip(max=len(DISTANCES) - 1)
    bins += len(DISTANCES) * np.arange(len(x))[:, None]
    return np.bincount(bins.ravel(), minlength=len(x) * len(DISTANCES)).reshape(len(x), -1)


def mirrored_likelihood(data, theta):
    return (data * (np.log(np.cosh(DISTANCES * theta)) - theta**2 / 2)).sum(-1)


def normal_likelihood(data, theta):
    squares = np.square(data[..., 0] - theta[..., 0]) + data[..., 1]
    return -1000 * (squares / theta[..., 1] ** 2 / 2 + np.log(theta[..., 1]))


# Dwarf galaxy dispersion: the spread of the stars' velocities, seen through a measurement error
# that can exceed it. The galaxy's own velocity is a nuisance.

STARS = 40
VELOCITY_ERROR = 2.0  # km/s


def simulate_dwarf(theta, rng):
    """The measured line-of-sight velocity of one member star, in km/s."""
    spread = np.hypot(theta[:, :1], VELOCITY_ERROR)
    return theta[:, 1:] + spread * rng.standard_normal((len(theta), 1))


def dwarf_sufficient(x):
    velocities = x.reshape(len(x), STARS)
    return np.stack([velocities.mean(1), velocities.var(1)], axis=-1)


def dwarf_log_likelihood(data, theta):
    variance = theta[..., 0] ** 2 + VELOCITY_ERROR**2
    scatter = data[..., 1] + (data[..., 0] - theta[..., 1]) ** 2
    return -0.5 * STARS * (scatter / variance + np.log(variance))


PROBLEMS = [
    Problem(
        "decades",
        {"a": (1e-3, 1e3)},
        lambda theta, rng: theta * np.exp(rng.normal(0, 0.1, theta.shape)),
        lambda data, theta: normal(np.log(data), np.log(theta), 0.1),
        [[1e-3], [0.02], [1], [50], [1e3]],
        kinds={"log": ["a"]},
        overrides=["task.log=[]", "prior=log_uniform"],  # undeclared
    ),
    with_counts(
        "exponential counts",
        {"a": (0, 12)},
        lambda theta: np.exp(theta) * [1, 1],
        [[0], [1.5], [4], [8], [11.5], [12]],
    ),
    Problem(
        "angle, from a dict",
        {"phase": (0, 2 * np.pi)},
        lambda theta, rng: dict(zip("uv", rng.normal(on_circle(theta), 0.1).T, strict=True)),
        lambda data, theta: normal(data, on_circle(theta), 0.1),
        [[0], [0.1], [3], [6.2]],
        sufficient=lambda x: np.column_stack([x["u"], x["v"]]),
        kinds={"periodic": ["phase"]},
    ),
    with_normal_noise(
        "integer",
        {"k": (1, 8)},
        lambda theta: theta,
        0.3,
        [[1], [4], [8]],
        kinds={"integer": ["k"]},
    ),
    Problem(
        "ordered masses",
        {"m1": (5, 50), "m2": (5, 50)},
        ordered_masses,
        lambda data, theta: normal(data, np.minimum(theta, theta[..., :1]), 1),
        [[7, 5], [30, 10], [30, 29], [50, 25]],
        interest=1,
        kinds={"where": "m1 >= m2"},
    ),
    with_counts(
        "on/off",
        {"mu": (0, 5), "nu": (0.6, 1.4)},
        on_off,
        [[0, 1], [1, 0.6], [2.5, 1], [4, 1.4], [5, 0.8]],
        interest=1,
    ),
    with_normal_noise(
        "crescents",
        {"u": (-1, 1), "v": (-1, 1)},
        arc,
        0.02,
        [[0, 0], [0.5, 0], [-0.2, 0.6], [0.7, -0.7], [1, 0.3]],
    ),
    with_counts(
        "flare",
        {"height": (0, 40), "decay": (0.5, 3), "sky": (2, 8)},
        flare,
        [[0, 1.5, 5], [8, 1, 3], [20, 2, 5], [35, 0.5, 8]],
        interest=1,
    ),
    with_counts(
        "spectrum",
        {"place": (0.1, 0.9), "height": (10, 40)},
        line,
        [[0.1, 25], [0.3, 14], [0.5, 25], [0.8, 40]],
        interest=1,
    ),
    Problem(
        "time series",
        {"memory": (-0.9, 0.9), "noise": (0.5, 2)},
        autoregression,
        autoregression_likelihood,
        [[-0.6, 1], [0, 0.5], [0.5, 1.8], [0.9, 1]],
        interest=1,
        sufficient=lagged_products,
    ),
    Problem(
        "Poisson number of events",
        {"signal": (0, 30), "background": (20, 60)},
        events,
        lambda data, theta: poisson(data, peak(theta)),
        [[0, 40], [5, 25], [15, 60], [30, 40]],
        interest=1,
        sufficient=lambda x: np.array([np.bincount(e.astype(int), minlength=len(BINS)) for e in x]),
    ),
    Problem(
        "1,000 draws",
        {"theta": (0, 5)},
        mirrored,
        mirrored_likelihood,
        [[0], [0.5], [2], [5]],
        n=1000,
        sufficient=distance_counts,
    ),
    Problem(
        "1,000 draws, by ACORE",
        {"mean": (-5, 5), "sd": (0.5, 3)},
        lambda theta, rng: rng.normal(theta[:, :1], theta[:, 1:]),
        normal_likelihood,
        [[-5, 0.5], [-2, 2], [0, 1], [5, 3]],
        n=1000,
        sufficient=lambda x: np.concatenate([x.mean(1), x.var(1)], 1),
        overrides=[
            "estimator=odds",
            "data.train=5000",
            "data.calibration=30000",
            "data.diagnostics=5000",
        ],
    ),
    Problem(
        name="dwarf galaxy dispersion",
        bounds={"dispersion": (0.0, 15.0), "velocity": (-10.0, 10.0)},
        simulate=simulate_dwarf,
        log_likelihood=dwarf_log_likelihood,
        probes=[(0.0, 1.0), (1.5, -4.0), (4.0, 5.0), (7.0, 0.0), (11.0, -2.0)],
        interest=1,
        n=STARS,
        sufficient=dwarf_sufficient,
    ),
]
