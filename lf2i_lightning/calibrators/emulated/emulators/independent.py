"""Columns that are independent given θ, of any shape: rounded, censored, inflated or mixed.

One value tells little about θ, so its law is found by weighting real values, with no model of its
shape. Columns that are alike, as the draws of a sample are, share that law and all inform it.
"""

import numpy as np
import torch
from scipy.stats import chi2, rankdata
from torch import Tensor
from torch.special import ndtr, ndtri

from lf2i_lightning.calibrators.emulated.emulators.discrete import DiscreteEmulator
from lf2i_lightning.calibrators.emulated.emulators.parts import neighbours, parts_of
from lf2i_lightning.calibrators.nulls.surfaces import network_inputs

# The most columns that may each have a law of their own, and the values that one is fitted on.
_MOST_UNLIKE, _MOST_VALUES = 4, 1_000_000
# Bins end at these shares of a column's values. One that fills a bin has it to itself.
_ENDS = ndtr(torch.linspace(-3.6, 3.6, 73).double())
# How often columns that are alike may be taken not to be, and the rows that tell.
_UNLIKE, _TELLING = 1e-4, 10_000


class IndependentEmulator:
    """A `_Law` for all the columns, or one for each. Rows that are sorted are drawn so."""

    atoms, noisy = None, True

    def __init__(self, points: Tensor, data: Tensor) -> None:
        self._is_sorted, self._width = _is_sorted(data), data.shape[1]
        classes = [data] if _are_draws(points, data) else data.split(1, 1)
        self._laws = [_Law(points, each) for each in classes]

    @staticmethod
    def suits(points: Tensor, data: Tensor) -> bool:
        """Sorting ties the columns, so sorted rows can only be tried."""
        if data.shape[1] > _MOST_UNLIKE and not _are_draws(points, data):
            return False
        parts = parts_of(data, neighbours(points))
        return _is_sorted(data) or len(parts.unique()) == len(parts)

    def weights(self, points: Tensor) -> None:
        """All draws count alike."""

    def draw(self, points: Tensor, count: int, seed: int) -> Tensor:
        """`(len(points), count, width)`."""
        shape = len(self._laws), len(points), count * self._width // len(self._laws)
        shares = torch.from_numpy(np.random.default_rng(seed).random(shape))
        parts = [law.quantile(points, own) for law, own in zip(self._laws, shares, strict=True)]
        rows = torch.stack(parts, 2).view(len(points), count, self._width)
        return torch.from_numpy(np.sort(rows.numpy())) if self._is_sorted else rows


class _Law:
    """Of each of the values in a row of `data`: its bin by θ, and then a real one of that bin."""

    def __init__(self, points: Tensor, data: Tensor) -> None:
        data = data[: _MOST_VALUES // data.shape[1]]
        self._values = torch.from_numpy(np.sort(data.numpy(), None))
        cuts = self._values[(_ENDS * len(self._values)).long()]
        firsts = torch.searchsorted(self._values, cuts)
        ends = torch.searchsorted(self._values, cuts, right=True)
        outer = torch.tensor([0, len(self._values)])
        self._edges = torch.cat([outer, ends, firsts[ends - firsts > 2]]).unique()
        middles = (self._edges[:-1] + self._edges[1:]) // 2
        scores = ndtri((middles + 0.5).double() / len(self._values))
        # The bins' order comes first, and `DiscreteEmulator` sorts by it.
        described = torch.stack([scores, self._values[middles], self._edges.diff().log()], 1)
        bins = torch.bucketize(data.flatten().contiguous(), self._values[self._edges[1:] - 1])
        self._bins = DiscreteEmulator(points[: len(data)], described[bins])

    def quantile(self, points: Tensor, shares: Tensor) -> Tensor:
        """`shares` are `(points, any)`."""
        mass = self._bins.weights(points).double()
        below = torch.nn.functional.pad(mass.cumsum(1), (1, 0))
        bins = torch.searchsorted(below[:, 1:-1].contiguous(), shares)
        within = (shares - below.gather(1, bins)) / mass.gather(1, bins)
        within = within.nan_to_num_().clamp_(0, 1 - 1e-9)
        return self._values[self._edges[bins] + (within * self._edges.diff()[bins]).long()]


def _is_sorted(data: Tensor) -> bool:
    return data.shape[1] > _MOST_UNLIKE and bool((data.diff() >= 0).all())


def _are_draws(points: Tensor, data: Tensor) -> bool:
    """Whether no column tends to rank higher or further out in its row, at any θ."""
    if data.shape[1] == 1 or _is_sorted(data):
        return True
    ranks = torch.from_numpy(rankdata(data[:_TELLING].numpy(), axis=1)) - (data.shape[1] + 1) / 2
    inputs = torch.nn.functional.pad(network_inputs(points[:_TELLING]), (0, 1), value=1).double()
    terms = torch.cat([ranks, ranks.abs() - ranks.abs().mean(1, keepdim=True)], 1)
    evidence = (inputs.T @ terms).square() / (inputs.square().T @ terms.square() + 1e-9)
    return bool(evidence.max() < chi2.isf(_UNLIKE / evidence.numel(), 1))
