"""P-values that say which of them are only bounds."""

from typing import Any

import numpy as np


class PValues(np.ndarray):
    """An array in which `is_bound` marks the values at `floor`: the true p-value is at most that.

    Arithmetic gives plain arrays.

    >>> p_values = PValues([0.2, 1e-9], floor=1e-3)
    >>> p_values.tolist(), p_values.is_bound.tolist()
    ([0.2, 0.001], [False, True])
    """

    floor: float

    def __new__(cls, values: Any, floor: float) -> "PValues":
        self = np.asarray(values, np.float64).clip(floor).view(cls)
        self.floor = floor
        return self

    @property
    def is_bound(self) -> np.ndarray:
        return np.asarray(self) <= self.floor

    def __array_finalize__(self, source: Any) -> None:
        self.floor = getattr(source, "floor", 0.0)

    def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False) -> Any:
        plain = np.asarray(array)
        return plain[()] if scalar or not plain.ndim else plain

    def __reduce__(self) -> Any:
        return PValues, (np.asarray(self), self.floor)

    def __repr__(self) -> str:
        bounds = f"; those at {self.floor:.3g} are upper bounds" * bool(self.is_bound.any())
        return f"PValues({np.array2string(np.asarray(self), separator=', ')}{bounds})"
