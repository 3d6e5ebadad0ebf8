"""A least-squares fit of θ to x, through a learned template E[x | θ]."""

import math

import torch
from torch import Tensor, nn

from lf2i_lightning.networks.backbone import redraw_weights
from lf2i_lightning.networks.fitting import descend, perceptron
from lf2i_lightning.networks.soap import SOAP

_STARTS, _ROUNDS, _STEPS, _WIDTH, _NUDGE = 512, 2, 500, 64, 2e-3


class Harmonics(nn.Module):
    """Each coordinate u of the unit cube, and cos(kπu) / √k for k up to `count`."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, unit: Tensor) -> Tensor:
        orders = torch.arange(1, 1 + self.count).to(unit)
        waves = (math.pi * unit[..., None] * orders).cos() * orders.rsqrt()
        return torch.cat([4 * unit - 2, waves.flatten(-2)], -1)


class TemplateFit(nn.Module):
    """`(N, columns)` to the best of `size` parameters in the unit cube, and the log of its χ².

    The template is a function of θ alone, so far fewer pairs teach it than would teach its inverse.
    The fit takes the nearest of some fixed starts, and then Gauss-Newton steps.
    """

    starts: Tensor
    whitening: Tensor

    def __init__(self, columns: int, size: int) -> None:
        super().__init__()
        harmonics = Harmonics(min(32, 96 // size))
        layers = perceptron(size * (1 + harmonics.count), _WIDTH, _WIDTH, columns)
        self.template = nn.Sequential(harmonics, *layers).requires_grad_(False)
        self.register_buffer("starts", torch.zeros(_STARTS, size))
        self.register_buffer("whitening", torch.zeros(columns, columns))

    @property
    def cost(self) -> float:
        """Rough microseconds for one row."""
        return 2.0 + _ROUNDS * (1 + self.starts.shape[1])

    def fit(self, x: Tensor, unit: Tensor) -> None:
        """The noise of `x` is about 1."""
        unit = unit.float()
        redraw_weights(list(self.template)[:-1])
        middle, spread = x.mean(0), x.var(0).mean().sqrt() + 1e-6
        standard = (x - middle) / spread

        def loss(rows: Tensor) -> Tensor:
            return (self.template(unit[rows]) - standard[rows]).square().mean()

        self.template.requires_grad_(True)
        steps = min(_STEPS, 10 + len(x) // 20)
        descend(self.template.parameters(), loss, len(x), steps, 2e-2, 256, optimizer=SOAP)
        self.template.requires_grad_(False).zero_grad()
        weight, bias = self.template[-1].parameters()
        weight.mul_(spread)
        bias.mul_(spread).add_(middle)
        residuals = (x - self.template(unit)).double()
        values, vectors = torch.linalg.eigh(residuals.T @ residuals / len(x))
        self.whitening.copy_(vectors * (values.clamp(min=0) + 1e-3 * values[-1] + 1e-12).rsqrt())
        self.starts.copy_(unit[torch.randint(len(unit), (_STARTS,))])

    def forward(self, x: Tensor) -> Tensor:
        x, rough = x @ self.whitening, self.template(self.starts) @ self.whitening
        point = self.starts[(x @ rough.T - rough.square().sum(1) / 2).argmax(1)]
        identity = torch.eye(point.shape[1]).to(point)
        nudges = nn.functional.pad(_NUDGE * identity, (0, 0, 1, 0))
        for _ in range(_ROUNDS):
            point = point.clamp(0, 1)
            means = self.template(point[:, None] + nudges) @ self.whitening
            slopes, misfit = (means[:, 1:] - means[:, :1]) / _NUDGE, x - means[:, 0]
            # The precision of a flat prior holds what x says nothing of.
            precision, pull = slopes @ slopes.mT + 12 * identity, (slopes * misfit[:, None]).sum(2)
            point = (point + torch.linalg.solve_ex(precision, pull)[0]).clamp(-0.2, 1.2)
        return torch.cat([point, misfit.square().sum(1, keepdim=True).log1p()], 1)
