"""The posterior as a mixture of Gaussians that the faces of the space cut off."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss
from torch.special import log_ndtr, ndtr, ndtri

from lf2i_lightning.core.pairs import Pairs, as_observations, take
from lf2i_lightning.estimators.base import frozen
from lf2i_lightning.estimators.batches import subsample
from lf2i_lightning.estimators.mixture import MixtureDensity, MixtureFactor
from lf2i_lightning.networks import gaussian
from lf2i_lightning.networks.backbone import zero_outputs
from lf2i_lightning.networks.factors import Factor, joined
from lf2i_lightning.networks.fitting import descend, perceptron
from lf2i_lightning.networks.soap import SOAP

# The nuisances' peak is learned from this many observations, draws for each, and steps.
_ROWS, _DRAWS, _STEPS = 8000, 16, 400


class TruncatedMixture(MixtureDensity):
    """A likelihood runs on through a face, and so do these components. The few pairs that lie near
    a face then need teach nothing of it, where a soft clip would give the density a new shape.

    The backbone's Gaussian has no correlations, so the faces are plain limits on its residuals.
    Those limits end the context, as their asinh.
    """

    def assemble(
        self,
        embedding: nn.Module | None,
        width: int,
        depth: int,
        factor: Callable[..., Factor],
        spare: int = 0,
    ) -> None:
        assert isinstance(factor, partial)
        size = len(self.continuous)
        super().assemble(
            embedding, width, depth, partial(TruncatedFactor, **factor.keywords), 2 * size
        )
        self.clip: Any = HardClip()
        self.backbone.register_forward_hook(_with_limits)
        if self.space.nuisances:
            inputs = self.backbone.split[1] + sum(f.width for f in self.factors[: self.marginal])
            self.nuisance_peak = perceptron(inputs, 32, 32, 1).requires_grad_(False)
            zero_outputs(self.nuisance_peak[-1])
        for own, columns in self._continuous_factors():
            own.limits = [[self.backbone.split[1] - n * size + i for i in columns] for n in (2, 1)]

    def fit_scales(self, unit: Tensor, x: Any) -> None:
        self.backbone.fit_baseline(x, unit[:, self.continuous])
        base, spread = self.backbone.base, self.backbone.spread
        root = gaussian.cholesky(base.double()) / spread[:, None]
        for own, columns in self._continuous_factors():
            own.start_from(root[columns] @ root[columns].T)
        _, log_scale, slopes = gaussian.unpack(base)
        log_scale.copy_(spread.log())
        slopes.zero_()

    def finish(self, training: Pairs, validation: Pairs) -> None:
        """Also learn the height of the nuisances' peak, as the best of some draws.

        Only its change with θ matters, so that is what is fitted.
        """
        super().finish(training, validation)
        if (peak := self.nuisance_peak) is None:
            return
        rows = subsample(len(training), _ROWS)
        summary = self.summarize(take(as_observations(training.x), rows)).to(self.device)
        with frozen(self):
            parts = [self._peaks(part) for part in summary.split(256)]
        contexts, heights = map(torch.cat, zip(*parts, strict=True))

        def loss(rows: Tensor) -> Tensor:
            change = peak(contexts.unflatten(0, (-1, 2))[rows])[..., 0].diff()
            return smooth_l1_loss(change, heights.view(-1, 2)[rows].diff(), beta=0.3)

        peak.requires_grad_(True)
        descend(peak.parameters(), loss, len(rows), _STEPS, 2e-2, 256, optimizer=SOAP)
        peak.requires_grad_(False).zero_grad()

    def _peaks(self, summary: Tensor) -> tuple[Tensor, Tensor]:
        """For two wide draws of θ a row: the context, and the height of the nuisances' peak."""
        context, heights = self._split(summary)[1][:, None, None], summary.new_zeros(())
        for number, (factor, places) in enumerate(zip(self.factors, self.places, strict=True)):
            if number == self.marginal:
                given = context.flatten(0, 2)
            if number < self.marginal:
                noise = 1.5 * torch.randn(len(summary), 2, 1, len(places))
            else:
                noise = torch.randn(len(summary), 2, _DRAWS, len(places))
                noise[:, :, : _DRAWS // 2, 1:] = 0
            value = factor.draw(noise.to(summary), context)
            if number >= self.marginal:
                heights = heights + factor.log_prob(value, context)
            context = joined(context, factor.encode(value))
        return given, heights.amax(2).flatten()

    def _continuous_factors(self) -> list[tuple["TruncatedFactor", list[int]]]:
        """Each with its columns of the backbone's Gaussian."""
        return [
            (factor, [self.continuous.index(place) for place in places])
            for factor, places in zip(self.factors, self.places, strict=True)
            if isinstance(factor, TruncatedFactor)
        ]


class HardClip(nn.Module):
    """What a `SoftClip` becomes as its margins vanish, but that nothing piles up on a face."""

    def forward(self, z: Tensor) -> Tensor:
        return z.double().clamp(0, 1)

    hold = forward

    def inverse(self, unit: Tensor, nearer: float = 1.0) -> tuple[Tensor, Tensor]:
        return unit.clamp(0, 1), torch.zeros_like(unit)


class TruncatedFactor(MixtureFactor):
    """In each component, each coordinate given the earlier ones is a truncated normal."""

    #: The columns of the context that hold the lower limits, and the upper ones.
    limits: list[list[int]]

    def __init__(self, size: int, context: int, width: int, count: int) -> None:
        super().__init__(size, context, width, count)
        self.work += 1500 * count * (size - 1)

    @torch.no_grad()
    def start_from(self, correlation: Tensor) -> None:
        """Tilt the components, and their scatter, as the values are."""
        packed = gaussian.pack(0 * correlation[0], correlation).nan_to_num(0).float()
        start = self.network[-1].get_parameter("bias").view(self.count, -1)[:, 1:]
        start[:, : self.width] = start[:, : self.width] @ gaussian.cholesky(packed).T
        start += packed

    def log_mass(self, context: Tensor, index: int, centre: Tensor, log_scale: Tensor) -> Tensor:
        low, high, _ = self._limits(context, index, centre, log_scale)
        # An unused component may drift so far out that log_ndtr's gradient would overflow.
        above, below = log_ndtr(high.clamp(-100, 100)), log_ndtr(low.clamp(min=-200))
        return above + (-(below - above).clamp(max=-1e-6).expm1()).log()

    def draw(self, noise: Tensor, context: Tensor) -> Tensor:
        packed, noise = self.chosen(noise, context)
        mean, log_scale, below = gaussian.unpack(packed.double()[..., None, :])
        slopes, offsets = iter(below.unbind(-1)), []  # type: ignore[var-annotated]
        for i in range(self.width):
            centre = mean[..., i] - sum(next(slopes) * earlier for earlier in offsets)
            low, high, sign = self._limits(context, i, centre, log_scale[..., i])
            # ndtr itself rounds to 0 beyond 8 sd.
            ends = log_ndtr(low).exp(), log_ndtr(high).exp()
            share = torch.lerp(*ends, ndtr(sign * noise[..., i, None]))
            normal = ndtri(share).where(share > 0, high).clamp(low, high)
            offsets.append(centre + sign * normal * log_scale[..., i].exp() - mean[..., i])
        return (mean[..., 0, :] + torch.cat(offsets, -1)).float()

    def _limits(
        self, context: Tensor, index: int, centre: Tensor, log_scale: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """In sd from `centre`, mirrored by a sign so that they lie in the more exact lower tail."""
        low, high = (
            (context[..., side[index], None].float().sinh() - centre) * (-log_scale).exp()
            for side in self.limits
        )
        mirrored = low + high > 0
        return low.where(~mirrored, -high), high.where(~mirrored, -low), 1 - 2 * mirrored.to(low)


def _with_limits(_: Any, __: Any, output: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    packed, context = output
    mean, log_scale, _ = gaussian.unpack(packed.detach())
    limits = torch.cat([-mean, 1 - mean], 1) * (-log_scale).exp().repeat(1, 2)
    return packed, torch.cat([context[:, : context.shape[1] - limits.shape[1]], limits.asinh()], 1)
