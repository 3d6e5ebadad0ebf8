"""Exact coverage of galaxies with three times the noise: python -m benchmarks.conditions

The statistic ignores the noise, so it is σ² times a χ² with five degrees of freedom. The command
fails if the conditional coverage is further from the level than its binomial error allows.
"""

import numpy as np
from scipy.stats import chi2

import lf2i_lightning as lf
from lf2i_lightning.core.designs import lattice
from lf2i_lightning.tasks.galaxy import Galaxy
from tests.binomial import binomial

GALAXY, LEVEL = Galaxy(), 0.9


def misfit(x, theta):
    return ((x[:, :5].numpy() - GALAXY.magnitudes(theta.numpy())) ** 2).sum(1)


def exact_coverage(procedure: lf.Procedure) -> np.ndarray:
    """At 5 × 5 values of θ, and five of the targets' noise levels."""
    along = np.linspace(0, 1, 5)
    grid = lattice([along, along, np.geomspace(0.09, 0.27, 5)])
    theta, noise = GALAXY.space.from_unit(grid[:, :2]), grid[:, 2]
    x = np.column_stack([GALAXY.magnitudes(theta), noise])
    return chi2.cdf(procedure.critical_value(x, theta, LEVEL) / noise**2, 5)


def targets(count: int = 200) -> np.ndarray:
    rng = np.random.default_rng(0)
    theta, noise = GALAXY.space.from_unit(rng.random((count, 2))), rng.uniform(0.09, 0.27, count)
    return np.column_stack([rng.normal(GALAXY.magnitudes(theta), noise[:, None]), noise])


def require_nominal(procedure: lf.Procedure) -> None:
    coverage = exact_coverage(procedure)
    nearby = procedure.pairs / 3**3  # a third of each of the three axes
    assert coverage == binomial(LEVEL, nearby, among=len(coverage)), coverage.round(3)


def main() -> None:
    for conditions in ([], [5]):
        procedure = lf.calibrate(
            misfit, GALAXY.space, simulator=GALAXY.simulate, budget=200_000, conditions=conditions
        )
        coverage = exact_coverage(procedure)
        area = procedure.confidence_sets(targets(), LEVEL).size.mean()
        print(
            f"conditions={conditions}: lowest {coverage.min():.3f}, mean {coverage.mean():.3f}, "
            f"highest {coverage.max():.3f}; mean area {area:.3f}; verdict {procedure.verdict}"
        )
    require_nominal(procedure)


if __name__ == "__main__":
    main()
