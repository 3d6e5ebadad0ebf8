"""Held-out families with one to three parameters and an imperfect statistic."""

import numpy as np
from scipy.special import expit


def fields(bounds, simulate, statistic, **others):
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic, **others}


def spectral_index(draw):
    """A few cosmic rays from a power law. The likelihood ratio ignores the energy resolution."""
    events, resolution = draw.integers(5, 10), draw.uniform(0.35, 0.5)

    def simulate(theta, rng):
        shape = (len(theta), events)
        return rng.exponential(1 / (theta - 1), shape) + resolution * rng.standard_normal(shape)

    def statistic(x, theta):
        ratio = (theta[:, 0] - 1) * 0.1 * np.logaddexp(0, x.mean(1) / 0.1)  # Kept positive.
        return 2 * events * (ratio - 1 - np.log(ratio))

    return fields({"index": (draw.uniform(1.2, 1.5), draw.uniform(3.5, 4.5))}, simulate, statistic)


def faint_source(draw):
    """Photons in two bands, from a flux that spans three decades. Ties abound at the faint end."""
    low, high = draw.uniform(0.1, 0.3), draw.uniform(100, 300)
    share, background = np.array([0.7, 0.3]), draw.uniform(0.5, 2, 2)

    def simulate(theta, rng):
        return rng.poisson(theta * share + background).astype(float)

    def statistic(x, theta):
        return ((x - theta * share - background) ** 2 / x.clip(1)).sum(1)

    def design(count, rng):
        return low * (high / low) ** rng.random((count, 1))

    return fields({"flux": (low, high)}, simulate, statistic, design=design)


def velocity_dispersion(draw):
    """Stars' velocities, with a dispersion over two decades. The fit overlooks binaries."""
    errors = draw.uniform(0.5, 2, draw.integers(8, 14))
    orbit = draw.uniform(3, 6)

    def simulate(theta, rng):
        shape = (len(theta), len(errors))
        binary = rng.random(shape) < 0.15
        spread = np.sqrt(theta[:, :1] ** 2 + errors**2 + binary * orbit**2)
        return theta[:, 1:] + spread * rng.standard_normal(shape)

    def statistic(x, theta):
        variance = theta[:, 0] ** 2 + (errors**2).mean()
        observed = x.var(1)
        misfit = (observed + (x.mean(1) - theta[:, 1]) ** 2) / variance
        return len(errors) * (misfit - 1 - np.log(observed / variance))

    bounds = {"dispersion": (draw.uniform(0.4, 0.8), draw.uniform(40, 80)), "systemic": (-30, 30)}
    return fields(bounds, simulate, statistic)


def resonance(draw):
    """Breit–Wigner masses, summarised by quartiles. T has a power-law tail."""
    events, resolution = 4 * draw.integers(2, 4) + 1, draw.uniform(0.3, 0.7)

    def simulate(theta, rng):
        shape = (len(theta), events)
        natural = theta[:, :1] + theta[:, 1:] / 2 * rng.standard_cauchy(shape)
        return natural + resolution * rng.standard_normal(shape)

    def statistic(x, theta):
        lower, median, upper = np.sort(x, 1)[:, events // 4 * np.arange(1, 4)].T
        return 4 * (median - theta[:, 0]) ** 2 + (upper - lower - theta[:, 1]) ** 2

    bounds = {"mass": (85, 97), "width": (draw.uniform(0.2, 0.5), draw.uniform(4, 7))}
    return fields(bounds, simulate, statistic)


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


def burst_waits(draw):
    """Weibull waits between radio bursts, by the method of moments."""
    bursts = draw.integers(12, 24)

    def simulate(theta, rng):
        return theta[:, 1:] * rng.standard_exponential((len(theta), bursts)) ** (1 / theta[:, :1])

    def statistic(x, theta):
        logs = np.log(x)
        shape = np.pi / np.sqrt(6) / logs.std(1)
        scale = logs.mean(1) + np.euler_gamma / shape
        return bursts * ((shape - theta[:, 0]) ** 2 + (scale - np.log(theta[:, 1])) ** 2)

    bounds = {"shape": (draw.uniform(0.3, 0.45), draw.uniform(2, 3)), "scale": (0.5, 20)}
    return fields(bounds, simulate, statistic)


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


def parallax(draw):
    """A star's distance by inverting its parallax, which goes wrong far away."""
    error, dust = draw.uniform(0.04, 0.07), draw.uniform(0.05, 0.12)

    def simulate(theta, rng):
        distance, absolute = theta.T
        apparent = absolute + 5 * np.log10(100 * distance) + rng.exponential(dust * distance**0.5)
        seen = error * np.sqrt(1 + 10 ** (0.4 * (apparent - 17)))
        return np.stack([rng.normal(1 / distance, seen), rng.normal(apparent, 0.05)], 1)

    def statistic(x, theta):
        distance = 1 / x[:, 0].clip(0.02)
        absolute = x[:, 1] - 5 * np.log10(100 * theta[:, 0])
        relative = (distance / theta[:, 0] - 1) / 0.15
        return relative**2 + ((absolute - theta[:, 1]) / 0.15) ** 2

    bounds = {"distance": (0.3, draw.uniform(5, 8)), "absolute": (-1, draw.uniform(4, 6))}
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


# A family's place gives its number and seed, so a retired one leaves a None.
FAMILIES = [
    spectral_index,
    faint_source,
    velocity_dispersion,
    resonance,
    quasar,
    None,
    None,
    polarisation,
    burst_waits,
    turn_on,
    meson_mixing,
    parallax,
    shower,
    None,
    recoils,
]
