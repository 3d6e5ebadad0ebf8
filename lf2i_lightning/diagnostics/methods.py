"""Ways of making sets, each reduced to which sets covered and how large they were."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lf2i_lightning.diagnostics.coverage import LocalCoverage
from lf2i_lightning.diagnostics.layout import Layout
from lf2i_lightning.diagnostics.sizes import Sizes

OURS = "LF2I"
CHI_SQUARED = "χ²"
PREDICTION = "Prediction"
#: Waldo's χ² sets are the prediction sets, m ± z√V.
PREDICTION_AND_CHI_SQUARED = "Prediction (χ²)"
CREDIBLE = "Credible"

DESCRIPTIONS = {
    OURS: "the calibrated confidence sets",
    CHI_SQUARED: "the same statistic with its large-sample χ² cut-off",
    PREDICTION: "the estimator's mean ± z standard deviations, or that ellipsoid",
    PREDICTION_AND_CHI_SQUARED: (
        "the estimator's mean ± z standard deviations, or that ellipsoid; "
        "these prediction sets are also Waldo's sets with the χ² cut-off"
    ),
    CREDIBLE: "the posterior's highest-density (HPD) sets",
}


@dataclass(frozen=True)
class Method:
    """`covered` is `(N, levels)`, and means something only in the rows `scored`."""

    description: str
    covered: np.ndarray
    scored: np.ndarray
    coverage: dict[float, LocalCoverage]
    sizes: dict[float, Sizes]

    @classmethod
    def on(
        cls,
        layout: Layout,
        levels: Sequence[float],
        description: str,
        rows: np.ndarray,
        covered: np.ndarray,
        sizes: Sequence[Sizes],
    ) -> "Method":
        """From `covered`, `(len(rows), levels)`, for the pairs numbered `rows`."""
        everywhere = np.zeros((len(layout.theta), len(levels)), bool)
        scored = np.zeros(len(layout.theta), bool)
        everywhere[rows], scored[rows] = covered, True
        coverage = {
            level: LocalCoverage(layout, column, level, scored)
            for level, column in zip(levels, everywhere.T, strict=True)
        }
        return cls(description, everywhere, scored, coverage, dict(zip(levels, sizes, strict=True)))

    def figures_at(self, level: float) -> dict[str, Any]:
        """The headline numbers."""
        local = self.coverage[level]
        return {
            **local.overall.as_dict(),
            "worst_coverage": local.worst.tally.coverage,
            "worst": {
                "where": local.worst.where,
                **local.worst.tally.as_dict(),
                "by_chance": local.worst.by_chance,
                "beyond_chance": local.worst.beyond_chance,
            },
            **self.sizes[level].as_dict(),
        }

    def curves_at(self, level: float) -> dict[str, Any]:
        local = self.coverage[level]
        return {
            name: {**local.curve(name).as_dict(), "size": self.sizes[level].curve(variable)}
            for name, variable in local.layout.variables.items()
        }


def headline_level(levels: Sequence[float]) -> float:
    """The level of figures that show just one."""
    return min(levels, key=lambda level: abs(level - 0.9))
