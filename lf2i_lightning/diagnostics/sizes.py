"""The sizes of a method's sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lf2i_lightning.diagnostics.variables import Variable


@dataclass(frozen=True)
class Sizes:
    """The measure `(M,)` of the sets of pairs `rows`, and their limits' `widths`, by parameter."""

    rows: np.ndarray
    size: np.ndarray
    widths: dict[str, np.ndarray]
    #: How many of them left out a true θ that the test accepts: pieces that the search lost.
    lost: int = 0

    @classmethod
    def join(cls, parts: Sequence["Sizes"]) -> "Sizes":
        return cls(
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.size for part in parts]),
            {
                name: np.concatenate([part.widths[name] for part in parts])
                for name in parts[0].widths
            },
            sum(part.lost for part in parts),
        )

    def curve(self, variable: Variable) -> dict[str, np.ndarray]:
        """The mean size in each bin, with its standard error."""
        bins = variable.bins[self.rows]
        parts = [_mean(self.size[bins == index]) for index in range(len(variable))]
        return {key: np.array([part[key] for part in parts]) for key in parts[0]}

    def as_dict(self) -> dict[str, Any]:
        mean = _mean(self.size)
        return {
            "mean_size": mean["mean"],
            "mean_size_error": mean["error"],
            "median_size": _median(self.size),
            "median_widths": {name: _median(width) for name, width in self.widths.items()},
            "size_count": mean["count"],
            "lost_count": self.lost,
            "empty_count": (self.size == 0).sum(),
        }


def _mean(values: np.ndarray) -> dict[str, float]:
    values = values[np.isfinite(values)]
    count = len(values)
    return {
        "mean": values.mean() if count else np.nan,
        "error": values.std(ddof=1) / np.sqrt(count) if count > 1 else np.nan,
        "count": count,
    }


def _median(values: np.ndarray) -> float:
    values = values[np.isfinite(values)]
    return float(np.median(values)) if len(values) else np.nan
