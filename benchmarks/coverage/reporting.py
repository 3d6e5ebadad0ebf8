"""The held-out problems: for reporting only. Whoever tunes the calibrator reads no `reporting*`.

The names say nothing, so that tables and caches give nothing away.
"""

import numpy as np

from benchmarks.coverage import reporting_holes, reporting_nuisances, reporting_pairs
from benchmarks.coverage.problem import Problem

# A family takes a seeded generator, and returns the other fields of a Problem.
FAMILIES = {
    "pairs": reporting_pairs.FAMILIES,
    "hole": reporting_holes.FAMILIES,
    "nuisances": reporting_nuisances.FAMILIES,
}

PROBLEMS: list[Problem] = [
    Problem(f"held-{kind}-{number:02}", kind, **family(np.random.default_rng([7130, k, number])))
    for k, (kind, families) in enumerate(FAMILIES.items())
    for number, family in enumerate(families, 1)
    if family is not None
]
