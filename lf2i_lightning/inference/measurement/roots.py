"""Where a noisy curve crosses zero."""

import numpy as np

# On a scale of normal scores, p-values are close to linear: at a height h, they are off the
# tangent at the root by about this times h².
_CURVATURE = 0.15


def crossing(
    at: np.ndarray, heights: np.ndarray, errors: np.ndarray, slope: float
) -> tuple[float, float]:
    """The root of a gently curved line through the points, and its standard error.

    Points far from the root count for less. `slope` is a guess, good to its own size, which
    matters only where the points can't tell.

    >>> root, error = crossing(np.array([1.0, 2.0]), np.array([-0.1, 0.3]), np.full(2, 0.01), 0.5)
    >>> round(root, 2), round(error, 2)
    (1.25, 0.02)
    """
    weights = 1 / (errors**2 + (_CURVATURE * heights**2) ** 2).clip(1e-12)
    centre = np.average(at, weights=weights)
    terms = np.column_stack([np.ones(len(at)), slope * (at - centre), _CURVATURE * heights**2])
    # Both the slope's share of the guess, and the curvature, have a prior of unit variance.
    covariance = np.linalg.inv(terms.T * weights @ terms + np.diag([0, 1, 1]))
    height, share, _ = fitted = covariance @ (terms.T * weights @ heights + [0, 1, 0])
    if share < 1e-3:
        return float(centre), np.inf
    scatter = weights @ (heights - terms @ fitted) ** 2 / max(len(at) - 2, 1)
    at_root = np.array([1, -height / share, 0])
    error = np.sqrt(max(scatter, 1) * at_root @ covariance @ at_root) / abs(share * slope)
    return float(centre - height / (share * slope)), float(error)
