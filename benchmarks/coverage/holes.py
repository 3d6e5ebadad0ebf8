"""Builds a problem with a hole from a shape and a fault, for either half of the benchmark.

A shape gives the distance from the hole's core, in the cube [−1, 1]ᵈ. A fault says what happens
to the measurement's errors there, at a depth that is 1 in the core and 0 far away.
"""

import numpy as np

#: The depth at which a θ-blind threshold starts to fall clearly short.
RIM = 0.2


def axes(draw, dimensions):
    """Orthonormal rows, of which the first leans on every parameter."""
    matrix = draw.standard_normal((dimensions, dimensions))
    matrix[:, 0] = draw.choice([-1, 1], dimensions) * draw.uniform(0.5, 1, dimensions)
    return np.linalg.qr(matrix)[0].T


def hole(shape, fault, dimensions, drift, draw, power=2):
    """Away from the hole, the resolution drifts smoothly by about `drift`.

    A compact shape takes `power=4`: with a Gaussian profile, its core would hold almost no volume.
    """
    low, span = draw.uniform(-2, 2, dimensions), 10 ** draw.uniform(-0.5, 1.5, dimensions)
    distance, degrade = shape(draw, dimensions), fault(draw, dimensions)
    response, slope = axes(draw, dimensions), axes(draw, dimensions)[0]
    resolution = draw.uniform(0.06, 0.14, dimensions)
    radius = np.quantile(distance(draw.uniform(-1, 1, (50_000, dimensions))), 0.043)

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
