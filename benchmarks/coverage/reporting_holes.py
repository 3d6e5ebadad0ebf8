"""Held-out families whose measurement degrades in a small region that follows no axis."""

from functools import partial

import numpy as np

from benchmarks.coverage.holes import axes, hole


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


def ring(draw, dimensions):
    frame, centre = axes(draw, dimensions), draw.uniform(-0.2, 0.2, dimensions)
    radius = draw.uniform(0.55, 0.7)

    def distance(u):
        local = (u - centre) @ frame.T
        across = np.hypot(local[:, 0], local[:, 1]) - radius
        return np.hypot(across, np.linalg.norm(local[:, 2:], axis=1))

    return distance


def saddle(draw, dimensions):
    normal, first, second = axes(draw, dimensions)[:3]
    offset, twist = draw.uniform(-0.55, -0.3), draw.uniform(0.15, 0.25)
    return lambda u: abs(u @ normal - offset - twist * (u @ first) * (u @ second))


def dish(draw, dimensions):
    """A paraboloid of two dimensions, thin in all the others."""
    frame, centre = axes(draw, dimensions), draw.uniform(-0.2, 0.2, dimensions)
    bottom, bend = draw.uniform(0.35, 0.5), draw.uniform(0.7, 0.9)

    def distance(u):
        local = (u - centre) @ frame.T
        outward = np.hypot(local[:, 1], local[:, 2])
        across = (local[:, 0] + bottom - bend * outward**2) / np.hypot(1, 2 * bend * outward)
        return np.hypot(across, np.linalg.norm(local[:, 3:], axis=1))

    return distance


def hourglass(draw, dimensions):
    """A hyperboloid of one sheet and two dimensions, thin in all the others."""
    frame, centre = axes(draw, dimensions), draw.uniform(-0.2, 0.2, dimensions)
    waist, flare = draw.uniform(0.3, 0.4), draw.uniform(0.55, 0.75)

    def distance(u):
        local = (u - centre) @ frame.T
        radius = np.hypot(waist, flare * local[:, 0])
        slope = flare**2 * local[:, 0] / radius
        across = (np.hypot(local[:, 1], local[:, 2]) - radius) / np.hypot(1, slope)
        return np.hypot(across, np.linalg.norm(local[:, 3:], axis=1))

    return distance


def blur(draw, dimensions):
    """A gap in the detector worsens the resolution."""
    gain = draw.uniform(0.65, 0.85) / dimensions**0.4
    return lambda errors, depth, rng: errors * (1 + gain * depth)


def bias(draw, dimensions):
    """A blend pulls the estimate one way."""
    pull = axes(draw, dimensions)[0] * draw.uniform(1.15, 1.35) * dimensions**0.25
    return lambda errors, depth, rng: errors + np.sqrt(depth) * pull


def pile_up(draw, dimensions):
    """Now and then a second event overlaps, and adds an exponential amount in one direction."""
    rate, kick = draw.uniform(0.4, 0.5), axes(draw, dimensions)[0] * draw.uniform(6, 8)

    def degrade(errors, depth, rng):
        overlaps = rng.random(depth.shape) < rate * depth
        return errors + overlaps * rng.standard_exponential(depth.shape) * kick

    return degrade


def dropouts(draw, dimensions):
    """Each channel may lose its lock, and then reads anywhere in a wide window."""
    rate, window = draw.uniform(0.09, 0.12), draw.uniform(8, 11)

    def degrade(errors, depth, rng):
        lost = rng.random(errors.shape) < rate * depth
        return np.where(lost, rng.uniform(-window, window, errors.shape), errors)

    return degrade


# A family's place gives its number and seed, so a retired one leaves a None.
FAMILIES = [
    partial(hole, sheet, bias, 2, 0.04),
    partial(hole, shell, blur, 3, 0.0),
    None,
    partial(hole, sheet, blur, 4, 0.02),
    None,
    partial(hole, ball, bias, 6, 0.01, power=4),
    partial(hole, ring, pile_up, 4, 0.03, power=4),
    partial(hole, saddle, dropouts, 5, 0.02),
    None,
    partial(hole, dish, blur, 5, 0.03, power=4),
    partial(hole, hourglass, bias, 4, 0.02, power=4),
]
