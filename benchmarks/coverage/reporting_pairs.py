"""Held-out families with one to three parameters and an imperfect statistic."""

import numpy as np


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


def aftershocks(draw):
    """Daily counts of quakes that trigger others. The test takes each to act for one day only."""
    days, fading = draw.integers(40, 60), draw.uniform(0.25, 0.4)

    def simulate(theta, rng):
        rate, branching = theta.T
        counts, recent = np.empty((len(theta), days)), rate / (1 - branching)
        for day in range(days):
            counts[:, day] = rng.poisson(rate + branching * recent)
            recent = fading * recent + (1 - fading) * counts[:, day]
        return counts

    def statistic(x, theta):
        rate, branching = theta.T
        mean, variance = x.mean(1), x.var(1) + 0.05
        centred = x - mean[:, None]
        correlation = (centred[:, 1:] * centred[:, :-1]).mean(1) / variance
        level = (mean - rate / (1 - branching)) ** 2 * (1 - branching) / variance
        return days * (level + (correlation - branching) ** 2)

    bounds = {"rate": (0.5, draw.uniform(6, 10)), "branching": (0, draw.uniform(0.75, 0.85))}
    return fields(bounds, simulate, statistic)


def scintillation(draw):
    """A pulse's slow light, by a Wald test on the late photons. With none, it has no lifetime."""
    photons, gate = draw.integers(50, 70), draw.uniform(3, 4)

    def simulate(theta, rng):
        shape = (len(theta), photons)
        slow = rng.random(shape) < theta[:, :1]
        return np.where(slow, theta[:, 1:], 1) * rng.standard_exponential(shape)

    def statistic(x, theta):
        fraction, lifetime = theta.T
        late = (x > gate).sum(1)
        expected = photons * (fraction * np.exp(-gate / lifetime) + (1 - fraction) * np.exp(-gate))
        fitted = ((x - gate).clip(0).sum(1) + 1) / (late + 1)  # Overlooks the fast light's tail.
        slow = (late - photons * np.exp(-gate)).clip(0)
        return (late - expected) ** 2 / (late + 1) + slow * np.log(fitted / lifetime) ** 2

    bounds = {"fraction": (0, draw.uniform(0.5, 0.7)), "lifetime": (4, draw.uniform(20, 30))}
    return fields(bounds, simulate, statistic)


def electron_track(draw):
    """A track in a magnet, by a parabola. The fit overlooks scattering and bremsstrahlung."""
    planes, resolution = np.linspace(0.1, 1, draw.integers(7, 11)), draw.uniform(0.004, 0.006)
    scattering, material = draw.uniform(0.003, 0.004), draw.uniform(0.004, 0.006)
    levers = (planes - planes[:, None]).clip(0)
    basis = np.stack([planes**2 / 2, planes, np.ones_like(planes)])
    whiten = np.linalg.qr(basis.T)[0] / resolution

    def parabola(theta):
        return np.column_stack([0.3 / theta[:, 0], theta[:, 1:]]) @ basis

    def simulate(theta, rng):
        momentum, slope, offset = theta.T[:, :, None]
        shape = (len(theta), len(planes))
        path = np.sqrt(1 + slope**2) * (1 + 2 * offset**2)  # The planes thicken outwards.
        kinks = scattering / momentum * np.sqrt(path) * rng.standard_normal(shape)
        radiated = (rng.random(shape) < material * path) * rng.exponential(0.5, shape)
        bends = kinks @ levers + 0.3 / momentum * radiated @ levers**2 / 2
        return parabola(theta) + bends + resolution * rng.standard_normal(shape)

    def statistic(x, theta):
        return (((x - parabola(theta)) @ whiten) ** 2).sum(1)

    bounds = {
        "momentum": (draw.uniform(0.8, 1.2), draw.uniform(8, 12)),
        "slope": (-1, draw.uniform(1.2, 1.8)),
        "offset": (-0.5, 0.5),
    }
    return fields(bounds, simulate, statistic)


def star_cluster(draw):
    """A few stars in rings around a cluster. The χ² overlooks crowding and a patchy field."""
    edges = np.append(0, np.geomspace(0.5, draw.uniform(4, 5), draw.integers(5, 7)))
    areas = np.pi * np.diff(edges**2)
    blend, clumping = draw.uniform(0.03, 0.05), draw.uniform(5, 8)

    def members(theta):
        return theta[:, :1] * np.diff(edges**2 / (edges**2 + theta[:, 1:2] ** 2))  # Plummer's law.

    def simulate(theta, rng):
        field = theta[:, 2:] * rng.gamma(clumping, 1 / clumping, (len(theta), 1))
        mean = members(theta) + field * areas
        return rng.poisson(mean / (1 + blend * mean / areas)).astype(float)

    def statistic(x, theta):
        return ((x - members(theta) - theta[:, 2:] * areas) ** 2 / x.clip(1)).sum(1)

    bounds = {
        "richness": (draw.uniform(1, 2), draw.uniform(30, 45)),
        "core": (0.3, draw.uniform(2, 3)),
        "field": (0, draw.uniform(0.3, 0.5)),
    }
    return fields(bounds, simulate, statistic)


def inspiral(draw):
    """A chirp of unknown phase against a template bank. Noise and glitches outscore faint ones."""
    before = np.linspace(1, 0.04, draw.integers(44, 56))  # Time left until the merger.
    sweep, glitches = draw.uniform(55, 70), draw.uniform(0.04, 0.08)
    envelope = before**-0.25 / np.linalg.norm(before**-0.25)
    heaviest = draw.uniform(5, 7)

    def phase(mass):
        return sweep * (before / mass) ** 0.625

    bank = phase(np.linspace(1, heaviest**-0.625, 40)[:, None] ** -1.6)
    cosines, sines = (envelope * np.cos(bank)).T, (envelope * np.sin(bank)).T

    def simulate(theta, rng):
        rows = len(theta)
        angle = phase(theta[:, 1:]) + rng.uniform(0, 2 * np.pi, (rows, 1))
        x = np.sqrt(2) * theta[:, :1] * envelope * np.cos(angle)
        glitch = (rng.random(rows) < glitches) * rng.normal(0, 6, rows)
        x[np.arange(rows), rng.integers(len(before), size=rows)] += glitch
        return x + rng.standard_normal(x.shape)

    def statistic(x, theta):
        loudness, angle, weighted = theta[:, 0], phase(theta[:, 1:]), x * envelope
        best = 2 * ((x @ cosines) ** 2 + (x @ sines) ** 2).max(1)
        match = np.hypot((weighted * np.cos(angle)).sum(1), (weighted * np.sin(angle)).sum(1))
        return best - loudness * (2 * np.sqrt(2) * match - loudness)

    bounds = {"loudness": (0, draw.uniform(7, 9)), "chirp_mass": (1, heaviest)}
    return fields(bounds, simulate, statistic)


def air_shower(draw):
    """Muons' distances from a shower's core, in two zones. Blind to punch-through and clumps."""
    slots, reach = 30, draw.uniform(5, 7)
    accidentals, clumping = draw.uniform(0.5, 0.9), draw.uniform(15, 25)
    punch, pointing = draw.uniform(0.08, 0.14), draw.uniform(0.15, 0.25)
    inner = draw.uniform(1.8, 2.4)

    def simulate(theta, rng):
        shape, column = (len(theta), slots), (len(theta), 1)
        muons = theta[:, :1] * rng.gamma(clumping, 1 / clumping, column)
        rate = (1 + punch) * muons + accidentals
        origin = rate * rng.random(shape)
        radius = np.where(origin < muons, theta[:, 1:], 0.2) * rng.standard_gamma(2, shape)
        radius = np.where(origin < rate - accidentals, radius, reach * np.sqrt(rng.random(shape)))
        seen = np.hypot(*(pointing * rng.standard_normal((2, *shape)) + [radius, 0 * radius]))
        return np.where((np.arange(slots) < rng.poisson(rate)) & (seen < reach), seen, 0.0)

    def statistic(x, theta):
        muons, spread = theta.T

        def within(radius):
            share = 1 - (1 + radius / spread) * np.exp(-radius / spread)
            return muons * share + accidentals * (radius / reach) ** 2

        hits, near = (x > 0).sum(1), ((x > 0) & (x < inner)).sum(1)
        total, share = within(reach), within(inner) / within(reach)
        lateral = (near - hits * share) ** 2 / (hits.clip(1) * share * (1 - share))
        return (hits - total) ** 2 / (hits + 1) + lateral

    bounds = {
        "muons": (draw.uniform(0.5, 1), draw.uniform(6, 8)),
        "spread": (draw.uniform(0.3, 0.4), draw.uniform(1.8, 2.4)),
    }
    return fields(bounds, simulate, statistic)


# A family's place gives its number and seed, so a retired one leaves a None.
FAMILIES = [
    spectral_index,
    faint_source,
    velocity_dispersion,
    resonance,
    None,
    None,
    None,
    None,
    burst_waits,
    None,
    None,
    parallax,
    None,
    None,
    None,
    aftershocks,
    scintillation,
    electron_track,
    star_cluster,
    inspiral,
    None,
    air_shower,
]
