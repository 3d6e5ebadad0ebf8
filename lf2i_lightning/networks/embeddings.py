"""Ready-made embeddings for wide observations."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import Rows
from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.networks.fitting import perceptron
from lf2i_lightning.networks.scaling import SHRINKAGE, Scaler, softened

_SAMPLE_VALUES = 5_000_000


class DenseEmbedding(nn.Module, Saveable):
    """Flatten `(N, *shape)` and compress it to `(N, features)`."""

    def __init__(
        self, shape: Sequence[int], features: int = 32, hidden: Sequence[int] = (256, 128)
    ) -> None:
        super().__init__()
        self.layers = perceptron(math.prod(shape), *hidden, features)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x.reshape(len(x), -1))


class PrincipalComponents(nn.Module, Saveable):
    """Raw `(N, *shape)` to its leading `components`, whitened, and how far out the row lies.

    Neighbouring samples of a spectrum all but repeat each other, and what tells most about θ may
    be faint. A noisy or odd row is drawn in to the usual size, so it can't swamp the network.
    """

    scales_input = True
    middle: Tensor
    directions: Tensor

    def __init__(self, shape: Sequence[int], components: int = 110) -> None:
        super().__init__()
        if not isinstance(components, int) or components < 1:
            raise InputError(f"components must be a positive whole number; got {components!r}.")
        width = math.prod(shape)
        self.scaler = Scaler(width, range(width))
        self.register_buffer("middle", torch.zeros(width))
        self.register_buffer("directions", torch.zeros(width, min(components, width)))

    @torch.no_grad()
    def prepare(self, x: Rows) -> None:
        count = min(len(x), 256 + _SAMPLE_VALUES // len(self.middle))
        rows = np.linspace(0, len(x) - 1, count).astype(int)
        sample = torch.as_tensor(x[rows], device=self.middle.device).reshape(count, -1)
        self.scaler.fit(sample)
        scaled = self._scaled(sample).double()
        self.middle.copy_(scaled.mean(0))
        _, values, vectors = torch.linalg.svd(scaled - scaled.mean(0), full_matrices=False)
        directions = vectors.T * (values.square() / count + SHRINKAGE).rsqrt()
        kept = min(self.directions.shape[1], len(values))
        self.directions[:, :kept] = directions[:, :kept]

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            white = (self._scaled(x.flatten(1)) - self.middle) @ self.directions
        power = white.square().mean(1, keepdim=True)
        return torch.cat([white * (1 + power).rsqrt(), (power + 1e-3).log() / 2], 1)

    def _scaled(self, flat: Tensor) -> Tensor:
        return softened(self.scaler(flat))
