"""The error of a fit, read from groups of simulations that repeat one θ.

A group's scores would be standard normal if the fit were right there. Their shift is the fit's
error at that θ, plus noise of a known variance v. So no detail is too fine to show, and

    shift ~ N(m(u), τ(u)² + v)

says where the error is large, even where its sign changes too quickly to be learned.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtr

from lf2i_lightning.calibrators.emulated.regression import CLEAR
from lf2i_lightning.calibrators.nulls.roughness import Roughness, mean_and_scatter
from lf2i_lightning.calibrators.nulls.surfaces import network_inputs
from lf2i_lightning.networks.fitting import descend

# In z: a point and a half at the 68% level. Less is not worth a hunt.
_SLIGHT = 0.045
# The share of an axis over which the groups on its face lower the fit of τ.
_RIM = 0.15
_LARGE = 64
_MEMBERS, _WIDTH, _EPOCHS, _BATCH = 4, 32, 30, 256
# Errors that are tested for: the share of the groups that have one, and its variance over v.
_SHARES, _SIZES = (0.0003, 0.003, 0.03, 0.3, 1.0), (0.1, 0.5, 2.5, 12.0)
# The ranges of z that speak for the lower levels and for the higher, which may err differently.
_LOW, _HIGH = torch.tensor([[0.0, 1.0], [1.2, 3.0]])[..., None]


def _roots(scores: Tensor, groups: Tensor) -> Tensor:
    """Of each group's mean excess in each range: near normal, and near linear in a shift."""
    excess = scores.float().clamp(_LOW, _HIGH) - _LOW
    return (torch.stack([groups.bincount(each) for each in excess]) / groups.bincount()).sqrt()


@cache
def _if_right(size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The mean and variance of the roots for groups of `size`, and their limit for large ones."""
    scores = torch.randn(2**15 * size, generator=torch.Generator().manual_seed(0))
    rows = torch.arange(len(scores))
    variance, mean = torch.var_mean(_roots(scores, rows // size), 1, keepdim=True)
    return mean, variance, _roots(scores, 0 * rows)


@dataclass(frozen=True)
class Repeats:
    """Each group's point; and the shift of its scores, with its variance: `(ranges, groups)`."""

    points: Tensor
    shift: Tensor
    variance: Tensor

    @classmethod
    def of(cls, points: Tensor, scores: Tensor, groups: Tensor) -> "Repeats":
        """`groups` numbers each row's, from 0."""
        sizes = groups.bincount()
        # A root's bias is linear in 1 / size only for large groups, and failures leave small ones.
        listed, own = sizes.clamp(max=_LARGE).unique(return_inverse=True)
        tables = zip(*map(_if_right, listed.tolist()), strict=True)
        mean, variance, limit = (torch.cat(each, 1)[:, own] for each in tables)
        noise, slope = listed[own] / sizes, (ndtr(_HIGH) - ndtr(_LOW)) / (2 * limit)
        shift = (_roots(scores, groups) - limit.lerp(mean, noise)) / slope
        one = torch.zeros_like(sizes).scatter_(0, groups, torch.arange(len(groups)))
        return cls(points[one], shift, noise * variance / slope**2)

    def show_an_error(self) -> bool:
        """Whether they are clearly likelier with one, in few groups or in all."""
        sizes = torch.tensor(_SIZES)[:, None, None]
        exponent = sizes / (1 + sizes) * self.shift.square() / self.variance / 2
        ratio = exponent.clamp(max=50).exp() / (1 + sizes).sqrt()
        gains = (torch.tensor(_SHARES)[:, None, None, None] * (ratio - 1)).log1p().sum(-1)
        return bool(gains.max() > CLEAR)

    def least_covered(self, roughness: Roughness | None) -> Tensor:
        """The points, by how surely they fall short in spite of any margin."""
        margin = 0 if roughness is None else roughness.margin(self.points)
        excess = (self.shift - margin - _SLIGHT) / self.variance.sqrt()
        return self.points[excess.amax(0).argsort(descending=True)]

    def roughness(self, caution: tuple[float, float]) -> Roughness:
        """Each member leaves some groups out, which say how much of what they learn is real."""
        surface = Roughness(self.points.shape[1], _MEMBERS, _WIDTH, caution, _RIM, by_axis=True)
        inputs, members = network_inputs(self.points), list(surface.members)
        folds = torch.randperm(len(inputs)).tensor_split(_MEMBERS)
        seen = [torch.cat([*folds[:i], *folds[i + 1 :]]) for i in range(_MEMBERS)]

        def loss(places: Tensor) -> Tensor:
            rows = [own[places % len(own)] for own in seen]
            outputs = [member(inputs[own]) for member, own in zip(members, rows, strict=True)]
            return self._misfit(torch.cat(outputs), torch.cat(rows))

        steps = int(np.clip(_EPOCHS * len(seen[0]) / _BATCH, 40, 800))
        descend(surface.members.parameters(), loss, len(seen[-1]), steps, 0.02, _BATCH, 0.1)
        with torch.no_grad():
            unseen = [member(inputs[own]) for member, own in zip(members, folds, strict=True)]
        outputs, rows = torch.cat(unseen), torch.cat(folds)
        surface.centre = outputs.mean(0)
        surface.offset.data = surface.centre.clone()

        def unseen_loss(places: Tensor) -> Tensor:
            return self._misfit(surface.trusted(outputs[places]), rows[places])

        descend([surface.trust, surface.offset], unseen_loss, len(rows), 80, 0.15, 4096)
        return surface.requires_grad_(False)

    def _misfit(self, outputs: Tensor, rows: Tensor) -> Tensor:
        mean, scatter = mean_and_scatter(outputs)
        variance = scatter.square() + self.variance[:, rows]
        return ((self.shift[:, rows] - mean).square() / variance + variance.log()).mean()
