"""What a hyperparameter search minimises."""

from typing import Any

import numpy as np

from lf2i_lightning.core.pairs import take
from lf2i_lightning.protocols import Source

# By the number of parameters of interest, as each one more makes a set far dearer.
_OBSERVATIONS = (4000, 1000, 250)


def objective(procedure: Any, source: Source, level: float) -> float | None:
    """The mean set size, on pairs that the final check didn't see. None unless it passed."""
    if procedure.verdict != "pass":
        return None
    pairs = source.diagnostics() if procedure.check.repaired else source.reserve()
    count = _OBSERVATIONS[min(len(procedure.space.interest), len(_OBSERVATIONS)) - 1]
    rows = np.sort(np.random.default_rng(0).permutation(len(pairs))[:count])
    if not len(rows):
        return None
    return float(np.nanmean(procedure.confidence_sets(take(pairs.x, rows), level).size))
