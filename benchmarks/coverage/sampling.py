"""Seeded draws from a problem, the same for every method."""

import hashlib
import zlib

import numpy as np

PAIRS = {"pairs": 30_000, "hole": 100_000}
#: Rows simulated at once, which bounds the memory that wide x takes.
BATCH = 20_000


def stream(problem, purpose):
    """A generator of its own for each problem and purpose."""
    return np.random.default_rng(zlib.crc32(f"{problem.name}/{purpose}".encode()))


def limits(problem):
    return np.array(list(problem.bounds.values()), float).T


def interest(problem):
    return problem.interest or len(problem.bounds)


def uniform(problem, count, rng):
    return rng.uniform(*limits(problem), (count, len(problem.bounds)))


def design(problem, count, rng):
    return problem.design(count, rng) if problem.design else uniform(problem, count, rng)


def evaluate(problem, x, theta):
    """T, given rows of all parameters or of those of interest."""
    return problem.statistic(np.asarray(x, float), theta[:, : interest(problem)])


def pairs(problem, seed):
    """The labelled pairs that a method learns from."""
    rng = stream(problem, f"pairs {seed}")
    theta = design(problem, PAIRS[problem.kind], rng)
    return theta, problem.simulate(theta, rng)


def simulations(problem, points, draws, purpose):
    """Batches `(x, theta)`, with `draws` consecutive rows at each point."""
    rng, step = stream(problem, purpose), max(1, BATCH // draws)
    for start in range(0, len(points), step):
        theta = points[start : start + step].repeat(draws, 0)
        yield problem.simulate(theta, rng), theta


def probes(problem):
    """200 points from the design, of which 30 are moved to a face and up to 10 to corners."""
    rng, edges = stream(problem, "probes"), limits(problem)
    points, dimensions = design(problem, 200, rng), len(problem.bounds)
    corners = rng.choice(2**dimensions, min(10, 2**dimensions), replace=False)
    axes = np.arange(dimensions)
    points[: len(corners)] = edges[(corners[:, None] >> axes) & 1, axes]
    if dimensions > 1:  # In one dimension, the faces are the corners.
        faces = np.resize(rng.permutation(2 * dimensions), 30)
        points[np.arange(10, 40), faces // 2] = edges[faces % 2, faces // 2]
    return points


def fingerprint(problem):
    """Changes when the problem does, so that no cache outlives it."""
    rng = stream(problem, "fingerprint")
    theta = design(problem, 2_000, rng)
    values = evaluate(problem, problem.simulate(theta, rng), theta)
    # Rounded, because the last digits differ between machines.
    summary = f"{np.arcsinh(values).mean():.7g} {probes(problem).sum():.7g}"
    return hashlib.sha256(summary.encode()).hexdigest()[:8]
