"""Caution where few pairs vouch for a threshold. Margins are in z."""

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.stats import binom, norm
from torch import Tensor

from lf2i_lightning.calibrators.quantiles import TOP

# A neighbourhood's share of the cube, the pairs that suffice in it, and its margin's weight.
_NEIGHBOURHOODS = ((0.05, 120, 1.0), (0.005, 10, 0.4))
_FACE_LAYER = 0.03
_ENOUGH_POINTS = 40_000
# Labels this many times thinner than usual are a fringe, judged by so many nearest pairs.
_THINNER, _NEAREST = 4, 50
# The confidence of the lower and the upper limit. On a fringe the lower one leans high, as the
# nearest pairs lie further in and so have smaller values; not so once that rise is taken out, when
# more of them can serve, up to this share of all.
_INSIDE, _ON_FRINGE, _ON_FLAT_FRINGE = (0.35, 0.95), (0.9, 0.8), (0.3, 0.8)
_FLAT_NEAREST, _FLAT_SHARE = 400, 0.03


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


def within_neighbours(
    quantiles: Tensor,
    knots: Tensor,
    nodes: Tensor,
    points: Tensor,
    values: Tensor,
    sparse: np.ndarray,
    flattened: bool,
) -> Tensor:
    """Each node's `quantiles`, held between confidence limits from its nearest real `values`.

    On the fringe of a table's labels an emulator extrapolates, and may be out by orders of
    magnitude. There, and at the `sparse` nodes, the limits are close; elsewhere they are wider.
    """
    levels, most = norm.cdf(knots.numpy()), min(len(points), 1200)
    tree = KDTree(points[:_ENOUGH_POINTS].numpy())
    distances, nearest = tree.query(nodes.numpy(), range(1, most + 1))
    few = min(_NEAREST, most)
    usual = np.median(tree.query(tree.data[:1000], [few])[0])
    sparse = sparse | (distances[:, few - 1] > usual * _THINNER ** (1 / points.shape[1]))
    counts = np.minimum(few * 2 ** np.ceil(np.log2(0.1 / (1 - levels) - 1e-6)).clip(0), most)
    many = counts.clip(min(_FLAT_NEAREST, int(_FLAT_SHARE * len(points))))
    rules = [
        (~sparse, counts, _INSIDE),
        (sparse, many, _ON_FLAT_FRINGE) if flattened else (sparse, counts, _ON_FRINGE),
    ]
    bounded = quantiles.numpy().copy()
    for rows, sizes, confidences in rules:
        for count in np.unique(sizes).astype(int):
            ranked = np.sort(values.numpy()[nearest[rows, :count]], 1)
            ranked = np.pad(ranked, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
            lower, upper = binom.ppf(np.c_[[*confidences]], count, levels[sizes == count]).astype(
                int
            )
            own = np.ix_(rows, sizes == count)
            bounded[own] = bounded[own].clip(ranked[:, lower], ranked[:, upper + 1])
    return torch.from_numpy(np.sort(bounded, 1))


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
    tree = KDTree(points[:_ENOUGH_POINTS])
    reach = half * (1 + 1e-6)
    distances = tree.query(nodes.clip(half, 1 - half), most, p=np.inf, distance_upper_bound=reach)[
        0
    ]
    return np.isfinite(distances).sum(1)
