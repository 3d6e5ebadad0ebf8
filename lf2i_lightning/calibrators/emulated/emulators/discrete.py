"""Data with few distinct rows, such as small counts: the probability of each row."""

import numpy as np
import torch
from torch import Tensor, nn

from lf2i_lightning.calibrators.emulated.emulators.basis import network_inputs
from lf2i_lightning.core.distinct import distinct
from lf2i_lightning.networks.fitting import descend, perceptron
from lf2i_lightning.networks.soap import SOAP

_MAX_ATOMS = 1000
_RANK = 8


class DiscreteEmulator:
    """log P(row | point) = b(row) + ⟨f(row), g(point)⟩, normalised over the rows seen, `atoms`.

    `data` may hold several rows for each point, one after the other.
    """

    noisy = False

    def __init__(self, points: Tensor, data: Tensor) -> None:
        self.atoms, labels, counts = distinct(data)
        self._labels = labels.view(len(points), -1)
        scaled = ((self.atoms - data.mean(0)) / (data.std(0) + 1e-300)).float()
        self._scaled = scaled.clamp(-10, 10)
        self._of_row = perceptron(data.shape[1], 16, _RANK)
        self._of_point = perceptron(3 * points.shape[1], 32, 32, data.shape[1] + 1 + _RANK)
        self._base = counts.float().log()
        self._offset = nn.Parameter(torch.zeros(len(counts)))
        parameters = [self._offset, *self._of_row.parameters(), *self._of_point.parameters()]
        descend(
            parameters,
            lambda rows: -self.log_likelihood(rows, points[rows]).mean(),
            len(points),
            steps=int(np.clip(len(points) // 35, 200, 900)),
            rate=2e-2,
            batch=int(np.clip(len(points) // 64, 256, 200_000 // len(counts))),
            decay=0.01,
            optimizer=SOAP,
        )
        for parameter in parameters:
            parameter.requires_grad_(False)

    @staticmethod
    def suits(data: Tensor) -> bool:
        """Whether the rows seen are few, and hold nearly all of the probability."""
        if len(distinct(data[: 4 * _MAX_ATOMS])[0]) > _MAX_ATOMS:
            return False
        counts = distinct(data)[2]
        return len(counts) <= _MAX_ATOMS and int((counts == 1).sum()) <= 0.004 * len(data)

    def draw(self, points: Tensor, count: int, seed: int) -> Tensor:
        """Every atom once, `(1, atoms, width)`: `weights` says how much each counts."""
        return self.atoms[None]

    def weights(self, points: Tensor) -> Tensor:
        return self.log_probabilities(points).exp()

    def log_probabilities(self, points: Tensor) -> Tensor:
        """`(len(points), atoms)`."""
        square = self._scaled.square().sum(1, keepdim=True)
        rows = torch.cat([2 * self._scaled, -square, self._of_row(self._scaled)], 1)
        logits = self._of_point(network_inputs(points)) @ rows.T
        return (self._base + 3 * self._offset + logits).log_softmax(1)

    def log_likelihood(self, rows: Tensor, points: Tensor) -> Tensor:
        """Of the fitted data's `rows`, had they come from `points`."""
        return self.log_probabilities(points).gather(1, self._labels[rows]).mean(1)
