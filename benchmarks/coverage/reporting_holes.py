"""Held-out families whose measurement degrades in a small region that follows no axis.

A shape gives the distance from the hole's core, in the cube [−1, 1]ᵈ. A fault says what happens
to the measurement's errors there, at a depth that is 1 in the core and 0 far away.
"""

from functools import partial

import numpy as np

#: The depth at which a θ-blind threshold starts to fall clearly short.
RIM = 0.2


def axes(draw, dimensions):
    """Orthonormal rows, of which the first leans on every parameter."""
    matrix = draw.standard_normal((dimensions, dimensions))
    matrix[:, 0] = draw.choice([-1, 1], dimensions) * draw.uniform(0.5, 1, dimensions)
    return np.linalg.qr(matrix)[0].T


def slab(draw, dimensions):
    normal, offset = axes(draw, dimensions)[0], draw.uniform(0.3, 0.6)
    return lambda u: abs(u @ normal - offset)


def ball(draw, dimensions):
    centre = draw.uniform(-0.4, 0.4, dimensions)
    stretch = axes(draw, dimensions).T * draw.uniform(0.7, 1.3, dimensions)
    return lambda u: np.linalg.norm((u - centre) @ stretch, axis=1)


def shell(draw, dimensions):
    distance, radius = ball(draw, dimensions), draw.uniform(0.45, 0.6)
    return lambda u: abs(distance(u) - radius)


def sheet(draw, dimensions):
    normal, along = axes(draw, dimensions)[:2]
    offset, bend = draw.uniform(0.1, 0.4), draw.uniform(0.35, 0.55)
    return lambda u: abs(u @ normal - offset - bend * (u @ along) ** 2)


def tube(draw, dimensions):
    frame, centre = axes(draw, dimensions), draw.uniform(-0.25, 0.25, dimensions)
    sway = draw.uniform(0.15, 0.3)

    def distance(u):
        local = (u - centre) @ frame.T
        local[:, 1] -= sway * np.sin(2 * local[:, 0])
        return np.linalg.norm(local[:, 1:], axis=1)

    return distance


def blur(draw, dimensions):
    """A gap in the detector worsens the resolution."""
    gain = draw.uniform(0.65, 0.85) / dimensions**0.4
    return lambda errors, depth, rng: errors * (1 + gain * depth)


def bias(draw, dimensions):
    """A blend pulls the estimate one way."""
    pull = axes(draw, dimensions)[0] * draw.uniform(1.15, 1.35) * dimensions**0.25
    return lambda errors, depth, rng: errors + np.sqrt(depth) * pull


def outliers(draw, dimensions):
    """Some fits land on a wrong solution."""
    rate = draw.uniform(0.28, 0.36)
    return lambda errors, depth, rng: errors * (1 + 3 * (rng.random(depth.shape) < rate * depth))


def hole(shape, fault, dimensions, drift, draw):
    """Away from the hole, the resolution drifts smoothly by about `drift`."""
    low, span = draw.uniform(-2, 2, dimensions), 10 ** draw.uniform(-0.5, 1.5, dimensions)
    distance, degrade = shape(draw, dimensions), fault(draw, dimensions)
    response, slope = axes(draw, dimensions), axes(draw, dimensions)[0]
    resolution = draw.uniform(0.06, 0.14, dimensions)
    radius = np.quantile(distance(draw.uniform(-1, 1, (50_000, dimensions))), 0.043)
    # With a Gaussian profile, the core of a ball or a tube would hold almost no volume.
    power = 4 if shape in (ball, tube) else 2

    def depth(u):
        return RIM ** ((distance(u) / radius) ** power)

    def cube(theta):
        return 2 * (theta - low) / span - 1

    def mean(u):
        return (u + 0.1 * np.sin(2 * u)) @ response

    def simulate(theta, rng):
        u = cube(theta)
        errors = degrade(rng.standard_normal(u.shape), depth(u)[:, None], rng)
        return mean(u) + resolution * errors * (1 + drift * np.sin(1.5 * u @ slope))[:, None]

    def statistic(x, theta):
        return (((x - mean(cube(theta))) / resolution) ** 2).sum(1)

    def suspects(count, rng):
        u = rng.uniform(-1, 1, (400 * count, dimensions))
        weight = (depth(u) - RIM).clip(0) ** 2
        return low + span * (rng.choice(u, count, replace=False, p=weight / weight.sum()) + 1) / 2

    bounds = {f"p{i}": (float(low[i]), float(low[i] + span[i])) for i in range(dimensions)}
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic, "suspects": suspects}


FAMILIES = [
    partial(hole, sheet, bias, 2, 0.04),
    partial(hole, shell, blur, 3, 0.0),
    partial(hole, tube, outliers, 4, 0.03),
    partial(hole, sheet, blur, 4, 0.02),
    partial(hole, slab, outliers, 5, 0.02),
    partial(hole, ball, bias, 6, 0.01),
]
