"""The ranks of all pairs' scores together, which correct what a fit leaves at each level."""

import numpy as np
import torch
from scipy.stats import norm
from torch import Tensor

from lf2i_lightning.calibrators.nulls.quantiles import TOP, QuantileTable
from lf2i_lightning.calibrators.nulls.surfaces import GridSurface
from lf2i_lightning.core.levels import TAIL_PAIRS


def ranked(scores: Tensor) -> QuantileTable:
    """The law of all the scores together, as far as `TAIL_PAIRS` of them lie beyond.

    Only this rests on no model, so it is what vouches for a far tail. A miss rate α is held under
    1.3 α with 90% confidence, which takes a margin only where few scores are beyond.
    """
    top = max(norm.isf(min(TAIL_PAIRS / len(scores), 0.5)), 0.5)
    knots = np.r_[np.arange(-2, top - 0.1, 0.25), top]
    beyond = norm.sf(knots) * len(scores)
    bound = (1.3 * beyond - 1.3 * np.sqrt(1.3 * beyond)) / len(scores)
    lowest = np.quantile(scores.numpy(), (1 - bound).clip(0, 1), method="higher")
    shrunk = _shrunk(scores, torch.from_numpy(knots)).numpy()
    quantiles = np.maximum.accumulate(np.maximum(shrunk, lowest))
    # Further out, the scores keep the shift that they last had.
    knots, quantiles = (np.r_[each[0] - TOP, each, each[-1] + TOP] for each in (knots, quantiles))
    surface = GridSurface([], torch.from_numpy(quantiles).float()[None])
    return QuantileTable(surface, torch.from_numpy(knots))


def _shrunk(scores: Tensor, knots: Tensor) -> Tensor:
    """Of scores that should be standard normal: z + d (1 − s²/d²)₊ for a departure d ± s."""
    z = knots.numpy()
    departure = np.quantile(scores.numpy(), norm.cdf(z)) - z
    variance = norm.cdf(z) * norm.sf(z) / norm.pdf(z) ** 2 / len(scores)
    return torch.from_numpy(z + departure * (1 - variance / (departure**2 + 1e-18)).clip(0))
