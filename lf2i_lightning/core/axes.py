"""The map of one parameter onto [0, 1], whatever its kind."""

from dataclasses import dataclass

import numpy as np

from lf2i_lightning.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Axis:
    """Even in θ, or in log(θ − `origin`), or as the `knots` `(values, places)` of a warp say.

    An integer k owns the stretch from k − ½ to k + ½, so a length counts the values in it.
    A periodic axis repeats beyond its ends, which are one point.

    >>> Axis("k", 1, 4, integer=True).from_unit(np.array([0, 0.3, 1])).tolist()
    [1.0, 2.0, 4.0]
    """

    name: str
    lower: float
    upper: float
    log: bool = False
    periodic: bool = False
    integer: bool = False
    knots: np.ndarray | None = None
    origin: float = 0

    def __post_init__(self) -> None:
        name, given = self.name, f"({self.lower:g}, {self.upper:g})"
        if self.log and self.lower <= self.origin:
            raise InputError(f"{name} is logarithmic, so its bounds must be above 0; got {given}.")
        if self.log and self.periodic:
            raise InputError(f"{name} can't be both logarithmic and periodic: choose one.")
        if self.integer and (self.lower % 1 or self.upper % 1):
            raise InputError(f"{name} is an integer, so its bounds must be whole; got {given}.")

    @property
    def ends(self) -> tuple[float, float]:
        """The values at 0 and 1, before any rounding."""
        return self.lower - self.integer / 2, self.upper + self.integer / 2

    @property
    def is_plain(self) -> bool:
        return not (self.log or self.periodic or self.integer) and self.knots is None

    def wrapped(self, values: np.ndarray) -> np.ndarray:
        """Periodic values moved by whole periods into the range. Those inside it stay exact."""
        if not self.periodic:
            return values
        low, high = self.ends
        with np.errstate(invalid="ignore"):
            moved = low + (values - low) % (high - low)
        return np.where((values < low) | (values > high), moved, values)

    def to_unit(self, values: np.ndarray) -> np.ndarray:
        (low, high), values = self.ends, self.wrapped(values)
        if self.knots is not None:
            return np.interp(values, self.knots[0], self.knots[1])
        if self.log:
            return np.log1p(np.maximum((values - low) / self._floor, 1e-9 - 1)) / self._folds
        return (values - low) / (high - low)

    def from_unit(self, unit: np.ndarray, rounded: bool = True) -> np.ndarray:
        low, high = self.ends
        if self.knots is not None:
            values = np.interp(unit, self.knots[1], self.knots[0])
        elif self.log:
            values = low + self._floor * np.expm1(unit * self._folds)
        else:
            values = low + unit * (high - low)
        values = self.wrapped(np.where(unit == 1, high, values))
        if self.integer and rounded:
            return np.floor(values + 0.5).clip(self.lower, self.upper)
        return values

    def slope(self, unit: np.ndarray) -> np.ndarray:
        """dθ/du, before any rounding."""
        low, high = self.ends
        if self.knots is not None:
            values, places = self.knots
            return (np.diff(values) / np.diff(places))[np.searchsorted(places[1:-1], unit)]
        if self.log:
            return self._floor * np.exp(unit * self._folds) * self._folds
        return np.full(np.shape(unit), high - low)

    @property
    def _floor(self) -> float:
        return self.ends[0] - self.origin

    @property
    def _folds(self) -> float:
        return float(np.log1p((self.ends[1] - self.ends[0]) / self._floor))
