"""Simulators that no default was chosen on, for `benchmarks.timing` and `benchmarks.joint_sets`."""

import numpy as np

TIMES = np.linspace(0, 6, 24)
SENSORS = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1], [0, 0]])


def flare(theta, rng):
    """Counts in 24 bins: a flare's height is of interest, and its decay and the sky are not."""
    height, decay, sky = theta.T[..., None]
    return rng.poisson(height * np.exp(-TIMES / decay) + sky)


def source(theta, rng):
    """Distances from five sensors in a plane, which can't tell above from below."""
    offsets = theta[:, None] - np.pad(SENSORS, [(0, 0), (0, 1)])
    return rng.normal(np.linalg.norm(offsets, axis=2), 0.05)


OVERRIDES = {
    "flare": ["task.bounds={height:[0,40],decay:[0.5,3],sky:[2,8]}", "task.interest=[height]"],
    "source": ["task.bounds={x:[-1,1],y:[-1,1],z:[-1,1]}"],
}
