"""The rest of a hole that its windows follow only in part, such as the ends of a helix.

The pairs in such a rest are too few to place a window of their own. But it continues the part
that was found, and a network that is fitted to the whole hole carries on into it.
"""

import math

import torch
from torch import Tensor

from lf2i_lightning.calibrators.nulls.outline import HoleOutline, excesses
from lf2i_lightning.calibrators.windows import MOST_ROWS, standard
from lf2i_lightning.core.batching import in_chunks
from lf2i_lightning.networks.fitting import descend

_MEMBERS, _WIDTH, _FREQUENCY, _STEPS = 4, 32, 2.0, 1500
# The Z by which pairs outside the windows must confirm it.
_CONFIRMED = 3.0
# The shares of the pairs that are at all in the outline, and wholly.
_SHARES = (0.32, 0.12)


def fitted_outline(points: Tensor, blind: Tensor, left: Tensor) -> HoleOutline | None:
    """`blind` are the residuals of a fit with no window; `left`, those that the windows leave.

    The latter are NaN in a window's core. Each network is judged on pairs that it has not seen.
    """
    points, blind, left = points[:MOST_ROWS], standard(blind[:MOST_ROWS]), left[:MOST_ROWS]
    dimensions, folds = points.shape[1], torch.arange(len(points)) % _MEMBERS
    layers = [
        torch.randn(_MEMBERS, _WIDTH, dimensions) * _FREQUENCY / dimensions**0.5,
        torch.rand(_MEMBERS, _WIDTH, 1) * 2 * math.pi,
        torch.randn(_MEMBERS, _WIDTH, _WIDTH),
        torch.randn(_MEMBERS, _WIDTH, 1) / 2,
        torch.zeros(_MEMBERS, 1, _WIDTH),
        torch.full((_MEMBERS, 1), -3.0),
    ]

    def loss(rows: Tensor) -> Tensor:
        errors = (excesses(layers, points[rows]) - blind[rows]).square()
        seen = folds[rows] != torch.arange(_MEMBERS)[:, None]
        prior = 0.2 * layers[2].square().sum() + 2 * layers[4].square().sum()
        return (errors * seen).mean(1).sum() + prior / len(points)

    descend([each.requires_grad_() for each in layers], loss, len(points), _STEPS, 0.015, 768)
    layers = [each.detach() for each in layers]
    found = in_chunks(lambda rows: excesses(layers, points[rows]).T, len(points), 4096)
    unseen = found.gather(1, folds[:, None])[:, 0]
    outside = left.isfinite()
    weights = unseen[outside] - unseen[outside].mean()
    if standard(left[outside]) @ weights <= _CONFIRMED * weights.norm():
        return None
    return HoleOutline(layers, *found.mean(1).quantile(1 - torch.tensor(_SHARES)).tolist())
