"""Smooth maps onto [0, 1] that draw in long tails, as knots `(values, places)` to interpolate."""

import numpy as np

_KNOTS = 513


def warp_for(values: np.ndarray, lower: float, upper: float) -> np.ndarray:
    """Near linear where the `values` are, from `lower` to `upper`. Ranks would have kinks."""
    low, centre, high = np.quantile(values, [0.05, 0.5, 0.95])
    scale = (high - low) / 2 or upper - lower or 1
    if 0 <= lower < upper / 3 and centre > 0:  # a mass or a noise level: its softened logarithm
        centre, scale = 0, max(low, centre / 1000) / 2
    ends = np.arcsinh((np.array([lower, upper]) - centre) / scale)
    knots = centre + scale * np.sinh(np.linspace(ends[0], ends[1], _KNOTS))
    knots[[0, -1]] = lower, upper
    return np.stack([knots, np.linspace(0, 1, _KNOTS)])


def logarithmic(lower: float, upper: float, softening: float) -> np.ndarray:
    """Even in log(value − `lower` + `softening`)."""
    knots = lower - softening + np.geomspace(softening, upper - lower + softening, _KNOTS)
    knots[[0, -1]] = lower, upper
    return np.stack([knots, np.linspace(0, 1, _KNOTS)])


def are_crowded(values: np.ndarray, lower: float, upper: float) -> bool:
    """Whether half of the values share a sliver of the range, which an even grid would miss."""
    quantiles = np.quantile(values, np.linspace(0, 1, 11))
    return bool(0 < (quantiles[5:] - quantiles[:-5]).min() < 0.04 * (upper - lower))
