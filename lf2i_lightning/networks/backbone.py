"""The network at the base of every estimator: a Gaussian for θ, and a context."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from lf2i_lightning.networks import gaussian
from lf2i_lightning.networks.encoders import Batch, Encoder, SetEncoder
from lf2i_lightning.networks.fitting import perceptron


def zero_outputs(layer: nn.Module, outputs: int | None = None) -> None:
    """Zero a linear layer's first `outputs`, so that training starts from the baseline."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter[:outputs])


def redraw_weights(layers: Iterable[nn.Module], gain: float = 1.3) -> None:
    """Redraw weights: torch's shrink the signal at each layer, which slows a short training."""
    for layer in layers:
        if isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, std=gain * layer.in_features**-0.5)


def adjust(base: Tensor, spread: Tensor, change: Tensor) -> Tensor:
    """The packed Gaussian `base`, moved by a network's output in units of the sd `spread`."""
    shift, stretch, tilt = gaussian.unpack(change)
    rows, columns = gaussian.below_diagonal(spread.shape[-1], spread.device)
    tilt = tilt * (spread[..., rows] / spread[..., columns])
    return base + torch.cat([shift * spread, stretch.clamp(-12, 6), tilt], -1)


class DroppedSiLU(nn.Dropout):
    def __init__(self) -> None:
        super().__init__(0.0)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(nn.functional.silu(input))


class Backbone(nn.Module):
    """x to a packed Gaussian over `size` targets, and `context` more features.

    The Gaussian is a fixed ridge regression, corrected by a perceptron.
    """

    slopes: Tensor
    base: Tensor
    spread: Tensor

    def __init__(
        self, encoder: Encoder | SetEncoder, size: int, context: int, width: int, depth: int
    ) -> None:
        super().__init__()
        self.encoder, self.size = encoder, size
        self.split = [gaussian.packed_width(size), context]
        self.trunk = perceptron(
            encoder.features, *[width] * depth, sum(self.split), activation=DroppedSiLU
        )
        redraw_weights(list(self.trunk)[:-1])
        zero_outputs(self.trunk[-1], self.split[0])
        self.register_buffer("slopes", torch.zeros(encoder.regressors, size))
        self.register_buffer("base", torch.zeros(self.split[0]))
        self.register_buffer("spread", torch.ones(size))

    def set_dropout(self, share: float) -> None:
        for layer in self.trunk:
            if isinstance(layer, DroppedSiLU):
                layer.p = share

    @torch.no_grad()
    def fit_baseline(self, x: Batch, targets: Tensor) -> None:
        targets = targets.double()
        residuals, intercept = targets - targets.mean(0), targets.mean(0)
        if self.encoder.regressors and self.size:
            regressors = self.encoder(x)[1].double()
            middle = regressors.mean(0)
            slopes = ridge(regressors - middle, residuals)
            residuals = residuals - (regressors - middle) @ slopes
            intercept = intercept - middle @ slopes
            self.slopes.copy_(slopes)
        covariance = gaussian.covariance(residuals)
        self.base.copy_(gaussian.pack(intercept, covariance))
        self.spread.copy_(covariance.diagonal().sqrt())

    def forward(self, x: Batch) -> tuple[Tensor, Tensor]:
        features, regressors = self.encoder(x)
        change, context = self.trunk(features).float().split(self.split, 1)
        with torch.autocast(features.device.type, enabled=False):
            linear = nn.functional.pad(regressors @ self.slopes, (0, self.split[0] - self.size))
        return adjust(self.base + linear, self.spread, change), context


def unexplained(regressors: Tensor, targets: Tensor) -> Tensor:
    """The residuals of the baseline's regression."""
    regressors, targets = (each.double() - each.double().mean(0) for each in (regressors, targets))
    return targets - regressors @ ridge(regressors, targets) if regressors.shape[1] else targets


def ridge(regressors: Tensor, targets: Tensor) -> Tensor:
    """Slopes for centred data, each target's penalty chosen by generalised cross-validation."""
    rows = len(regressors)
    values, vectors = torch.linalg.eigh(regressors.T @ regressors)
    values = values.clamp(min=0)
    products = vectors.T @ (regressors.T @ targets)
    penalties = rows * torch.logspace(-8, 4, 25, dtype=values.dtype, device=values.device)
    inverse = 1 / (values + penalties[:, None])
    errors = targets.square().sum(0) - (inverse * (2 - values * inverse)) @ products.square()
    # Counting each degree of freedom twice keeps few rows from being interpolated.
    freedom = (rows - 2 * (values * inverse).sum(1, keepdim=True)).clamp(min=1e-6)
    best = (errors.clamp(min=1e-12) / freedom.square()).argmin(0)
    return vectors @ (inverse[best].T * products)
