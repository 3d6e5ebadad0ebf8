"""The posterior as a mixture of Gaussians."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.special import ndtr, ndtri

from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.density import PosteriorDensity
from lf2i_lightning.estimators.neural import require_positive
from lf2i_lightning.networks import gaussian
from lf2i_lightning.networks.factors import Factor, log_normal


class MixtureDensity(PosteriorDensity):
    """A mixture density network. It suits separate or sharp modes, and is cheap to invert."""

    def __init__(
        self,
        space: Space,
        shape: Sequence[int],
        n: Sequence[int] | None = None,
        missing: Sequence[int] = (),
        embedding: nn.Module | None = None,
        width: int | None = None,
        depth: int = 3,
        components: int = 16,
        dropout: float | None = None,
    ) -> None:
        super().__init__(space, shape, n, missing)
        self.dropout = dropout
        require_positive(components=components)
        wide = self.choose_width(width)
        self.assemble(embedding, wide, depth, partial(MixtureFactor, width=wide, count=components))
        # The backbone's Gaussian stays the linear baseline. A learned one would stretch the
        # space differently at each x, and sharp modes would have to follow every wobble of it.
        corrections, context = self.backbone.split
        self.backbone.trunk[-1] = nn.Linear(wide, context)
        self.backbone.trunk.append(nn.ConstantPad1d((corrections, 0), 0.0))

    @property
    def steps(self) -> int:
        return 3 * super().steps


class MixtureFactor(Factor):
    """`count` weights and packed Gaussians, all read from the context."""

    def __init__(self, size: int, context: int, width: int, count: int) -> None:
        super().__init__()
        each = 1 + gaussian.packed_width(size)
        last = nn.Linear(width, count * each)
        self.network = nn.Sequential(nn.Linear(context, width), nn.SiLU(), last)
        nn.init.zeros_(last.weight)
        # Unequal means and widths let the components part.
        start = torch.zeros(count, each)
        start[:, 1 : 1 + size] = 0.7 * torch.randn(count, size)
        start[:, 1 + size : 1 + 2 * size] = torch.linspace(-1, 0, count)[:, None]
        last.bias.data.copy_(start.flatten())
        self.width, self.count, self.work = size, count, 100 * count * each

    def log_prob(self, value: Tensor, context: Tensor) -> Tensor:
        log_weights, packed = self._components(context)
        mean, log_scale, below = gaussian.unpack(packed)
        # Components on the last axis, as sums over a short one are slow.
        offsets = [value[..., i, None] - mean[..., i] for i in range(self.width)]
        slopes = iter(below.unbind(-1))
        terms = log_weights - log_scale.sum(-1)
        for i, offset in enumerate(offsets):
            tilt = sum(next(slopes) * earlier for earlier in offsets[:i])
            residual = offset + tilt if i else offset
            terms = terms - self.log_mass(context, i, mean[..., i] - tilt, log_scale[..., i])
            terms = terms - residual.square() * ((-2 * log_scale[..., i]).exp() / 2)
        return terms.logsumexp(-1) - self.width * math.log(2 * math.pi) / 2

    def log_mass(
        self, context: Tensor, index: int, centre: Tensor, log_scale: Tensor
    ) -> Tensor | float:
        """The log of the share of each component's normal that the coordinate `index` may take."""
        return 0.0

    def draw(self, noise: Tensor, context: Tensor) -> Tensor:
        packed, noise = self.chosen(noise, context)
        offsets = (gaussian.cholesky(packed) * noise[..., None, :]).sum(-1)
        return gaussian.unpack(packed)[0] + offsets

    def chosen(self, noise: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """The first coordinate's quantile picks a component, and what is left of it is noise."""
        log_weights, packed = self._components(context)
        weights, quantile = log_weights.double().exp(), ndtr(noise[..., :1].double())
        ends, quantile = torch.broadcast_tensors(weights.cumsum(-1), quantile)
        chosen = (ends < quantile).sum(-1, keepdim=True).clamp(max=self.count - 1)
        left = ((ends - quantile) / weights).gather(-1, chosen).nan_to_num(0.5)
        noise = torch.cat([ndtri(left.clamp(1e-9, 1 - 1e-9)).float(), noise[..., 1:]], -1)
        return packed.take_along_dim(chosen[..., None], -2)[..., 0, :], noise

    def loss(self, value: Tensor, context: Tensor) -> Tensor:
        return log_normal(value) - self.log_prob(value, context)

    def _components(self, context: Tensor) -> tuple[Tensor, Tensor]:
        output = self.network(context).float().unflatten(-1, (self.count, -1))
        mean, log_scale, slopes = gaussian.unpack(output[..., 1:])
        packed = torch.cat([mean, log_scale.clamp(-9, 3), slopes], -1)
        return output[..., 0].log_softmax(-1), packed
