"""Where a noisy curve crosses zero."""

import numpy as np

# On a scale of normal scores, p-values are close to linear: at a height h, they are off the
# tangent at the root by about this times h².
_CURVATURE = 0.15


def crossing(
    at: np.ndarray, heights: np.ndarray, errors: np.ndarray, slope: float
) -> tuple[float, float]:
    """The root of a line through the points, and its standard error.

    Points far from the root count for less. `slope` is a guess, good to its own size, which
    matters only where the points can't tell.

    >>> root, error = crossing(np.array([1.0, 2.0]), np.array([-0.1, 0.3]), np.full(2, 0.01), 0.5)
    >>> round(root, 2), round(error, 2)
    (1.25, 0.02)
    """
    weights = 1 / (errors**2 + (_CURVATURE * heights**2) ** 2).clip(1e-12)
    centre, height = (np.average(each, weights=weights) for each in (at, heights))
    offsets = at - centre
    information = weights @ offsets**2 + 1 / slope**2
    fitted = (weights @ (offsets * heights) + 1 / slope) / information
    if fitted / slope < 1e-3:
        return float(centre), np.inf
    scatter = weights @ (heights - height - fitted * offsets) ** 2 / max(len(at) - 2, 1)
    variance = max(scatter, 1) * (1 / weights.sum() + (height / fitted) ** 2 / information)
    return float(centre - height / fitted), float(np.sqrt(variance) / abs(fitted))
