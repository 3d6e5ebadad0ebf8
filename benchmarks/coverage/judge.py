"""A method's true coverage, by simulation at fixed θ. Figures are fractions, not points."""

from dataclasses import dataclass

import numpy as np

from benchmarks.coverage import sampling, truth
from benchmarks.coverage.hunt import least_coverage
from benchmarks.coverage.truth import LEVELS

PROBE_DRAWS = 2_000
#: A set's size is read at this many θ, each tested on this many observations.
SIZE_POINTS, SIZE_REPEATS = 10_000, 10


@dataclass(frozen=True)
class Figures:
    #: Mean |coverage − the exact test's| over probes and levels.
    error: float
    #: For each level: the mean coverage at the probes, and the least that the hunt found.
    mean: np.ndarray
    least: np.ndarray
    #: For each level, the mean share of the space of interest that a set holds.
    size: np.ndarray

    @property
    def shortfall(self):
        return LEVELS - self.least


def judge(problem, accepts):
    """Figures of any method, `accepts(x, theta of interest) -> (N, levels)` booleans.

    The error includes sampling noise, about 0.6 points for an exact method.
    """
    interest = sampling.interest(problem)

    def measure(points, draws, purpose):
        batches = sampling.simulations(problem, points, draws, purpose)
        accepted = np.concatenate([accepts(x, theta[:, :interest]) for x, theta in batches])
        return accepted.reshape(len(points), draws, len(LEVELS)).mean(1)

    probes = sampling.probes(problem)
    found = measure(probes, PROBE_DRAWS, "coverage")
    ordered = np.sort(truth.null_values(problem, probes, PROBE_DRAWS, "coverage"))
    tested, observations = _size_draws(problem)
    return Figures(
        error=abs(found - truth.reference(ordered)).mean(),
        mean=found.mean(0),
        least=least_coverage(problem, measure, probes, found),
        size=np.mean([accepts(x, tested).mean(0) for x in observations], 0),
    )


def judge_thresholds(problem, critical):
    """Figures of a method that accepts T ≤ `critical(theta) -> (N, levels)`; no nuisances.

    The error's sampling noise is about 0.2 points.
    """

    def measure(points, draws, purpose):
        ordered = np.sort(truth.null_values(problem, points, draws, purpose))
        return truth.coverage(ordered, critical(points))

    probes, ordered = sampling.probes(problem), truth.laws(problem)
    found = truth.coverage(ordered, critical(probes))
    tested, observations = _size_draws(problem)
    values = np.stack([sampling.evaluate(problem, x, tested) for x in observations])
    return Figures(
        error=abs(found - truth.reference(ordered)).mean(),
        mean=found.mean(0),
        least=least_coverage(problem, measure, probes, found),
        size=(values[..., None] <= critical(tested)).mean((0, 1)),
    )


def at_probes(problem, thresholds):
    """Error and worst shortfall of `thresholds (probes, levels)`, with no hunt."""
    ordered = truth.laws(problem)
    found = truth.coverage(ordered, thresholds)
    return abs(found - truth.reference(ordered)).mean(), (LEVELS - found).max()


def _size_draws(problem):
    """Uniform θ of interest, and batches of x from unrelated θ to test there."""
    rng = sampling.stream(problem, "size")
    tested = sampling.uniform(problem, SIZE_POINTS, rng)[:, : sampling.interest(problem)]
    sources = (sampling.design(problem, SIZE_POINTS, rng) for _ in range(SIZE_REPEATS))
    return tested, (problem.simulate(theta, rng) for theta in sources)
