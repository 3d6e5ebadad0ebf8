"""Where in a declared space the pairs are too few to vouch for a threshold."""

import numpy as np
from scipy.spatial import KDTree

from lf2i_lightning.calibrators.nulls.quantiles import TOP

_SHARE, _PLENTY, _MOST_POINTS = 0.02, 100, 40_000


def sparse_margin(points: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """In z: the standard error of the n pairs near each node, less that of a fair share."""
    counts, fair = _counts(points, nodes)
    return ((counts + 0.5) ** -0.5 - (fair + 0.5) ** -0.5).clip(0)


def margin_or_nothing(points: np.ndarray, nodes: np.ndarray, parameters: list[int]) -> np.ndarray:
    """`sparse_margin`; but where no θ came near, nothing can be rejected."""
    nowhere = unvisited(points[:, parameters], nodes[:, parameters]) if parameters else False
    return np.where(nowhere, 2 * TOP, sparse_margin(points, nodes))


def unvisited(points: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    return _counts(points, nodes, most=2)[0] == 0


def _counts(points: np.ndarray, nodes: np.ndarray, most: int = _PLENTY) -> tuple[np.ndarray, int]:
    """Points in a box around each node, slid to lie within the cube; and how many would be fair.

    The box is large enough that evenly spread points never leave it with fewer.
    """
    points = points[:_MOST_POINTS]
    share = min(max(_SHARE, 30 / len(points)), 1)
    half, fair = share ** (1 / points.shape[1]) / 2, int(np.clip(share * len(points) / 3, 2, most))
    distances, _ = KDTree(points).query(
        nodes.clip(half, 1 - half), fair, p=np.inf, distance_upper_bound=half * (1 + 1e-6)
    )
    return np.isfinite(distances).sum(1), fair
