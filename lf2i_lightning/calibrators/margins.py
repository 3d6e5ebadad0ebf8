"""How much to raise thresholds where few pairs vouch for them, in z."""

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import norm

from lf2i_lightning.calibrators.quantiles import TOP

# A neighbourhood's share of the cube, the pairs that suffice in it, and its margin's weight.
_NEIGHBOURHOODS = ((0.05, 120, 1.0), (0.005, 10, 0.4))
_ENOUGH_POINTS = 40_000


def tail_margin(knots: np.ndarray, pairs: int) -> np.ndarray:
    """The standard error of each quantile from `pairs` scores, less what is negligible."""
    z = knots.clip(0, norm.isf(min(3 / pairs, 0.5)))
    return (np.sqrt(norm.sf(z) * norm.cdf(z) / pairs) / norm.pdf(z) - 0.035).clip(0)


def sparse_margin(points: np.ndarray, nodes: np.ndarray, parameter_axes: list[int]) -> np.ndarray:
    """Zero where pairs are plenty. Where no θ came near, nothing can be rejected."""
    margin = np.zeros(len(nodes))
    for share, enough, weight in _NEIGHBOURHOODS:
        count = _count_near(points, nodes, share, enough)
        margin = np.maximum(margin, weight * ((count + 0.5) ** -0.5 - (enough + 0.5) ** -0.5))
    if parameter_axes:
        margin[unvisited(points[:, parameter_axes], nodes[:, parameter_axes])] = 2 * TOP
    return margin


def unvisited(points: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Nodes with no point near, in a box that evenly spread points would not leave empty."""
    return _count_near(points, nodes, max(0.02, 15 / len(points)), 2) == 0


def _count_near(points: np.ndarray, nodes: np.ndarray, share: float, most: int) -> np.ndarray:
    """Points, up to `most`, in a box around each node that is slid to lie within the cube."""
    half = min(share, 1) ** (1 / points.shape[1]) / 2
    tree = KDTree(points[:_ENOUGH_POINTS])
    reach = half * (1 + 1e-6)
    distances = tree.query(nodes.clip(half, 1 - half), most, p=np.inf, distance_upper_bound=reach)[
        0
    ]
    return np.isfinite(distances).sum(1)
