"""Tuning problems that are each hard in another way: rounded, saturated, aliased, stopped early."""

import numpy as np
from scipy.special import expit, ndtr, xlogy

from benchmarks.coverage.problem import Problem

PROBLEMS: list[Problem] = []


def _problem(build):
    """Register `build()` under its name."""
    fields = build()
    kind = "nuisances" if "interest" in fields else "pairs"
    PROBLEMS.append(Problem(name=build.__name__, kind=kind, **fields))
    return build


def _cols(theta):
    """The parameters, each of shape (N, 1)."""
    return np.asarray(theta, float).T[:, :, None]


def _poisson_deviance(k, mean):
    return 2 * (mean - k + xlogy(k, k / mean))


def _binomial_deviance(k, n, p):
    p = np.clip(p, 1e-12, 1 - 1e-12)
    return 2 * (xlogy(k, k / (n * p)) + xlogy(n - k, (n - k) / (n * (1 - p))))


@_problem
def adc():
    """Level and noise of a voltage from 10 readings rounded to steps coarser than the noise."""
    n = 10

    def simulate(theta, rng):
        level, noise = _cols(theta)
        return np.rint(level + noise * rng.standard_normal((len(theta), n)))

    def statistic(x, theta):
        level, noise = theta.T
        variance = noise**2 + 1 / 12
        ratio = np.maximum(x.var(1), 1 / 12) / variance
        return n * ((x.mean(1) - level) ** 2 / variance + ratio - 1 - np.log(ratio))

    bounds = {"level": (0.0, 4.0), "noise": (0.1, 1.0)}
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic}


@_problem
def sipm():
    """Light and position in a scintillator bar read at both ends by sensors that saturate."""
    cells = 36

    def fired(theta):
        light, position = _cols(theta)
        return -np.expm1(-light * np.exp(position * np.array([-1.0, 1.0])) / cells)

    def simulate(theta, rng):
        return rng.binomial(cells, fired(theta)).astype(float)

    def statistic(x, theta):
        return _binomial_deviance(x, cells, fired(theta)).sum(1)

    bounds = {"light": (5.0, 250.0), "position": (-1.0, 1.0)}
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic}


@_problem
def parasites():
    """Prevalence and burden from zero-inflated egg counts in 20 hosts, often all of them zero."""
    n = 20

    def simulate(theta, rng):
        prevalence, burden = _cols(theta)
        infected = rng.random((len(theta), n)) < prevalence
        return rng.poisson(burden * infected).astype(float)

    def statistic(x, theta):
        prevalence, burden = theta.T
        k, total = (x > 0).sum(1), x.sum(1)
        seen = -np.expm1(-burden)
        mean = burden / seen  # of a positive count
        variance = mean * (1 + burden - mean)
        score = (total - k * mean) ** 2 / (np.maximum(k, 1) * variance)
        return _binomial_deviance(k, n, prevalence * seen) + score

    bounds = {"prevalence": (0.02, 0.95), "burden": (0.3, 6.0)}
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic}


@_problem
def neutrino():
    """Neutrino appearance in four energy bins, each with a handful of counts or none."""
    energy = np.array([0.5, 0.8, 1.3, 2.2])
    flux = np.array([5.0, 10.0, 9.0, 5.0])
    background = np.array([0.5, 0.3, 0.2, 0.1])

    def mean(theta):
        mixing, splitting = _cols(theta)
        phase = 1.27 * splitting / energy
        return background + flux * mixing * (1 - np.cos(2 * phase) * np.exp(-0.02 * phase**2)) / 2

    def simulate(theta, rng):
        return rng.poisson(mean(theta)).astype(float)

    def statistic(x, theta):
        return _poisson_deviance(x, mean(theta)).sum(1)

    bounds = {"mixing": (0.0, 1.0), "splitting": (0.1, 4.0)}
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic}


@_problem
def signs():
    """Enzyme kinetics by a sign test of 18 heavy-tailed, blank-biased rates against the curve."""
    substrate = np.geomspace(0.2, 20, 18)

    def curve(theta):
        vmax, km = _cols(theta)
        return vmax * substrate / (km + substrate)

    def simulate(theta, rng):
        rate = curve(theta)
        blank = 0.03 * rng.standard_normal((len(theta), 1))  # shared by the whole plate
        return rate + blank + (0.02 + 0.12 * rate) * rng.standard_t(2, rate.shape)

    def statistic(x, theta):
        blocks = np.where(x > curve(theta), 1.0, -1.0).reshape(-1, 3, 6).sum(2)
        return (blocks**2).sum(1) / 6

    bounds = {"vmax": (0.5, 3.0), "km": (0.3, 6.0)}
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic}


@_problem
def fatigue():
    """Weibull life by Kolmogorov-Smirnov distance, for 20 parts on a rig stopped at time 1."""
    n = 20
    rank = np.arange(n)

    def simulate(theta, rng):
        scale, shape = _cols(theta)
        life = scale * rng.standard_exponential((len(theta), n)) ** (1 / shape)
        return np.sort(np.minimum(life, 1.0), 1)

    def statistic(x, theta):
        scale, shape = _cols(theta)
        cdf = -np.expm1(-((x / scale) ** shape))
        failed = x < 1
        before = np.minimum(rank, failed.sum(1, keepdims=True)) / n
        return np.sqrt(n) * np.maximum(abs(cdf - before), abs(cdf - before - failed / n)).max(1)

    bounds = {"scale": (0.3, 2.2), "shape": (0.7, 4.0)}
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic}


@_problem
def fossils():
    """Origin and duration of a species from the oldest and youngest of a few uniform finds."""
    rate, error = 3.0, 0.04

    def simulate(theta, rng):
        origin, duration = theta.T
        k = 1 + rng.poisson(rate * duration)
        last = rng.random(len(k)) ** (1 / k)
        first = np.where(k > 1, last * (1 - rng.random(len(k)) ** (1 / np.maximum(k - 1, 1))), last)
        offset = error * rng.standard_normal(len(k))  # of the section's age model
        return np.stack(
            [origin + duration * first + offset, origin + duration * last + offset, k], 1
        )

    def statistic(x, theta):
        origin, duration = theta.T
        gaps = np.stack([x[:, 0] - origin, origin + duration - x[:, 1]], 1)
        return np.where(gaps > 0, 2 * rate * gaps, (gaps / error) ** 2).sum(1)

    bounds = {"origin": (0.0, 3.0), "duration": (0.2, 4.0)}
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic}


@_problem
def model_grid():
    """Temperature and metallicity, tested by distance to the best fit on a 7 by 5 model grid."""
    lines = np.array([[1.6, 0.1], [-1.0, 0.7], [-0.6, 1.0], [0.2, 0.5], [-1.3, 0.3]])

    def indices(theta):
        heat, metals = _cols(theta)
        return lines[:, 0] * 4 * np.log(heat / 5.5) + lines[:, 1] * 1.6 * np.exp(0.6 * metals)

    grid = np.array([(t, m) for t in np.linspace(4, 7, 7) for m in np.linspace(-1.5, 0.5, 5)])
    models = indices(grid)

    def simulate(theta, rng):
        return indices(theta) + 0.3 * rng.standard_normal((len(theta), 5))

    def statistic(x, theta):
        best = grid[((models**2).sum(1) - 2 * x @ models.T).argmin(1)]
        return (((best - theta) / [0.25, 0.4]) ** 2).sum(1)

    bounds = {"kilokelvin": (4.0, 7.0), "metallicity": (-1.5, 0.5)}
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic}


@_problem
def alias():
    """Frequency and amplitude of a star seen on 14 nights: a periodogram with daily aliases."""
    nights = np.array([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13])
    time = nights + 0.01 * np.array([3, -8, 5, 10, -2, -11, 7, 0, -6, 9, -4, 2, -9, 6])
    n = len(time)

    def basis(frequency):
        phase = 2 * np.pi * frequency * time
        return np.cos(phase), np.sin(phase)

    cos_grid, sin_grid = basis(np.linspace(0.1, 1.4, 66)[:, None])

    def simulate(theta, rng):
        frequency, amplitude = _cols(theta)
        phase = 2 * np.pi * (frequency * time + rng.random((len(theta), 1)))
        return amplitude * np.sin(phase) + rng.standard_normal(phase.shape)

    def statistic(x, theta):
        cos, sin = basis(theta[:, :1])
        power = (x * cos).sum(1) ** 2 + (x * sin).sum(1) ** 2
        peak = np.maximum(((x @ cos_grid.T) ** 2 + (x @ sin_grid.T) ** 2).max(1), power)
        return 2 * (peak - power) / n + n / 2 * (2 * np.sqrt(power) / n - theta[:, 1]) ** 2

    bounds = {"frequency": (0.1, 1.4), "amplitude": (0.0, 3.0)}
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic}


@_problem
def stream():
    """Fraction and velocity of a weak cold stream among 40 halo stars, against no stream at all."""
    n, width = 40, 0.3

    def simulate(theta, rng):
        fraction, velocity = _cols(theta)
        z = rng.standard_normal((len(theta), n))
        return np.where(rng.random(z.shape) < fraction, velocity + width * z, z)

    def statistic(x, theta):
        fraction, velocity = _cols(theta)
        excess = np.exp((x**2 - ((x - velocity) / width) ** 2) / 2) / width - 1
        here = np.log1p(fraction * excess).sum(1)
        best = np.maximum(here, 0)
        for other in (0.03, 0.1, 0.2, 0.3):
            best = np.maximum(best, np.log1p(other * excess).sum(1))
        return 2 * (best - here)

    bounds = {"fraction": (0.0, 0.3), "velocity": (0.0, 3.0)}
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic}


@_problem
def binned_line():
    """A line on a falling spectrum, counted in the one bin of ten that holds the tested energy."""
    edges = np.arange(11.0)
    background = 25 * np.exp(-0.4 * np.arange(10))

    def simulate(theta, rng):
        energy, strength = _cols(theta)
        share = np.diff(ndtr((edges - energy) / 0.25), axis=1)
        return rng.poisson(background + strength * share).astype(float)

    def statistic(x, theta):
        energy, strength = theta.T
        j = np.clip(energy.astype(int), 0, 9)
        mean = background[j] + 0.8 * strength  # the average containment, wherever the line sits
        return _poisson_deviance(x[np.arange(len(x)), j], mean)

    bounds = {"energy": (0.5, 9.5), "strength": (0.0, 40.0)}
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic}


@_problem
def lineage():
    """Offspring mean and dispersion of a branching process, which may die out."""
    founders, generations = 6, 5

    def simulate(theta, rng):
        mean, dispersion = theta.T
        sizes = [np.full(len(theta), float(founders))]
        for _ in range(generations):
            sizes.append(rng.poisson(rng.gamma(dispersion * sizes[-1], mean / dispersion)))
        return np.stack(sizes, 1).astype(float)

    def statistic(x, theta):
        mean, dispersion = theta.T
        parents, children = x[:, :-1].sum(1), x[:, 1:].sum(1)
        size = dispersion * parents  # negative-binomial likelihood ratio for the mean
        shrink = np.log((mean + dispersion) / (children / parents + dispersion))
        return 2 * (xlogy(children, children / (parents * mean)) + (children + size) * shrink)

    bounds = {"mean": (0.2, 2.2), "dispersion": (0.15, 3.0)}
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic}


@_problem
def grades():
    """Proportional-odds lesion grades for 6 animals at each of 4 doses, by a sparse χ²."""
    dose, animals = np.array([-1.5, -0.5, 0.5, 1.5]), 6

    def exceed(theta):
        centre, slope, spacing = _cols(theta)
        return expit((slope * (dose - centre))[:, :, None] - spacing[:, :, None] * [-1, 0, 1])

    def simulate(theta, rng):
        u = rng.random((animals, len(theta), 4, 1))
        above = (u < exceed(theta)).sum(0)
        return -np.diff(above, axis=2, prepend=animals, append=0).reshape(-1, 16).astype(float)

    def statistic(x, theta):
        mean = -animals * np.diff(exceed(theta), axis=2, prepend=1, append=0).reshape(-1, 16)
        return ((x - mean) ** 2 / mean).sum(1)

    bounds = {"centre": (-1.5, 1.5), "slope": (0.3, 3.0), "spacing": (0.4, 2.5)}
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic}


@_problem
def trial():
    """Response rate by a naive Wald test after a trial that may stop at any of 5 looks."""
    seen = 8 * np.arange(1, 6)
    futile, effective = np.array([0, 3, 6, 10, 40]), np.array([7, 10, 13, 16, 0])

    def simulate(theta, rng):
        responses = rng.binomial(8, theta[:, :1], (len(theta), 5)).cumsum(1)
        stop = ((responses <= futile) | (responses >= effective)).argmax(1)
        return np.stack([responses[np.arange(len(stop)), stop], seen[stop]], 1).astype(float)

    def statistic(x, theta):
        k, n = x.T
        p = (k + 0.5) / (n + 1)
        return abs(k / n - theta[:, 0]) / np.sqrt(p * (1 - p) / n)

    return {"bounds": {"rate": (0.02, 0.95)}, "simulate": simulate, "statistic": statistic}


@_problem
def homing():
    """Heading, concentration and share of reversed birds, from 14 bearings on the circle."""
    n = 14

    def simulate(theta, rng):
        heading, rho, reversed_ = _cols(theta)
        u, v = rng.random((2, len(theta), n))
        wander = 2 * np.arctan((1 - rho) / (1 + rho) * np.tan(np.pi * (u - 0.5)))  # wrapped Cauchy
        return (heading + wander + np.pi * (v < reversed_) + np.pi) % (2 * np.pi) - np.pi

    def statistic(x, theta):
        heading, rho, reversed_ = theta.T
        z = np.exp(1j * (x - heading[:, None]))
        first = abs(z.mean(1) - rho * (1 - 2 * reversed_)) ** 2
        return n * (first + abs((z * z).mean(1) - rho**2) ** 2)

    bounds = {"heading": (-np.pi, np.pi), "rho": (0.1, 0.95), "reversed": (0.0, 0.5)}
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic}


@_problem
def labs():
    """Scatter among 9 laboratories, by a DerSimonian-Laird estimate that piles up at 0."""
    error = np.array([0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 1.0, 1.2, 1.5])
    w = error**-2

    def simulate(theta, rng):
        return np.hypot(error, theta[:, :1]) * rng.standard_normal((len(theta), 9))

    def statistic(x, theta):
        q = (x - (x @ w / w.sum())[:, None]) ** 2 @ w
        estimate = np.sqrt(np.maximum(q - 8, 0) / (w.sum() - (w**2).sum() / w.sum()))
        return abs(estimate - theta[:, 0])

    return {"bounds": {"scatter": (0.0, 3.0)}, "simulate": simulate, "statistic": statistic}


@_problem
def titre():
    """Titre and inhibition from a dilution plate: a log-uniform design, a capped deviance."""
    volume, wells = 4.0 ** -np.arange(5), 8

    def positive(theta):
        titre, inhibition = _cols(theta)
        return -np.expm1(-titre * volume / (1 + inhibition * volume))

    def simulate(theta, rng):
        return rng.binomial(wells, positive(theta)).astype(float)

    def statistic(x, theta):
        return np.minimum(_binomial_deviance(x, wells, positive(theta)), 4.0).sum(1)

    bounds = {"titre": (0.3, 100.0), "inhibition": (0.1, 20.0)}
    low, high = np.array(list(bounds.values())).T

    def design(count, rng):
        return low * (high / low) ** rng.random((count, 2))

    return {"bounds": bounds, "simulate": simulate, "statistic": statistic, "design": design}


@_problem
def photoz():
    """Redshift from 7 bands by the minimum over three templates."""
    bands = np.log([0.36, 0.47, 0.62, 0.75, 0.89, 1.05, 1.25])

    def spectrum(z, age, dust=0.0):
        rest = bands - np.log1p(z) - np.log(0.4)
        step = 1 - (0.35 + 0.5 * age) * expit(-rest / 0.05)
        tilt = np.exp((0.9 * age - 0.3) * rest - dust * np.exp(-rest))
        flux = step * tilt * expit((rest + 0.9) / 0.08)
        return flux / np.sqrt((flux**2).sum(1, keepdims=True))

    ages = (0.0, 0.5, 1.0)
    library = np.concatenate([spectrum(np.linspace(0, 1.8, 25)[:, None], a) for a in ages])

    def simulate(theta, rng):
        z, brightness, age, dust = _cols(theta)
        return brightness * spectrum(z, age, dust) + rng.standard_normal((len(theta), 7))

    def statistic(x, theta):
        here = np.max([(x * spectrum(theta[:, :1], a)).sum(1) for a in ages], 0).clip(0)
        return np.maximum((x @ library.T).max(1), here) ** 2 - here**2

    bounds = {"z": (0.0, 1.8), "brightness": (10.0, 50.0), "age": (0.0, 1.0), "dust": (0.0, 0.4)}
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic, "interest": 1}


@_problem
def upper():
    """One-sided limit on a signal from on and off counts, with a measured efficiency."""
    tau, trials = 2.0, 30

    def simulate(theta, rng):
        signal, background, efficiency = theta.T
        on, off = rng.poisson(efficiency * signal + background), rng.poisson(tau * background)
        return np.stack([on, off, rng.binomial(trials, efficiency)], 1).astype(float)

    def statistic(x, theta):
        on, off, passed = x.T
        s = theta[:, 0] * (passed + 0.5) / (trials + 1)
        a = on + off - (1 + tau) * s
        b = np.maximum((a + np.sqrt(a * a + 4 * (1 + tau) * off * s)) / (2 + 2 * tau), 1e-12)
        q = _poisson_deviance(on, s + b) + _poisson_deviance(off, tau * b)
        return np.where(on - off / tau < s, np.maximum(q, 0), 0.0)

    bounds = {"signal": (0.0, 25.0), "background": (0.1, 6.0), "efficiency": (0.4, 0.95)}

    def design(count, rng):  # most of the simulations go where the limit is expected
        u = rng.random((count, 3)) ** [2, 1, 1]
        low, high = np.array(list(bounds.values())).T
        return low + (high - low) * u

    return {
        "bounds": bounds,
        "simulate": simulate,
        "statistic": statistic,
        "interest": 1,
        "design": design,
    }


@_problem
def spot():
    """Position of a molecule by the thresholded centroid of a 5 by 5 image."""
    edges, centres = np.arange(6) - 2.5, np.arange(5) - 2.0
    pixels = np.stack([np.repeat(centres, 5), np.tile(centres, 5)], 1)

    def simulate(theta, rng):
        u, v, photons, haze, width = _cols(theta)
        across, down = (np.diff(ndtr((edges - c) / width), axis=1) for c in (u, v))
        shape = (across[:, :, None] * down[:, None, :]).reshape(-1, 25)
        return rng.poisson(haze + photons * shape).astype(float)

    def statistic(x, theta):
        mean = x.mean(1, keepdims=True)
        weight = np.maximum(x - mean - np.sqrt(mean), 0)
        total = weight.sum(1) + 1e-9
        return (total + 1) * ((weight @ pixels / total[:, None] - theta) ** 2).sum(1)

    bounds = {
        "u": (-1.5, 1.5),
        "v": (-1.5, 1.5),
        "photons": (20.0, 150.0),
        "haze": (0.2, 4.0),
        "width": (0.4, 1.1),
    }
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic, "interest": 2}


@_problem
def decays():
    """Lifetime of a new isotope from a few padded event times, some of them accidentals."""
    slots, gate = 16, 20.0

    def simulate(theta, rng):
        lifetime, produced, accidentals = _cols(theta)
        real = rng.poisson(produced * -np.expm1(-gate / lifetime))
        total = real + rng.poisson(accidentals)
        u, j = rng.random((len(theta), slots)), np.arange(slots)
        time = np.where(j < real, -lifetime * np.log1p(u * np.expm1(-gate / lifetime)), gate * u)
        time = np.sort(np.where(j < total, time, np.inf), 1)
        return np.where(np.isfinite(time), time, -1.0)

    def likelihood(x, lifetime):  # with the accidental share held at a nominal tenth
        density = np.exp(-abs(x) / lifetime) * (0.9 / (lifetime * -np.expm1(-gate / lifetime)))
        return np.log(np.where(x >= 0, density + 0.1 / gate, 1.0).prod(1))

    def statistic(x, theta):
        here = likelihood(x, theta[:, :1])
        best = np.max([likelihood(x, t) for t in np.geomspace(0.2, 6, 8)], 0)
        return 2 * np.maximum(best - here, 0)

    bounds = {"lifetime": (0.2, 6.0), "produced": (3.0, 10.0), "accidentals": (0.0, 1.5)}
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic, "interest": 1}


@_problem
def mendel():
    """Causal effect by a Wald test on 6 weak and confounded genetic instruments."""
    relative = np.array([0.5, 0.7, 0.9, 1.0, 1.2, 1.5])

    def simulate(theta, rng):
        effect, strength, confounding, pleiotropy = _cols(theta)
        a, b, c = rng.standard_normal((3, len(theta), 6))
        exposure = strength * relative + a
        outcome = effect * exposure + confounding * a + np.sqrt(1 - confounding**2) * b
        return np.concatenate([exposure, outcome + pleiotropy * c], 1)

    def statistic(x, theta):
        exposure, outcome = x[:, :6], x[:, 6:]
        information = (exposure**2).sum(1)
        return ((exposure * outcome).sum(1) / information - theta[:, 0]) ** 2 * information

    bounds = {
        "effect": (-1.5, 1.5),
        "strength": (0.3, 4.0),
        "confounding": (-0.8, 0.8),
        "pleiotropy": (0.0, 0.8),
    }
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic, "interest": 1}
