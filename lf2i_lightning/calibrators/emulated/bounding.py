"""In a learned space, thresholds held to what the real pairs near each node allow."""

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.stats import binom, norm
from torch import Tensor

from lf2i_lightning.calibrators.emulated.candidate import Candidate
from lf2i_lightning.calibrators.emulated.margins import ENOUGH_POINTS
from lf2i_lightning.calibrators.emulated.views import fringe_of
from lf2i_lightning.calibrators.nulls.quantiles import QuantileTable
from lf2i_lightning.calibrators.problem import Problem

# Labels this many times thinner than usual are a fringe, judged by so many nearest pairs.
_THINNER, _NEAREST = 4, 50
# The confidence of the lower and the upper limit. On a fringe the lower one leans high, as the
# nearest pairs lie further in and so have smaller values; not so once that rise is taken out, when
# more of them can serve, up to this share of all.
_INSIDE, _ON_FRINGE, _ON_FLAT_FRINGE = (0.35, 0.95), (0.9, 0.8), (0.3, 0.8)
_FLAT_NEAREST, _FLAT_SHARE = 400, 0.03


def bounded(
    best: Candidate, margin: np.ndarray, problem: Problem, sparse: np.ndarray
) -> QuantileTable:
    """The emulated law with its correction and `margin`, as one table."""
    emulation = best.emulation
    first, nodes, points = emulation.table, emulation.nodes, problem.points(problem.sample)
    assert first.squash is not None
    real, at = emulation.pivoted(problem.sample, points), nodes.points[..., None].unbind(1)
    fringe = first.fringe or fringe_of(problem, first.squash(real))
    scale = QuantileTable(first.surface, first.knots, first.squash, fringe).scaled
    quantiles = scale(first.quantile(best.at_nodes(first.knots.numpy(), margin), at), at)
    real = scale(real, points.unbind(1))
    held = _within_neighbours(
        quantiles, first.knots, nodes.points, points, real, sparse, fringe is not None
    )
    if fringe is not None and first.fringe is None:
        # An emulator of the data sees further across the edge than the pairs do, so it has room.
        held = fringe.restore(quantiles.clamp(held, held + 1), at)
    return QuantileTable(nodes.surface(held), first.knots, first.squash, first.fringe)


def _within_neighbours(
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
    tree = KDTree(points[:ENOUGH_POINTS].numpy())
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
            own_levels = levels[sizes == count]
            lower, upper = (binom.ppf(each, count, own_levels).astype(int) for each in confidences)
            own = np.ix_(rows, sizes == count)
            bounded[own] = bounded[own].clip(ranked[:, lower], ranked[:, upper + 1])
    return torch.from_numpy(np.sort(bounded, 1))
