"""Holes of the tuning half that no single quadratic follows."""

import numpy as np

from benchmarks.coverage.holes import axes, hole
from benchmarks.coverage.problem import Problem
from benchmarks.coverage.retired import outliers


def blobs(draw, dimensions):
    centres = draw.uniform(-0.6, 0.6, (3, dimensions))
    return lambda u: np.min([np.linalg.norm(u - centre, axis=1) for centre in centres], 0)


def ripple(draw, dimensions):
    frame, height = axes(draw, dimensions), draw.uniform(0.25, 0.35)

    def distance(u):
        across, along, other = (u @ frame[:3].T).T
        return abs(across - 0.2 - height * np.sin(3 * along) - 0.5 * height * np.cos(2.5 * other))

    return distance


def ring(draw, dimensions):
    frame, radius = axes(draw, dimensions), draw.uniform(0.6, 0.75)

    def distance(u):
        local = u @ frame.T
        around = np.linalg.norm(local[:, :2], axis=1) - radius
        return np.hypot(around, np.linalg.norm(local[:, 2:], axis=1))

    return distance


def cross(draw, dimensions):
    normals = axes(draw, dimensions)[:2]
    return lambda u: abs(u @ normals.T - [0.3, -0.2]).min(1)


def spiral(draw, dimensions):
    frame = axes(draw, dimensions)

    def distance(u):
        local = u @ frame.T
        angle = 3.5 * local[:, 0]
        return np.hypot(local[:, 1] - 0.45 * np.cos(angle), local[:, 2] - 0.45 * np.sin(angle))

    return distance


def wave(draw, dimensions):
    across, along = axes(draw, dimensions)[:2]
    height, frequency = draw.uniform(0.4, 0.5), draw.uniform(2.5, 3)
    return lambda u: abs(u @ across - 0.1 - height * np.sin(frequency * u @ along + 0.5))


def drape(draw, dimensions):
    return lambda u: abs(u[:, 0] - 0.5 * np.sin(3 * u[:, 1]) + 0.4 * u[:, 2] * u[:, 3])


def louder(draw, dimensions):
    excess = draw.uniform(0.4, 0.55)
    return lambda errors, depth, rng: errors * (1 + excess * depth)


def shifted(draw, dimensions):
    shift = draw.uniform(1.8, 2.2) * axes(draw, dimensions)[0]
    return lambda errors, depth, rng: errors + shift * depth


def _problem(number, shape, fault, dimensions, power):
    draw = np.random.default_rng([4, number])
    return Problem(shape.__name__, "hole", **hole(shape, fault, dimensions, 0.03, draw, power))


PROBLEMS = [
    _problem(0, blobs, louder, 4, 4),
    _problem(1, ripple, shifted, 4, 2),
    _problem(2, ring, outliers, 4, 4),
    _problem(3, cross, louder, 3, 2),
    _problem(4, spiral, shifted, 4, 4),
    _problem(5, wave, louder, 4, 2),
    _problem(6, drape, louder, 5, 2),
]
