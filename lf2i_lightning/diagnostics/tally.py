"""Counts of sets that covered, and how uncertain the resulting rates are."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Tally:
    """`hits` of `count` sets held the truth. Both are numbers, or arrays of one shape.

    >>> tally = Tally(90, 100)
    >>> float(tally.coverage), np.round(tally.band(), 3).tolist()
    (0.9, [0.826, 0.945])
    """

    hits: Any
    count: Any

    @classmethod
    def by(cls, part: np.ndarray, parts: int, covered: np.ndarray) -> "Tally":
        """One entry for each value of `part` below `parts`; rows at −1 belong to none."""
        hits = np.bincount(part + 1, covered, parts + 1)[1:]
        return cls(hits, np.bincount(part + 1, minlength=parts + 1)[1:])

    @property
    def coverage(self) -> np.ndarray:
        """NaN where nothing was counted."""
        return self.hits / np.where(self.count > 0, self.count, np.nan)

    def band(self, z: float = 1.96) -> tuple[np.ndarray, np.ndarray]:
        """Wilson's (k + z²/2 ± z √(k(1 − k/n) + z²/4)) / (n + z²), for k of n; by default 95%."""
        rate, total = self.coverage, self.count + z**2
        centre = (self.hits + z**2 / 2) / total
        half = z * np.sqrt(self.count * rate * (1 - rate) + z**2 / 4) / total
        return (centre - half).clip(0, rate), (centre + half).clip(rate, 1)

    @property
    def error(self) -> np.ndarray:
        """The standard error."""
        lower, upper = self.band(1.0)
        return (upper - lower) / 2

    def as_dict(self) -> dict[str, Any]:
        return {"coverage": self.coverage, "error": self.error, "count": self.count}
