"""A report section for stars: coverage over the Kiel diagram, and a Sun-like star's sets."""

from typing import Any

import numpy as np
import pandas as pd

from lf2i_lightning.core.pairs import take
from lf2i_lightning.diagnostics.diagnosis import Diagnosis
from lf2i_lightning.inference.procedure import Procedure
from lf2i_lightning.report.coverage import coverage_maps
from lf2i_lightning.report.observations import observation_figures
from lf2i_lightning.report.page import Section
from lf2i_lightning.report.wording import percent

# Teff in K, log g and [Fe/H]; and differences in them that count as equally far.
_SUN = np.array([5772, 4.44, 0.0])
_STEPS = np.array([200, 0.2, 0.2])


def stars(procedure: Procedure, diagnosis: Diagnosis, source: Any = None) -> Section:
    """The space's first parameters are Teff, log g and, if there is a third, [Fe/H]."""
    space, pairs, level = procedure.space, diagnosis.pairs, diagnosis.level
    kiel = coverage_maps(diagnosis, *space.names[:2])
    kiel.axes[0].invert_xaxis()  # the panels share their axes
    kiel.axes[0].invert_yaxis()

    # Chosen by its labels alone, so the star is no luckier than any other.
    known = min(len(space.names), len(_SUN))
    distances = np.linalg.norm((pairs.theta[:, :known] - _SUN[:known]) / _STEPS[:known], axis=1)
    row = distances.argmin(keepdims=True)
    x, theta = take(pairs.x, row), pairs.theta[row[0]]
    sets = procedure.confidence_sets(x, level)
    table = pd.DataFrame(
        {
            "parameter": space.interest,
            "label": theta[space.columns(space.interest)],
            "estimate": sets.estimate[0],
            "lower": sets.lower[0],
            "upper": sets.upper[0],
        }
    )
    star = observation_figures(procedure, x, diagnosis.levels, theta)
    figures = {"kiel_coverage": kiel} | {f"sun_like_{name}": one for name, one in star.items()}
    text = (
        f"Coverage of {percent(level)} sets over the Kiel diagram, with giants above and the main "
        "sequence below. Credible sets follow the training sample, and under-cover where it has "
        "few stars. The table and the other figures are for the held-out star most like the Sun; "
        "each interval is the projection of its joint set."
    )
    return Section("Stars", text, figures, table)
