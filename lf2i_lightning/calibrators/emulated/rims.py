"""A regression of a fit's residuals on ramps that rise towards the corners, edges and faces.

The evidence sets a trend's smoothness by the bulk of the pairs, so at a rim it is too sure of
itself. Each ramp's prior has a width τ of its own: half of what the trend bends over the
ramp's reach, since a law that turns may turn more sharply; or more, if the pairs ask for it by 2σ.
"""

from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor

from lf2i_lightning.calibrators.nulls.rims import Rims, ramps
from lf2i_lightning.calibrators.nulls.surfaces import MAX_GRID_DIMENSIONS

# A ramp reaches over this many pairs, and the trend is read at the outermost few.
_REACH, _OUTERMOST = 150, 16


def fitted_rims(
    points: Tensor, residual: Tensor, trend: Callable[[Tensor], tuple[Tensor, Tensor]]
) -> Rims:
    """`trend` gives the anchor's quantile, and its slope dQ/dz."""
    directions = _directions(points.shape[1])
    heights, rows = (points @ directions.T).topk(min(_REACH, len(points) // 4), 0)
    reach = (heights[0] - heights[-1]).clamp(min=1e-4)  # many may lie on one face
    slopes, offsets = directions / reach[:, None], heights[0] / reach - 1

    step = reach[:, None] * directions / directions.square().sum(1, keepdim=True)
    inwards = points[rows[:_OUTERMOST]] - torch.arange(3.0)[:, None, None, None] * step
    quantile, slope = (
        each.view(3, -1, len(step)) for each in trend(inwards.flatten(0, 2).clamp(0, 1))
    )
    outer, middle, inner = quantile / slope[0]
    bend = ((outer + inner) / 2 - middle).square().mean(0)

    features = ramps(points, slopes, offsets)
    gram, signal = (features.T @ features).double(), (residual.float() @ features).double()
    pairs = gram.diagonal()
    variance = bend.maximum((signal / pairs).square() - 4 / pairs).clamp(1e-8, 4)
    root = torch.linalg.cholesky(gram + (1 / variance).diag()).inverse().T
    return Rims(slopes, offsets, (root @ root.T @ signal).float(), root.float())


def _directions(dimensions: int) -> Tensor:
    """Past three axes, a corner's nearest pairs are far from it, and only the faces are left."""
    if dimensions > MAX_GRID_DIMENSIONS:
        return torch.cat([torch.eye(dimensions), -torch.eye(dimensions)])
    return torch.tensor([signs for signs in product((-1.0, 0, 1), repeat=dimensions) if any(signs)])
