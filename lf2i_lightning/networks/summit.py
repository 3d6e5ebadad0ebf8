"""The maximum and the mean of a likelihood over some parameters, learned once for every x."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lf2i_lightning.networks.backbone import redraw_weights, zero_outputs
from lf2i_lightning.networks.encoders import Encoder
from lf2i_lightning.networks.fitting import descend, perceptron
from lf2i_lightning.networks.soap import SOAP

_WIDTH, _STEPS, _BATCH = 64, 400, 256
#: The rms error, in nats, that is put up with. It lengthens a 90% interval by about 1%.
_TOLERATED = 0.25


class Summit(nn.Module):
    """Inputs `(N, width)` to the point of `size` unit coordinates where ℓ is highest, and to the
    `share` log mean exp ℓ − ℓ(point). A test that uses them is calibrated with their errors."""

    baseline: Tensor
    spread: Tensor
    #: Whether the maximum, and the mean, agreed with a search on pairs that they had not seen.
    trusted: Tensor

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.encoder = Encoder([width], (), None)
        self.correction = perceptron(width, _WIDTH, _WIDTH, size)
        self.share = perceptron(width, _WIDTH // 2, _WIDTH // 2, 1)
        redraw_weights(self.correction)
        zero_outputs(self.correction[-1])
        self.register_buffer("baseline", torch.zeros(width + 1, size))
        self.register_buffer("spread", torch.ones(size))
        self.register_buffer("trusted", torch.zeros(2, dtype=torch.bool))
        self.requires_grad_(False)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder(inputs)[0]
        return self._point(features).clamp(0, 1), self.share(features)[:, 0].clamp(max=0)

    def climb(
        self, inputs: Tensor, start: Tensor, height: Callable[[Tensor, Tensor], Tensor]
    ) -> None:
        """Regress the points `start` on the inputs, and then go up `height(rows, points)`."""
        self.encoder.fit(inputs[:10_000])
        features, start = self.encoder(inputs)[0], start.float()
        design = nn.functional.pad(features, (0, 1), value=1).double()
        products = design.T @ design + 1e-6 * len(design) * torch.eye(design.shape[1]).to(design)
        self.baseline.copy_(torch.linalg.solve(products, design.T @ start.double()))
        self.spread.copy_((start - design.float() @ self.baseline).std(0).clamp(min=1e-6))
        level = height(torch.arange(len(start)), start)

        def loss(rows: Tensor) -> Tensor:
            point = self._point(features[rows])
            inside = point.clamp(0, 1)
            # The asinh keeps a few far misses from drowning the rest.
            deficit = ((level[rows] - height(rows, inside)) / 4).asinh() * 4
            return deficit.mean() + 0.01 * ((point - inside) / self.spread).square().mean()

        self._descend(self.correction, loss, len(start))

    def fit_share(self, inputs: Tensor, shares: Tensor) -> None:
        features, middle = self.encoder(inputs)[0], shares.median()
        zero_outputs(self.share[-1])
        self.share[-1].get_parameter("bias").fill_(middle)

        def loss(rows: Tensor) -> Tensor:
            found = self.share(features[rows])[:, 0]
            return nn.functional.smooth_l1_loss(found, shares[rows].float(), beta=0.2)

        self._descend(self.share, loss, len(shares))

    def judge(self, errors: Tensor) -> None:
        """By `(N, 2)` errors of the maximum and of the mean. Those of a lost mode count as 3."""
        self.trusted.copy_(errors.clamp(-3, 3).square().mean(0).sqrt() < _TOLERATED)

    def _point(self, features: Tensor) -> Tensor:
        linear = features @ self.baseline[:-1] + self.baseline[-1]
        return linear + self.spread * self.correction(features)

    def _descend(self, part: nn.Module, loss: Callable[[Tensor], Tensor], rows: int) -> None:
        part.requires_grad_(True)
        descend(part.parameters(), loss, rows, _STEPS, 1e-2, _BATCH, 0.01, SOAP)
        part.requires_grad_(False).zero_grad()

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        if f"{prefix}trusted" not in state:  # earlier runs have none, and search
            state.update(self.state_dict(prefix=prefix))
        super()._load_from_state_dict(state, prefix, *args)
