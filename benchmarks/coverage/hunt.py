"""The search for the θ where a method covers least."""

import numpy as np

from benchmarks.coverage import sampling
from benchmarks.coverage.truth import DRAWS

#: The size of the perturbations in each round, as a share of the design along each axis.
STEPS = (0.15, 0.06, 0.02)
ROUND_DRAWS = 2_000


def worst(found, count):
    """Indices of the `count` lowest rows at each level."""
    return np.unique(found.argsort(0, kind="stable")[:count])


def perturb(problem, points, step, rng):
    """Steps in the design's marginal ranks, so that a range over decades is searched evenly."""
    ranks = np.linspace(0, 1, 101)
    marginals = np.quantile(sampling.design(problem, 10_000, rng), ranks, axis=0)
    marginals[[0, -1]] = sampling.limits(problem)
    moved = []
    for values, marginal in zip(points.T, marginals.T, strict=True):
        rank = np.interp(values, marginal, ranks) + rng.normal(0, step, len(points))
        moved.append(np.interp(rank, ranks, marginal))
    return np.stack(moved, 1)


def least_coverage(problem, measure, points, found):
    """The least coverage at each level, starting from `points` whose coverage was `found`.

    `measure(points, draws, purpose) -> (points, levels)` simulates afresh.
    """

    def extended(new, purpose):
        return np.vstack([points, new]), np.vstack([found, measure(new, ROUND_DRAWS, purpose)])

    # A rough look at many more points, which earns the worst of them a closer one.
    rng = sampling.stream(problem, "scouts")
    scouts = sampling.design(problem, 120 if problem.suspects else 240, rng)
    if problem.suspects:
        scouts = np.vstack([scouts, problem.suspects(120, rng).clip(*sampling.limits(problem))])
    points, found = extended(scouts[worst(measure(scouts, 400, "scouting"), 8)], "scouted")

    for step in STEPS:
        parents = points[np.resize(worst(found, 3), 30)]
        children = perturb(problem, parents, step, sampling.stream(problem, f"steps {step}"))
        points, found = extended(children, f"round {step}")

    # The lowest of many noisy figures is too low: one set of fresh draws picks each level's
    # worst point, and another measures it.
    finalists = points[worst(found, 5)]
    picked = measure(finalists, DRAWS // 2, "semifinal").argmin(0)
    return measure(finalists[picked], DRAWS, "final").diagonal()
