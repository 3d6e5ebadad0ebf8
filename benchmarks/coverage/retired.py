"""Problems that were held out until they guided a change, and now belong to the tuning half.

They keep their names and seeds, so that caches and earlier measurements stay valid.
"""

import numpy as np
from scipy.special import expit, xlogy

from benchmarks.coverage.holes import axes, hole
from benchmarks.coverage.problem import Problem


def fields(bounds, simulate, statistic):
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic}


def emission_line(draw):
    """A line in a noisy spectrum, by the moments of the pixels above a cut."""
    pixels = np.linspace(-1, 1, draw.integers(40, 64))
    cut = draw.uniform(1, 1.5)

    def simulate(theta, rng):
        height, centre, width = theta.T[:, :, None]
        line = height * np.exp(-0.5 * ((pixels - centre) / width) ** 2)
        return line + np.sqrt(1 + 0.1 * line) * rng.standard_normal(line.shape)

    def statistic(x, theta):
        height, centre, width = theta.T
        weight = (x - cut).clip(0) ** 2 + 1e-3
        weight /= weight.sum(1, keepdims=True)
        mean = weight @ pixels
        spread = np.sqrt(weight @ pixels**2 - mean**2)
        flux = x.sum(1) - height * width * np.sqrt(2 * np.pi) / (pixels[1] - pixels[0])
        shape = ((mean - centre) / 0.03) ** 2 + (np.log(spread / (0.7 * width)) / 0.25) ** 2
        return flux**2 / len(pixels) + shape

    bounds = {"height": (3, draw.uniform(12, 18)), "centre": (-0.6, 0.6), "width": (0.06, 0.3)}
    return fields(bounds, simulate, statistic)


def bump_limit(draw):
    """An upper limit on a bump over a falling spectrum. T is 0 for an excess."""
    centres = np.linspace(0, 1, 12)
    background = draw.uniform(40, 80) * np.exp(-draw.uniform(3.5, 4.5) * centres)
    width = draw.uniform(0.07, 0.11)

    def shape(theta):
        bump = np.exp(-0.5 * ((centres - theta[:, 1:]) / width) ** 2)
        return bump / bump.sum(1, keepdims=True)

    def simulate(theta, rng):
        return rng.poisson(background + theta[:, :1] * shape(theta)).astype(float)

    def statistic(x, theta):
        bump = shape(theta)
        weight = bump / background
        fitted = (((x - background) * weight).sum(1) / (bump * weight).sum(1)).clip(0)
        best, tested = (background + s[:, None] * bump for s in (fitted, theta[:, 0]))
        ratio = 2 * (tested - best + xlogy(x, best / tested)).sum(1)
        return np.where(fitted < theta[:, 0], ratio.clip(0), 0.0)

    return fields({"signal": (0, draw.uniform(25, 40)), "mass": (0.1, 0.9)}, simulate, statistic)


def fifth_force(draw):
    """An upper limit on a Yukawa force. The fit overlooks patch charges and the gap's zero."""
    gaps = np.geomspace(0.1, draw.uniform(1.5, 2.5), draw.integers(10, 15))
    noise, zero = draw.uniform(0.25, 0.35), draw.uniform(0.015, 0.025)
    patches = draw.uniform(0.15, 0.25) * gaps[0] / gaps

    def simulate(theta, rng):
        column = (len(theta), 1)
        force = theta[:, :1] * np.exp(-(gaps + rng.normal(0, zero, column)) / theta[:, 1:])
        charges = patches * (rng.standard_exponential(column) - 1)
        return force + charges + noise * rng.standard_t(6, force.shape)

    def statistic(x, theta):
        shape = np.exp(-gaps / theta[:, 1:])
        norm = (shape**2).sum(1)
        fitted = (x * shape).sum(1) / norm
        null, best = (
            ((x - strength[:, None] * shape) ** 2).sum(1)
            for strength in (theta[:, 0], fitted.clip(0, theta[:, 0]))
        )
        return len(gaps) * np.log(null / best).clip(0)

    bounds = {"strength": (0, draw.uniform(2.5, 4)), "range": (0.08, draw.uniform(0.8, 1.2))}
    return fields(bounds, simulate, statistic)


def rare_decay(draw):
    """An upper limit from a count, a sideband and a measured efficiency. T is 0 for an excess."""
    sideband, error = draw.uniform(2, 4), draw.uniform(0.04, 0.07)

    def simulate(theta, rng):
        signal, background, efficiency = theta.T
        on, off = rng.poisson(signal * efficiency + background), rng.poisson(sideband * background)
        return np.stack([on, off, efficiency * rng.lognormal(0, error, len(theta))], 1)

    def statistic(x, theta):
        on, off, efficiency = x.T

        def deviance(signal):
            half = (on + off) / (2 + 2 * sideband) - signal / 2
            profiled = (half + np.sqrt(half**2 + off * signal / (1 + sideband))).clip(1e-12)
            fit = xlogy(on, signal + profiled) + xlogy(off, profiled)
            return 2 * (signal + (1 + sideband) * profiled - fit)

        tested, fitted = theta[:, 0] * efficiency, (on - off / sideband).clip(0)
        return np.where(fitted < tested, (deviance(tested) - deviance(fitted)).clip(0), 0.0)

    bounds = {
        "signal": (0, draw.uniform(25, 40)),
        "background": (2, draw.uniform(10, 16)),
        "efficiency": (0.5, 0.9),
    }
    return fields(bounds, simulate, statistic) | {"interest": 1}


def quasar(draw):
    """A damped random walk, judged by its variance and first difference with no bias correction."""
    epochs, noise = draw.integers(60, 100), draw.uniform(0.02, 0.04)

    def simulate(theta, rng):
        memory = np.exp(-1 / theta[:, 1])
        kick = np.sqrt(1 - memory**2)
        walk = rng.standard_normal((epochs, len(theta)))
        for epoch in range(1, epochs):
            walk[epoch] = memory * walk[epoch - 1] + kick * walk[epoch]
        return (theta[:, 0] * walk + noise * rng.standard_normal(walk.shape)).T.copy()

    def statistic(x, theta):
        variance = theta[:, 0] ** 2
        step = 2 * variance * -np.expm1(-1 / theta[:, 1]) + 2 * noise**2
        slow = np.log(x.var(1) / (variance + noise**2))
        fast = np.log((np.diff(x) ** 2).mean(1) / step)
        return 4 * slow**2 + epochs / 2 * fast**2

    bounds = {"amplitude": (0.05, draw.uniform(0.4, 0.6)), "damping": (1, draw.uniform(30, 60))}
    return fields(bounds, simulate, statistic)


def polarisation(draw):
    """Stokes parameters with unequal noise, and a Wald test in degree and angle."""
    noise = draw.uniform(0.02, 0.03) * np.array([1, draw.uniform(1.4, 1.8)])

    def simulate(theta, rng):
        direction = np.stack([np.cos(2 * theta[:, 1]), np.sin(2 * theta[:, 1])], 1)
        return theta[:, :1] * direction + noise * rng.standard_normal(theta.shape)

    def statistic(x, theta):
        degree = np.hypot(*x.T)
        turn = (np.arctan2(x[:, 1], x[:, 0]) - 2 * theta[:, 1] + np.pi) % (2 * np.pi) - np.pi
        return ((degree - theta[:, 0]) ** 2 + (degree * turn) ** 2) / noise.prod()

    bounds = {"degree": (0, draw.uniform(0.2, 0.3)), "angle": (0, np.pi)}
    return fields(bounds, simulate, statistic)


def shower(draw):
    """A shower in a sampling calorimeter, by its sum and quartile depths. Leakage is ignored."""
    edges = np.linspace(0, draw.uniform(22, 26), draw.integers(15, 20))
    sampling, noise = draw.uniform(0.15, 0.25), draw.uniform(0.02, 0.04)
    jitter = draw.uniform(0.5, 0.8)

    def simulate(theta, rng):
        energy, depth, length = theta.T[:, :, None]
        peak = depth + jitter * (rng.standard_exponential(depth.shape) - 1)
        mean = energy * np.diff(np.exp(-np.exp((peak - edges) / length)))
        return mean + np.sqrt(noise**2 + sampling**2 * mean) * rng.standard_normal(mean.shape)

    def statistic(x, theta):
        energy, depth, length = theta.T
        layers = x.clip(1e-3)
        above = layers.cumsum(1)
        lower, median, upper = (
            edges[1] * (1 + (share * above[:, -1:] - above) / layers).clip(0, 1).sum(1)
            for share in (0.25, 0.5, 0.75)
        )
        total = (x.sum(1) - energy) ** 2 / (sampling**2 * energy)
        spread = np.log((upper - lower) / (1.57 * length)) / 0.12
        return total + (median - depth - 0.37 * length) ** 2 + spread**2

    bounds = {
        "energy": (draw.uniform(1.5, 2.5), draw.uniform(30, 50)),
        "depth": (5, 11),
        "length": (1.5, draw.uniform(3.5, 4.5)),
    }
    return fields(bounds, simulate, statistic)


def dwarf_stack(draw):
    """An upper limit on annihilation in six dwarfs, each with its own J-factor and background."""
    exposure, spread = 10 ** draw.uniform(-0.4, 0.4, 6), draw.uniform(0.15, 0.3, 6)
    nominal, sideband = draw.uniform(6, 25, 6), draw.uniform(4, 6)

    def simulate(theta, rng):
        pulls, background = theta[:, 1:7], theta[:, 7:]
        on = rng.poisson(theta[:, :1] * exposure * np.exp(spread * pulls) + background)
        return np.hstack([on, rng.poisson(sideband * background), rng.normal(pulls)])

    def statistic(x, theta):
        on, background = x[:, :6], (x[:, 6:12] + 0.5) / sideband
        yields = exposure * np.exp(spread * x[:, 12:])
        signal = theta * yields
        variance = signal + background * (1 + 1 / sideband) + (spread * signal) ** 2
        information = (yields**2 / variance).sum(1)
        fitted = ((on - background) * yields / variance).sum(1) / information
        return (theta[:, 0] - fitted).clip(0) ** 2 * information

    bounds = {"cross_section": (0, draw.uniform(10, 15))} | {f"j{i}": (-2, 2) for i in range(6)}
    bounds |= {f"background{i}": (0.6 * b, 1.4 * b) for i, b in enumerate(nominal)}
    return fields(bounds, simulate, statistic) | {"interest": 1}


def turn_on(draw):
    """A trigger's efficiency from a few trials at each energy, by χ² with the observed errors."""
    energies, trials = np.linspace(10, 50, draw.integers(5, 8)), draw.integers(10, 20)

    def efficiency(theta):
        return theta[:, 2:] * expit((energies - theta[:, :1]) / theta[:, 1:2])

    def simulate(theta, rng):
        return rng.binomial(trials, efficiency(theta)).astype(float)

    def statistic(x, theta):
        rate = (x + 0.5) / (trials + 1)
        return ((x - trials * efficiency(theta)) ** 2 / (trials * rate * (1 - rate))).sum(1)

    bounds = {"threshold": (18, 42), "width": (1.5, draw.uniform(7, 10)), "plateau": (0.6, 1)}
    return fields(bounds, simulate, statistic)


def meson_mixing(draw):
    """A damped oscillating asymmetry. Weak signals lose to noise peaks at other frequencies."""
    times = np.linspace(0.05, 3, draw.integers(30, 40))
    sensitivity = draw.uniform(2.5, 3.5) * np.exp(-times / 2 - (times / draw.uniform(3, 5)) ** 2)
    highest = draw.uniform(12, 16)
    templates = sensitivity * np.cos(np.linspace(1, highest, 64)[:, None] * times)
    norms = (templates**2).sum(1)

    def mean(theta):
        return theta[:, :1] * sensitivity * np.cos(theta[:, 1:] * times)

    def simulate(theta, rng):
        return mean(theta) + rng.standard_normal((len(theta), len(times)))

    def statistic(x, theta):
        overlap, tested = x @ templates.T, mean(theta)
        fitted = (overlap / norms).clip(0, 1)
        best = (fitted * (2 * overlap - fitted * norms)).max(1)
        return best - (tested * (2 * x - tested)).sum(1)

    return fields({"amplitude": (0, 1), "frequency": (1, highest)}, simulate, statistic)


def recoils(draw):
    """An upper limit on dark-matter recoils by the widest gap, blind to background and smearing."""
    slots, threshold = 26, draw.uniform(1.5, 2.5)
    background, slope = draw.uniform(3, 4), draw.uniform(8, 14)
    resolution, nucleus = draw.uniform(0.15, 0.25), draw.uniform(60, 80)

    def scale(theta):
        return 40 * (theta[:, 1:] / (theta[:, 1:] + nucleus)) ** 2

    def simulate(theta, rng):
        shape, rate = (len(theta), slots), theta[:, :1] + background
        signal = rng.random(shape) < theta[:, :1] / rate
        energy = threshold + np.where(signal, scale(theta), slope) * rng.standard_exponential(shape)
        seen = energy + resolution * np.sqrt(energy) * rng.standard_normal(shape)
        return np.where(np.arange(slots) < rng.poisson(rate), seen, 0.0)

    def statistic(x, theta):
        above = np.exp(-(np.sort(x, 1) - threshold).clip(0) / scale(theta))
        return theta[:, 0] * -np.diff(above, prepend=1, append=0).min(1)

    bounds = {"signal": (1, draw.uniform(8, 10)), "mass": (8, draw.uniform(80, 120))}
    return fields(bounds, simulate, statistic)


def pulsations(draw):
    """An upper limit on a pulsar's photons by harmonic power, blind to jitter and an interpulse."""
    slots, harmonics = 36, draw.integers(4, 7)
    background, jitter = draw.uniform(3, 5), draw.uniform(0.02, 0.03)
    interpulse = draw.uniform(0.1, 0.2)
    orders = np.arange(1, harmonics + 1)

    def simulate(theta, rng):
        shape, rate = (len(theta), slots), theta[:, :1] + background
        peak = rng.random((len(theta), 1)) + 0.5 * (rng.random(shape) < interpulse)
        pulse = peak + np.hypot(theta[:, 1:], jitter) * rng.standard_normal(shape)
        phase = np.where(rng.random(shape) < theta[:, :1] / rate, pulse % 1, rng.random(shape))
        return np.where(np.arange(slots) < rng.poisson(rate), phase, -1.0)

    def statistic(x, theta):
        seen = x >= 0
        photons, turn = seen.sum(1), np.exp(2j * np.pi * x)
        excess = np.stack([abs((seen * turn**k).sum(1)) ** 2 - photons for k in orders], 1)
        weight = np.exp(-((2 * np.pi * orders * theta[:, 1:]) ** 2))
        fitted = np.sqrt((weight * excess).sum(1).clip(0) / (weight**2).sum(1))
        return (theta[:, 0] - fitted) / np.sqrt(1 + photons)

    bounds = {
        "pulsed": (draw.uniform(0.5, 1), draw.uniform(11, 14)),
        "width": (0.01, draw.uniform(0.18, 0.24)),
    }
    return fields(bounds, simulate, statistic)


def slab(draw, dimensions):
    normal, offset = axes(draw, dimensions)[0], draw.uniform(0.3, 0.6)
    return lambda u: abs(u @ normal - offset)


def tube(draw, dimensions):
    frame, centre = axes(draw, dimensions), draw.uniform(-0.25, 0.25, dimensions)
    sway = draw.uniform(0.15, 0.3)

    def distance(u):
        local = (u - centre) @ frame.T
        local[:, 1] -= sway * np.sin(2 * local[:, 0])
        return np.linalg.norm(local[:, 1:], axis=1)

    return distance


def coil(draw, dimensions):
    frame, centre = axes(draw, dimensions), draw.uniform(-0.15, 0.15, dimensions)
    radius, pitch = draw.uniform(0.4, 0.5), draw.uniform(2.2, 2.8)

    def distance(u):
        local = (u - centre) @ frame.T
        turn = pitch * local[:, 0]
        local[:, 1:3] -= radius * np.column_stack([np.cos(turn), np.sin(turn)])
        return np.linalg.norm(local[:, 1:], axis=1)

    return distance


def outliers(draw, dimensions):
    """Some fits land on a wrong solution."""
    rate = draw.uniform(0.28, 0.36)
    return lambda errors, depth, rng: errors * (1 + 3 * (rng.random(depth.shape) < rate * depth))


def bias(draw, dimensions):
    """A blend pulls the estimate one way."""
    pull = axes(draw, dimensions)[0] * draw.uniform(1.15, 1.35) * dimensions**0.25
    return lambda errors, depth, rng: errors + np.sqrt(depth) * pull


def tube_hole(draw):
    return hole(tube, outliers, 4, 0.03, draw, power=4)


def slab_hole(draw):
    return hole(slab, outliers, 5, 0.02, draw)


def coil_hole(draw):
    return hole(coil, bias, 4, 0.02, draw, power=4)


PROBLEMS: list[Problem] = [
    Problem("held-pairs-06", "pairs", **emission_line(np.random.default_rng([7130, 0, 6]))),
    Problem("held-pairs-07", "pairs", **bump_limit(np.random.default_rng([7130, 0, 7]))),
    Problem("held-pairs-14", "pairs", **fifth_force(np.random.default_rng([7130, 0, 14]))),
    Problem("held-nuisances-02", "nuisances", **rare_decay(np.random.default_rng([7130, 2, 2]))),
    Problem("held-pairs-05", "pairs", **quasar(np.random.default_rng([7130, 0, 5]))),
    Problem("held-pairs-08", "pairs", **polarisation(np.random.default_rng([7130, 0, 8]))),
    Problem("held-pairs-13", "pairs", **shower(np.random.default_rng([7130, 0, 13]))),
    Problem("held-hole-03", "hole", **tube_hole(np.random.default_rng([7130, 1, 3]))),
    Problem("held-hole-05", "hole", **slab_hole(np.random.default_rng([7130, 1, 5]))),
    Problem("held-nuisances-04", "nuisances", **dwarf_stack(np.random.default_rng([7130, 2, 4]))),
    Problem("held-pairs-10", "pairs", **turn_on(np.random.default_rng([7130, 0, 10]))),
    Problem("held-pairs-11", "pairs", **meson_mixing(np.random.default_rng([7130, 0, 11]))),
    Problem("held-pairs-15", "pairs", **recoils(np.random.default_rng([7130, 0, 15]))),
    Problem("held-hole-09", "hole", **coil_hole(np.random.default_rng([7130, 1, 9]))),
    Problem("held-pairs-21", "pairs", **pulsations(np.random.default_rng([7130, 0, 21]))),
]
