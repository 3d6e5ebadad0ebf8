"""A regression of a fit's residuals on ramps that rise towards the corners, edges and faces.

The evidence sets a trend's smoothness by the bulk of the pairs, so at a rim it is too sure of
itself. Each rim gets a long ramp and a short one, whose priors have widths of their own. The long
one's is half of what the trend bends over its reach, since a law that turns may turn more sharply.
So is the short one's if the fit `levels_off`, as a window's bump does where the law may rise on.
Either's is more where the pairs clearly ask for it.
"""

from collections.abc import Callable, Sequence
from itertools import product

import torch
from torch import Tensor

from lf2i_lightning.calibrators.nulls.rims import Rims, ramps
from lf2i_lightning.calibrators.nulls.surfaces import MAX_GRID_DIMENSIONS

# The pairs that each ramp reaches over, and how often chance may ask for one among all the rims.
_RAMPS = ((150, 0.15), (30, 0.04))
# That times this on an edge or a face, where a false alarm widens far more sets than in a corner.
_BEYOND_A_CORNER = 0.1
_OUTERMOST = 16

#: Gives a quantile at each point, and its slope dQ/dz.
Trend = Callable[[Tensor], tuple[Tensor, Tensor]]


def fitted_rims(
    points: Tensor, residual: Tensor, trends: Sequence[Trend], levels_off: bool = False
) -> Rims:
    directions = _directions(points.shape[1])
    longest = min(_RAMPS[0][0], len(points) // 4)
    heights, rows = (points @ directions.T).topk(longest, 0)
    reaches = torch.stack([heights[0] - heights[:count][-1] for count, _ in _RAMPS])
    reaches = reaches.clamp(min=1e-4)  # many may lie on one face
    slopes = (directions / reaches[..., None]).flatten(0, 1)
    offsets = (heights[0] / reaches - 1).flatten()

    step = reaches[0, :, None] * directions / directions.square().sum(1, keepdim=True)
    inwards = points[rows[:_OUTERMOST]] - torch.arange(3.0)[:, None, None, None] * step
    bend = torch.stack([_bend(trend, inwards.clamp(0, 1)) for trend in trends]).sum(0)

    features = ramps(points, slopes, offsets)
    gram, signal = (features.T @ features).double(), (residual.float() @ features).double()
    pairs = gram.diagonal()
    is_long = directions.abs().sum(1) < max(points.shape[1], 2)
    share = torch.where(is_long, _BEYOND_A_CORNER, 1) / len(directions)
    bar = -torch.special.ndtri(torch.cat([rate * share for _, rate in _RAMPS]))
    asked = (signal / pairs).square() - bar.square() / pairs
    variance = torch.cat([bend, levels_off * bend]).maximum(asked).clamp(1e-8, 25)
    root = torch.linalg.cholesky(gram + (1 / variance).diag()).inverse().T
    return Rims(slopes, offsets, (root @ root.T @ signal).float(), root.float())


def _bend(trend: Trend, lines: Tensor) -> Tensor:
    """Its mean square in z, for three points on each of some lines: `(3, lines, rims, axes)`."""
    quantile, slope = (each.view(lines.shape[:3]) for each in trend(lines.flatten(0, 2)))
    outer, middle, inner = quantile / slope[0]
    return ((outer + inner) / 2 - middle).square().mean(0)


def _directions(dimensions: int) -> Tensor:
    """Past three axes, a corner's nearest pairs are far from it, and only the faces are left."""
    if dimensions > MAX_GRID_DIMENSIONS:
        return torch.cat([torch.eye(dimensions), -torch.eye(dimensions)])
    return torch.tensor([signs for signs in product((-1.0, 0, 1), repeat=dimensions) if any(signs)])
