"""The development half of the coverage benchmark: problems that a calibrator may be tuned on.

A family is a function of a seed that draws its ranges, shapes and directions. `lifetime`, `slab`,
`oscillation` and `search` have fixed numbers, so that earlier measurements of them stay comparable.
The statistics are imperfect on purpose: an exact pivot would leave a calibrator nothing to learn.
"""

from functools import partial

import numpy as np
from scipy.spatial import KDTree

from benchmarks.coverage import oddities, retired, samples, shapes, systematics
from benchmarks.coverage.problem import Problem


def _cube(dimensions):
    return {f"p{i}": (-1.0, 1.0) for i in range(dimensions)}


def _rotation(dimensions, rng):
    return np.linalg.qr(rng.standard_normal((dimensions, dimensions)))[0]


def _squared_norm(rows):
    return np.einsum("ij,ij->i", rows, rows)


# Pairs: 1 to 3 parameters, all of interest.


def lifetime():
    """Three decay times. The estimate is shrunk, so T's scale changes fastest at the lower face."""

    def simulate(theta, rng):
        return rng.exponential(theta, (len(theta), 3))

    def statistic(x, theta):
        return (0.7 * x.mean(1) + 0.6 - theta[:, 0]) ** 2

    return Problem("lifetime", "pairs", {"tau": (0.2, 8.0)}, simulate, statistic)


def flux(seed):
    """A flux over four decades: T passes from additive noise to a gain error that it ignores."""
    draw = np.random.default_rng(seed)
    low = 10 ** draw.uniform(-2.2, -1.8)
    high, floor, gain = 1e4 * low, draw.uniform(0.05, 0.15), draw.uniform(0.2, 0.35)

    def simulate(theta, rng):
        shape = (len(theta), 4)
        return theta * rng.lognormal(0, gain, shape) + rng.normal(0, floor, shape)

    def statistic(x, theta):
        return (x.mean(1) - theta[:, 0]) ** 2 / (floor**2 + 0.1 * theta[:, 0])

    def design(count, rng):
        return low * (high / low) ** rng.random((count, 1))

    return Problem("flux", "pairs", {"flux": (low, high)}, simulate, statistic, design=design)


def width(seed):
    """A width over three decades. The design is uniform, so the lowest holds 1% of the pairs."""
    draw = np.random.default_rng(seed)
    low = draw.uniform(0.03, 0.08)
    resolution = low * draw.uniform(6, 12)

    def simulate(theta, rng):
        return np.hypot(theta, resolution) * rng.standard_normal((len(theta), 8))

    def statistic(x, theta):
        # Forgetting the resolution matters only where the pairs are scarce.
        return np.log((x**2).mean(1) / theta[:, 0] ** 2) ** 2

    return Problem("width", "pairs", {"width": (low, 1e3 * low)}, simulate, statistic)


def gamma(seed):
    """Shape and scale from six draws, by log moments that are right only for a large shape."""
    draw = np.random.default_rng(seed)
    bounds = {
        "shape": (draw.uniform(0.4, 0.6), draw.uniform(5, 8)),
        "scale": (draw.uniform(0.3, 0.6), draw.uniform(3, 6)),
    }

    def simulate(theta, rng):
        return rng.gamma(theta[:, :1], theta[:, 1:], (len(theta), 6))

    def statistic(x, theta):
        shape, scale = theta.T
        logs = np.log(x)
        location = 6 * shape * (logs.mean(1) - np.log(shape * scale)) ** 2
        return location + 2.5 * np.log(shape * logs.var(1, ddof=1)) ** 2

    return Problem("gamma", "pairs", bounds, simulate, statistic)


def rare(seed):
    """One small count: T has few values, and its quantiles are a sawtooth in the signal."""
    draw = np.random.default_rng(seed)
    background, most = draw.uniform(0.3, 1), draw.uniform(6, 10)

    def simulate(theta, rng):
        return rng.poisson(theta + background).astype(float)

    def statistic(x, theta):
        return (x[:, 0] - background - theta[:, 0]) ** 2 / (x[:, 0] + 1)

    return Problem("rare", "pairs", {"signal": (0.0, most)}, simulate, statistic)


def efficiency(seed):
    """Events that pass and fail a cut. T is rounded, so it ties across θ as well as across x."""
    draw = np.random.default_rng(seed)
    bounds = {"rate": (draw.uniform(1, 2), draw.uniform(10, 16)), "efficiency": (0.03, 0.97)}

    def expected(theta):
        return theta[:, :1] * np.c_[theta[:, 1], 1 - theta[:, 1]]

    def simulate(theta, rng):
        return rng.poisson(expected(theta)).astype(float)

    def statistic(x, theta):
        return np.abs(x - expected(theta).round()).sum(1)

    return Problem("efficiency", "pairs", bounds, simulate, statistic)


def spectrum(seed):
    """A power law in 30 bins. Neyman's χ² goes wrong as the far bins empty."""
    draw = np.random.default_rng(seed)
    log_energy = np.linspace(0, draw.uniform(1.8, 2.4), 30)
    bounds = {"height": (draw.uniform(4, 8), draw.uniform(50, 80)), "index": (0.3, 2.5)}

    def expected(theta):
        return theta[:, :1] * np.exp(-theta[:, 1:] * log_energy)

    def simulate(theta, rng):
        return rng.poisson(expected(theta)).astype(float)

    def statistic(x, theta):
        return ((x - expected(theta)) ** 2 / x.clip(1)).sum(1)

    return Problem("spectrum", "pairs", bounds, simulate, statistic)


def tails(seed):
    """Student's t down to nearly Cauchy, with a statistic that trusts the sample mean."""
    draw = np.random.default_rng(seed)
    bounds = {
        "location": (-3.0, 3.0),
        "scale": (draw.uniform(0.4, 0.7), draw.uniform(2, 3)),
        "freedom": (draw.uniform(1.1, 1.4), draw.uniform(6, 10)),
    }

    def simulate(theta, rng):
        return theta[:, :1] + theta[:, 1:2] * rng.standard_t(theta[:, 2:], (len(theta), 10))

    def statistic(x, theta):
        z = (x - theta[:, :1]) / theta[:, 1:2]
        spread = np.log(np.abs(z).mean(1) / (0.8 + 1 / theta[:, 2]))
        return 10 * (z.mean(1) ** 2 + spread**2)

    return Problem("tails", "pairs", bounds, simulate, statistic)


def series(seed):
    """An AR(1) series. T treats the steps as independent, and fails towards a unit root."""
    draw = np.random.default_rng(seed)
    steps = int(draw.integers(40, 61))
    bounds = {"mean": (-2.0, 2.0), "memory": (draw.uniform(-0.7, -0.4), draw.uniform(0.93, 0.97))}

    def simulate(theta, rng):
        mean, memory = theta.T
        path = rng.standard_normal((steps, len(theta)))
        path[0] /= np.sqrt(1 - memory**2)  # Stationary from the first step.
        for step in range(1, steps):
            path[step] += memory * path[step - 1]
        return np.ascontiguousarray((mean + path).T)

    def statistic(x, theta):
        mean = x.mean(1)
        centred = x - mean[:, None]
        memory = (centred[:, 1:] * centred[:, :-1]).sum(1) / _squared_norm(centred)
        return steps * ((mean - theta[:, 0]) ** 2 / x.var(1) + (memory - theta[:, 1]) ** 2)

    return Problem("series", "pairs", bounds, simulate, statistic)


def exposure(seed):
    """Twelve counts share one random exposure, which no bin shows alone and Pearson's χ² omits."""
    draw = np.random.default_rng(seed)
    position, concentration = np.linspace(-1, 1, 12), draw.uniform(8, 16)
    bounds = {"rate": (draw.uniform(0.8, 1.5), draw.uniform(30, 50)), "slope": (-1.5, 1.5)}

    def expected(theta):
        return theta[:, :1] * np.exp(theta[:, 1:] * position)

    def simulate(theta, rng):
        shared = rng.gamma(concentration, 1 / concentration, (len(theta), 1))
        return rng.poisson(shared * expected(theta)).astype(float)

    def statistic(x, theta):
        mean = expected(theta)
        return ((x - mean) ** 2 / mean).sum(1)

    return Problem("exposure", "pairs", bounds, simulate, statistic)


def pulse(seed):
    """A pulse in 80 samples, weighed by three moments that ignore its own shot noise."""
    draw = np.random.default_rng(seed)
    time, shot = np.linspace(-1, 1, 80), draw.uniform(0.6, 1.2)
    moments = np.linalg.qr(np.vander(time, 3, increasing=True))[0]
    bounds = {
        "height": (0.5, draw.uniform(8, 14)),
        "arrival": (-0.9, 0.9),
        "duration": (draw.uniform(0.04, 0.07), draw.uniform(0.3, 0.5)),
    }

    def expected(theta):
        return theta[:, :1] / (1 + ((time - theta[:, 1:2]) / theta[:, 2:]) ** 2)

    def simulate(theta, rng):
        mean = expected(theta)
        return mean + np.sqrt(1 + shot * mean) * rng.standard_normal(mean.shape)

    def statistic(x, theta):
        return _squared_norm((x - expected(theta)) @ moments)

    return Problem("pulse", "pairs", bounds, simulate, statistic)


def limit(seed):
    """An upper limit on a line. T is 0 half of the time, and always when there is no signal."""
    draw = np.random.default_rng(seed)
    energy, resolution = np.linspace(0, 1, 10), draw.uniform(0.08, 0.14)
    background = draw.uniform(15, 25) * np.exp(-draw.uniform(3.5, 4.5) * energy)
    bounds = {"strength": (0.0, draw.uniform(6, 10)), "position": (0.1, 0.9)}

    def line(theta):
        return np.exp(-0.5 * ((energy - theta[:, 1:]) / resolution) ** 2)

    def simulate(theta, rng):
        return rng.poisson(background + theta[:, :1] * line(theta)).astype(float)

    def statistic(x, theta):
        # The weights leave out the signal's variance, which dominates where the background is low.
        shape = line(theta)
        information = (shape**2 / background).sum(1)
        estimate = ((x / background - 1) * shape).sum(1) / information
        return information * (theta[:, 0] - estimate.clip(0)).clip(0) ** 2

    return Problem("limit", "pairs", bounds, simulate, statistic)


# Holes: T's law is the same everywhere, but for a small region that follows no axis.


def _inside(distance, reach, dimensions, count, rng):
    """Draw uniformly from the part of the cube within `reach` of a hole's core."""
    found = np.empty((0, dimensions))
    while len(found) < count:
        theta = rng.uniform(-1, 1, (20_000, dimensions))
        found = np.r_[found, theta[distance(theta) < reach]]
    return found[:count]


def _hole(name, dimensions, distance, draw, *, excess=0.0, bias=0.0):
    """A Gaussian location whose noise grows by `excess`, or whose estimate moves by `bias` sigmas.

    The hole is where the effect has over half its height, and is sized to fill 3.5% to 5.5% of the
    cube. Its profile is flatter than a Gaussian, whose skirt would fill most of five dimensions.
    """
    noise, direction = 0.1, _rotation(dimensions, draw)[0]
    sample = draw.uniform(-1, 1, (100_000, dimensions))
    reach = np.quantile(distance(sample), draw.uniform(0.035, 0.055))

    def depth(theta):
        return np.exp2(-((distance(theta) / reach) ** 4))[:, None]

    def simulate(theta, rng):
        spread = noise * (1 + excess * depth(theta)) if excess else noise
        return theta + spread * rng.standard_normal(theta.shape)

    def statistic(x, theta):
        # A biased statistic leaves no trace in x, so no model of the simulator can reveal it.
        offset = noise * bias * depth(theta) * direction if bias else 0
        return _squared_norm(x + offset - theta)

    suspects = partial(_inside, distance, reach, dimensions)
    return Problem(name, "hole", _cube(dimensions), simulate, statistic, suspects=suspects)


def slab():
    """Up to 60% more noise in a thin, oblique slab of six dimensions."""
    normal, thickness = np.array([1, -1, 1, 1, -1, 1]) / np.sqrt(6), 0.06

    def distance(theta):
        return np.abs(theta @ normal - 0.25)

    def simulate(theta, rng):
        spread = 0.1 * (1 + 0.6 * np.exp(-((distance(theta) / thickness) ** 2)))
        return theta + spread[:, None] * rng.standard_normal(theta.shape)

    def statistic(x, theta):
        return _squared_norm(x - theta)

    suspects = partial(_inside, distance, thickness * np.sqrt(np.log(2)), 6)
    return Problem("slab", "hole", _cube(6), simulate, statistic, suspects=suspects)


def sheet(seed):
    """More noise along a saddle in four dimensions, which no flat window can follow."""
    draw = np.random.default_rng(seed)
    axes, offset = _rotation(4, draw), draw.uniform(-0.2, 0.2)
    curvature = draw.uniform(0.4, 0.8, 3) * [1, -1, 1]

    def distance(theta):
        turned = theta @ axes
        return np.abs(turned[:, 0] - offset - turned[:, 1:] ** 2 @ curvature)

    return _hole("sheet", 4, distance, draw, excess=draw.uniform(0.5, 0.7))


def ball(seed):
    """More noise in an off-centre ball in five dimensions."""
    draw = np.random.default_rng(seed)
    centre = draw.uniform(-0.4, 0.4, 5)

    def distance(theta):
        return np.sqrt(_squared_norm(theta - centre))

    return _hole("ball", 5, distance, draw, excess=draw.uniform(0.4, 0.6))


def shell(seed):
    """The statistic is biased on a thin sphere in three dimensions, and sound within it."""
    draw = np.random.default_rng(seed)
    centre, radius = draw.uniform(-0.25, 0.25, 3), draw.uniform(0.55, 0.7)

    def distance(theta):
        return np.abs(np.sqrt(_squared_norm(theta - centre)) - radius)

    return _hole("shell", 3, distance, draw, bias=draw.uniform(1.8, 2.2))


def tube(seed):
    """Both more noise and a bias, around a helix that crosses three dimensions obliquely."""
    draw = np.random.default_rng(seed)
    axes, radius = _rotation(3, draw), draw.uniform(0.3, 0.45)
    twist, phase = draw.uniform(2, 3), draw.uniform(0, 2 * np.pi)

    def distance(theta):
        along, across, up = (theta @ axes).T
        angle = twist * along + phase
        return np.hypot(across - radius * np.cos(angle), up - radius * np.sin(angle))

    excess, bias = draw.uniform(0.25, 0.4), draw.uniform(1, 1.4)
    return _hole("tube", 3, distance, draw, excess=excess, bias=bias)


def oscillation():
    """Feldman and Cousins's neutrino search in five energy bins, by log10 of sin²2θ and of Δm²."""
    bounds = {"mixing": (-3.5, -1.0), "mass": (0.0, 3.0)}
    masses = np.linspace(0, 3, 1201)
    phase = 1.27 * np.linspace(0.6, 1, 60)[:, None] / np.linspace(10, 60, 300).reshape(5, 1, 60)
    full_mixing = 1e4 * np.array([(np.sin(10**mass * phase) ** 2).mean((1, 2)) for mass in masses])

    def expected(theta):
        shape = np.stack([np.interp(theta[:, 1], masses, column) for column in full_mixing.T], 1)
        return 100 + 10 ** theta[:, :1] * shape

    # Root counts have unit variance, so the best fit on a grid is a nearest neighbour. The grid is
    # a thin sheet: along its principal axes, a tree's boxes fit it closely and prune far more.
    mixings = 10 ** np.linspace(*bounds["mixing"], 40)
    grid = 2 * np.sqrt(100 + mixings[:, None, None] * full_mixing[::12]).reshape(-1, 5)
    axes = np.linalg.eigh(np.cov(grid.T))[1]
    tree = KDTree(grid @ axes, leafsize=64, balanced_tree=False)

    def simulate(theta, rng):
        return rng.poisson(expected(theta)).astype(float)

    def statistic(x, theta):
        roots = 2 * np.sqrt(x)
        best = tree.query(roots @ axes)[0] ** 2
        return (_squared_norm(roots - 2 * np.sqrt(expected(theta))) - best).clip(0)

    def suspects(count, rng):
        # Near the edge of sensitivity, the fast wiggles give the fit many ways to chase noise.
        return rng.uniform([-2.5, 1.5], [-2.0, 3.0], (count, 2))

    return Problem("oscillation", "hole", bounds, simulate, statistic, suspects=suspects)


# Nuisances: x constrains them, but T's law still depends on them.


def search():
    """An upper limit from eight bins, with twelve systematics that are each measured once."""
    bounds = {"mu": (0.0, 5.0)} | {f"alpha{i}": (-3.0, 3.0) for i in range(12)}
    signal = np.array([0.5, 1, 2, 4, 6, 6, 4, 2])
    background = np.array([120.0, 80, 50, 30, 18, 10, 6, 3])
    bins = np.arange(8)
    shared = [np.full(8, 0.1), np.linspace(-0.1, 0.1, 8), 0.05 * np.cos(bins), 0.05 * np.sin(bins)]
    effects = np.vstack([*shared, 0.08 * np.eye(8)])

    # Generalised least squares on root counts, with weights fixed at μ = 1 and no pull.
    nominal = np.sqrt(signal + background)
    response = effects * background / nominal
    weights = np.linalg.solve(np.eye(8) + response.T @ response, signal / nominal)

    def simulate(theta, rng):
        mu, pulls = theta[:, :1], theta[:, 1:]
        counts = rng.poisson(mu * signal + background * np.exp(pulls @ effects))
        return np.c_[counts, pulls + rng.standard_normal(pulls.shape)]

    def statistic(x, theta):
        observed = 2 * np.sqrt(x[:, :8] + 0.25)
        measured = background * np.exp(x[:, 8:] @ effects)

        def squared_deficit(mean):
            root = np.sqrt(mean)
            variance = weights @ weights + _squared_norm((weights * measured / root) @ effects.T)
            return np.minimum((observed - 2 * root) @ weights, 0) ** 2 / variance

        # As in q̃μ, a deficit that the background alone would show too does not count against μ.
        return squared_deficit(theta[:, :1] * signal + measured) - squared_deficit(measured)

    return Problem("search", "nuisances", bounds, simulate, statistic, interest=1)


def onoff(seed):
    """On and Off counts. T's variance leaves out the Off count's, so it grows with background."""
    draw = np.random.default_rng(seed)
    ratio = draw.uniform(0.7, 1.5)
    bounds = {"signal": (0.0, draw.uniform(15, 25)), "background": (0.5, draw.uniform(15, 25))}

    def simulate(theta, rng):
        signal, background = theta.T
        return rng.poisson(np.c_[signal + background, ratio * background]).astype(float)

    def statistic(x, theta):
        on, off = x.T
        return (on - off / ratio - theta[:, 0]) ** 2 / (on + 1)

    return Problem("onoff", "nuisances", bounds, simulate, statistic, interest=1)


def unstudentised(seed):
    """A mean in the plane with unknown variance. T is not studentised: the widest noise decides."""
    draw = np.random.default_rng(seed)
    size = int(draw.integers(5, 9))
    sigma = (draw.uniform(0.4, 0.6), draw.uniform(2, 3))
    bounds = {"east": (-3.0, 3.0), "north": (-3.0, 3.0), "sigma": sigma}

    def simulate(theta, rng):
        centre = np.tile(theta[:, :2], size)
        return centre + theta[:, 2:] * rng.standard_normal(centre.shape)

    def statistic(x, theta):
        return size * _squared_norm(x.reshape(len(x), size, 2).mean(1) - theta[:, :2])

    return Problem("unstudentised", "nuisances", bounds, simulate, statistic, interest=2)


def channels(seed):
    """An upper limit from five channels, each with a control region that T takes as exact."""
    draw = np.random.default_rng(seed)
    signal, ratios = draw.uniform(0.5, 2.5, 5), draw.uniform(1, 3, 5)
    typical = 10 ** draw.uniform(0.4, 1.4, 5)
    weights = signal / typical
    bounds = {"mu": (0.0, draw.uniform(6, 10))} | {
        f"background{i}": (0.4 * level, 2 * level) for i, level in enumerate(typical.tolist())
    }

    def simulate(theta, rng):
        mu, background = theta[:, :1], theta[:, 1:]
        return rng.poisson(np.c_[mu * signal + background, ratios * background]).astype(float)

    def statistic(x, theta):
        expected = theta[:, :1] * signal + x[:, 5:] / ratios
        deficit = ((expected - x[:, :5]) @ weights).clip(0)
        return deficit**2 / ((theta[:, :1] * signal + typical) @ weights**2)

    return Problem("channels", "nuisances", bounds, simulate, statistic, interest=1)


PROBLEMS: list[Problem] = [
    lifetime(),
    flux(1),
    width(2),
    gamma(3),
    rare(4),
    efficiency(5),
    spectrum(6),
    tails(7),
    series(8),
    exposure(9),
    pulse(10),
    limit(11),
    slab(),
    oscillation(),
    sheet(12),
    ball(13),
    shell(14),
    tube(15),
    search(),
    onoff(16),
    unstudentised(17),
    channels(18),
    *oddities.PROBLEMS,
    *samples.PROBLEMS,
    *shapes.PROBLEMS,
    *systematics.PROBLEMS,
    *retired.PROBLEMS,
]
