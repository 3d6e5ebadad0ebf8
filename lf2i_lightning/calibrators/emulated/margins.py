"""Caution where few pairs vouch for a threshold. Margins are in z."""

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import norm

from lf2i_lightning.calibrators.nulls.quantiles import TOP

# A neighbourhood's share of the cube, the pairs that suffice in it, and its margin's weight.
_NEIGHBOURHOODS = ((0.05, 120, 1.0), (0.005, 10, 0.4))
_FACE_LAYER = 0.03
ENOUGH_POINTS = 40_000


def tail_margin(knots: np.ndarray, pairs: int) -> np.ndarray:
    """The standard error of each quantile from `pairs` scores, less what is negligible."""
    z = knots.clip(0, norm.isf(min(3 / pairs, 0.5)))
    return (np.sqrt(norm.sf(z) * norm.cdf(z) / pairs) / norm.pdf(z) - 0.035).clip(0)


def scatter_margin(knots: np.ndarray, scores: np.ndarray, probe: np.ndarray) -> np.ndarray:
    """What lifts nearly every θ to its level, if coverage scatters between probes beyond chance."""
    counts, margins, usual = np.bincount(probe), [], (0.5, 1.3)
    for z in usual:
        short = z - norm.ppf((np.bincount(probe, scores <= z) + norm.cdf(z)) / (counts + 1))
        noise = norm.cdf(z) * norm.sf(z) / norm.pdf(z) ** 2 * np.mean(1 / counts)
        # The few worst are left out: one singular point must not swell every set.
        seen, by_chance = np.quantile(short, 0.97), norm.ppf(0.97) * np.sqrt(noise)
        real = np.sqrt(seen**2 - by_chance**2) if seen > 1.35 * by_chance else 0
        margins.append(max(real - 0.02, 0))
    return np.interp(knots, usual, margins)


def sparse_margin(points: np.ndarray, nodes: np.ndarray, parameter_axes: list[int]) -> np.ndarray:
    """Zero where pairs are plenty. Where no θ came near, nothing can be rejected."""
    margin = np.zeros(len(nodes))
    for share, enough, weight in _NEIGHBOURHOODS:
        count = _count_near(points, nodes, share, enough)
        margin = np.maximum(margin, weight * ((count + 0.5) ** -0.5 - (enough + 0.5) ** -0.5))
    if parameter_axes:
        margin[unvisited(points[:, parameter_axes], nodes[:, parameter_axes])] = 2 * TOP
    return margin


def face_margin(points: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """For a direct model of T, which reaches a face only by extrapolation."""
    near, gaps = (np.hstack([each, 1 - each]) / _FACE_LAYER for each in (points, nodes))
    return np.linalg.norm(6 * np.exp(-gaps) / np.sqrt((near < 1).sum(0) + 16), axis=1)


def unvisited(points: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Nodes with no point near, in a box that evenly spread points would not leave empty."""
    return _count_near(points, nodes, max(0.02, 15 / len(points)), 2) == 0


def _count_near(points: np.ndarray, nodes: np.ndarray, share: float, most: int) -> np.ndarray:
    """Points, up to `most`, in a box around each node that is slid to lie within the cube."""
    half = min(share, 1) ** (1 / points.shape[1]) / 2
    tree = KDTree(points[:ENOUGH_POINTS])
    reach = half * (1 + 1e-6)
    distances = tree.query(nodes.clip(half, 1 - half), most, p=np.inf, distance_upper_bound=reach)[
        0
    ]
    return np.isfinite(distances).sum(1)
