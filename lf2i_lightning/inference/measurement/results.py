"""The answers of a measurement, each with its Monte Carlo error and the evidence for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtri

from lf2i_lightning.inference.sets import ConfidenceSets


@dataclass(frozen=True, eq=False)
class Histogram:
    """The toys' statistic: the probability of each bin, under each hypothesis."""

    edges: np.ndarray
    probabilities: Mapping[str, np.ndarray]
    observed: float
    quantity: str


@dataclass(frozen=True)
class PValue:
    """If `is_bound`, too few toys lay beyond the data, and `value` is a 95% upper bound."""

    value: float
    error: float
    is_bound: bool = False
    histogram: Histogram | None = field(default=None, repr=False, compare=False)

    @property
    def sigma(self) -> float:
        """Φ⁻¹(1 − p); a lower bound where `value` is an upper one."""
        return float(-ndtri(self.value)) + 0.0


@dataclass(frozen=True)
class GlobalPValue(PValue):
    """With the local p-value of the largest excess, and the scanned value `at` which that lies."""

    local: PValue | None = None
    at: float = np.nan


@dataclass(frozen=True, eq=False)
class Hypotest:
    """CLs at one value of μ. The arrays hold the observed value, and then those of `BAND`."""

    mu: float
    cls: np.ndarray
    error: np.ndarray
    #: How many unweighted toys in the tail each value is worth.
    beyond: np.ndarray = field(repr=False)
    histogram: Histogram = field(repr=False)


@dataclass(frozen=True, eq=False)
class UpperLimit:
    """An expected limit is inf beyond the parameter's range, and NaN if the toys can't place it."""

    level: float
    background: float
    observed: float
    error: float
    expected: np.ndarray
    expected_error: np.ndarray
    scan: Sequence[Hypotest] = field(repr=False)
    #: The toys nearest to the observed limit.
    histogram: Histogram = field(repr=False)
    #: What is wrong with any expected limit that is not a number.
    notes: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class MeasuredSet(ConfidenceSets):
    """One row of sets, with the Monte Carlo errors of its `lower` and `upper`."""

    lower_error: np.ndarray
    upper_error: np.ndarray
    #: A row for each θ at which toys were thrown: θ, the p-value, and its error.
    scan: np.ndarray = field(repr=False)
    #: For two parameters, the closed outlines `(points, 2)`. Those of holes run clockwise.
    #: They are unbroken, so one may lie a period beyond a periodic range.
    polygons: Sequence[np.ndarray] = field(default=(), repr=False)
