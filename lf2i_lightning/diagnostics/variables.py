"""The quantities that coverage is shown against, and their bins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lf2i_lightning.core.axes import Axis

_MAX_DISTINCT = 20
_COARSE_BINS = 5
_DECADE = 10


@dataclass(frozen=True)
class Variable:
    """A parameter, a condition or the dataset size, with its value for every pair.

    A discrete variable has one bin for each value, and a categorical one has `labels` too.
    """

    name: str
    values: np.ndarray
    edges: np.ndarray
    centres: np.ndarray
    discrete: bool = False
    labels: Sequence[str] | None = None
    #: Whether it spans decades, and is best drawn on a logarithmic axis.
    logarithmic: bool = False
    #: Whether its values are whole, so that edges lie halfway between two.
    integer: bool = False

    @classmethod
    def categorical(cls, name: str, values: np.ndarray, labels: Sequence[str]) -> "Variable":
        points = np.arange(len(labels), dtype=np.float64)
        return cls(name, values, np.r_[points - 0.5, points[-1] + 0.5], points, True, labels)

    @classmethod
    def numeric(cls, name: str, values: np.ndarray, axis: Axis | None = None) -> "Variable":
        """Bins of equal width on `axis`, or of equal count if some would be nearly empty."""
        known = values[np.isfinite(values)]
        points = np.unique(known) if len(known) else np.zeros(1)
        if len(points) == 1 or len(points) <= min(_MAX_DISTINCT, len(known) // 2):
            middles = (points[1:] + points[:-1]) / 2
            return cls(name, values, np.r_[points[0], middles, points[-1]], points, True)
        bins = (2, 5, 10, 20)[np.searchsorted([100, 500, 10_000], len(known), "right")]
        axis = replace(axis, knots=None) if axis else Axis(name, *points[[0, -1]])
        shares = np.linspace(0, 1, bins + 1)

        def as_edges(places: np.ndarray) -> np.ndarray:
            return np.unique(np.floor(places) + 0.5 if axis.integer else places)

        edges = as_edges(axis.from_unit(shares, rounded=False))
        if np.histogram(known, edges)[0].min() >= len(known) / bins / 4:
            unit = axis.to_unit(edges)
            centres = axis.from_unit((unit[1:] + unit[:-1]) / 2, rounded=False)
            return cls(name, values, edges, centres, logarithmic=axis.log, integer=axis.integer)
        edges = as_edges(np.r_[points[0] - axis.integer, np.quantile(known, shares[1:])])
        ranks = np.searchsorted(np.sort(known), edges[:-1])
        middles = (ranks + np.r_[ranks[1:], len(known)]) // 2
        centres = np.sort(known)[middles]
        skewed = points[0] > 0 and np.quantile(known, 0.99) > _DECADE * np.median(known)
        logarithmic = bool(skewed or axis.log)
        return cls(name, values, edges, centres, logarithmic=logarithmic, integer=axis.integer)

    def __len__(self) -> int:
        return len(self.centres)

    @cached_property
    def bins(self) -> np.ndarray:
        """The bin of each pair: the nearest for a value out of range, −1 for a missing one."""
        index = np.searchsorted(self.edges[1:-1], self.values, "right")
        return np.where(np.isfinite(self.values), index, -1)

    def coarse(self) -> "Variable":
        """With bins merged, so that the cells of two variables still hold enough pairs."""
        if self.discrete:
            return self
        edges = np.r_[self.edges[: -1 : math.ceil(len(self) / _COARSE_BINS)], self.edges[-1]]
        return replace(self, edges=edges, centres=(edges[1:] + edges[:-1]) / 2)

    def text(self, value: float, extra_digits: int = 0) -> str:
        """`value`, with the digits that it takes to tell the bins apart."""
        if self.labels is not None:
            return self.labels[int(value)]
        if self.integer:
            return f"{value:.0f}"
        nearest = np.searchsorted(self.edges[1:-1], value)
        width = np.diff(self.edges)[nearest] or 1.0
        digits = math.ceil(math.log10(max(abs(value) / width, 1))) + 2
        digits = max(digits, 3) + extra_digits
        return f"{float(f'{value:.{digits}g}'):.{max(digits, 6)}g}"

    def describe(self, index: int) -> str:
        if self.discrete:
            return f"{self.name} = {self.text(self.centres[index])}"
        lower, upper = self.edges[index : index + 2] + self.integer * np.array([0.5, -0.5])
        return f"{self.text(lower)} ≤ {self.name} ≤ {self.text(upper)}"

    def as_dict(self) -> dict[str, Any]:
        return {
            "edges": self.edges,
            "centres": self.centres,
            "discrete": self.discrete,
            "logarithmic": self.logarithmic,
            "labels": self.labels,
        }
