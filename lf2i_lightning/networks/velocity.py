"""A continuous flow trained by conditional flow matching (Lipman et al., arXiv:2210.02747)."""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, silu

from lf2i_lightning.networks.backbone import redraw_weights, zero_outputs
from lf2i_lightning.networks.factors import Factor, log_normal
from lf2i_lightning.networks.ode import transport

#: The field reads R tanh(y / R), so it levels off beyond the data and tails stay Gaussian.
_REACH = 4.0


def _angle(time: Tensor) -> Tensor:
    # Slow near the data, where a sharp density needs both the training and the steps.
    return math.pi / 2 * (1 - time).square()


class FlowMatchingFactor(Factor):
    """Moves noise ε at time 0 to a value r at time 1, along y = r cos φ + ε sin φ.

    On this path a standard normal stands still, so the field models only the departure from one.
    """

    frequencies: Tensor

    def __init__(self, size: int, context: int, width: int, depth: int, steps: int) -> None:
        super().__init__()
        self.width, self.times = size, [step / steps for step in range(steps + 1)]
        self.work = steps * (2 + size) * depth * width * (width + 30)
        self.register_buffer("frequencies", torch.tensor([1.5, 3.0, 6.0, 9.0]), persistent=False)
        self.point = nn.Linear(size, width, bias=False)
        self.context = nn.Linear(context, depth * width)
        self.clock = nn.Linear(8, (depth + 1) * width)
        self.hidden = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(depth - 1))
        self.output = nn.Linear(width, size)
        self.split = width
        redraw_weights(self.hidden)
        # Features start sharp and all over the data's range.
        nn.init.normal_(self.point.weight, std=2 * size**-0.5)
        nn.init.normal_(self.context.bias[:width], std=2)
        zero_outputs(self.output)

    def loss(self, value: Tensor, context: Tensor) -> Tensor:
        # Validation reuses its noise, so that epochs differ only by their weights.
        generator = None if self.training else torch.Generator(value.device).manual_seed(0)
        noise = torch.randn(value.shape, generator=generator, device=value.device)
        time = torch.rand(len(value), 1, generator=generator, device=value.device)
        # Mirrored noise cancels most of the gradient's variance near the data.
        noise = torch.stack([noise, -noise])
        cos, sin = _angle(time).cos(), _angle(time).sin()
        value = value.clamp(-30, 30)
        velocity = self._velocity(self.context(context), time, cos * value + sin * noise, False)[0]
        target = sin * value - cos * noise
        return ((velocity - target).square() - target.square()).sum(-1).mean(0)

    def draw(self, noise: Tensor, context: Tensor) -> Tensor:
        return transport(partial(self._field, self.context(context)), noise, self.times)[0]

    def log_prob(self, value: Tensor, context: Tensor) -> Tensor:
        field = partial(self._field, self.context(context))
        noise, growth = transport(field, value, self.times[::-1], volume=True)
        return log_normal(noise) + growth

    def _field(
        self, shifts: Tensor, time: float, point: Tensor, wanted: bool
    ) -> tuple[Tensor, Tensor | None]:
        pace = math.pi * (1 - time)  # −dφ/dt
        if pace == 0:
            return torch.zeros_like(point), None
        velocity, divergence = self._velocity(shifts, point.new_full((1,), time), point, wanted)
        return pace * velocity, None if divergence is None else pace * divergence

    def _velocity(
        self, shifts: Tensor, time: Tensor, point: Tensor, wanted: bool
    ) -> tuple[Tensor, Tensor | None]:
        """−dy/dφ and its exact divergence, by carrying each coordinate's tangent forward."""
        phases = time * self.frequencies
        clock = self.clock(torch.cat([phases.cos(), phases.sin()], -1))
        gain, clock = clock[..., : self.split].exp(), clock[..., self.split :]
        shift = (shifts + clock).split(self.split, -1)
        squashed = (point / _REACH).tanh()
        before = torch.addcmul(shift[0], self.point(_REACH * squashed), gain)
        tangents = self.point.weight.T * gain if wanted else None
        for layer, offset in zip(self.hidden, shift[1:], strict=True):
            if tangents is not None:
                tangents = layer(tangents * _slope(before)[..., None, :])
            before = layer(silu(before)) + offset
        velocity = linear(silu(before), self.output.weight, self.output.bias)
        if tangents is None:
            return velocity, None
        diagonal = (tangents * self.output.weight * _slope(before)[..., None, :]).sum(-1)
        return velocity, (diagonal * (1 - squashed.square())).sum(-1)


def _slope(before: Tensor) -> Tensor:
    """The derivative of SiLU, in one kernel."""
    return torch.ops.aten.silu_backward(before.new_ones(()).expand_as(before), before)
