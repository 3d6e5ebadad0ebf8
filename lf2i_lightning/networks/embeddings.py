"""A ready-made embedding for wide observations."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from lf2i_lightning.networks.fitting import perceptron
from lf2i_lightning.saveable import Saveable


class DenseEmbedding(nn.Module, Saveable):
    """Flatten `(N, *shape)` and compress it to `(N, features)`."""

    def __init__(
        self, shape: Sequence[int], features: int = 32, hidden: Sequence[int] = (256, 128)
    ) -> None:
        super().__init__()
        self.layers = perceptron(math.prod(shape), *hidden, features)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x.reshape(len(x), -1))
