"""Any x, as far as T can tell it apart: real rows stand for cells of rows like them."""

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor
from torch.special import ndtri

from lf2i_lightning.calibrators.emulated.emulators.discrete import DiscreteEmulator

_CELLS, _COMPONENTS = 1000, 8


class CellEmulator(DiscreteEmulator):
    """The probability of each cell. `readings` are each row's T at a few θ, `(rows, anchors)`.

    Its draws are real rows, so they keep every tie. But a θ must have many cells, which takes an x
    that tells little about it.
    """

    def __init__(self, points: Tensor, rows: Tensor, readings: Tensor) -> None:
        ranks = torch.from_numpy(rankdata(readings.numpy())).view_as(readings)
        scores = ndtri(ranks / (readings.numel() + 1))
        scores -= scores.mean(0)
        features = scores @ torch.linalg.eigh(scores.T @ scores)[1][:, -_COMPONENTS:]
        cells = even_cells(features.numpy(), len(rows) // _CELLS)
        centres = features[cells].mean(1)
        super().__init__(points[cells.flatten()], centres.repeat_interleave(cells.shape[1], 0))
        # Pairs come in random order, so a cell's first is a fair one.
        self.atoms = rows.new_empty(len(self.atoms), rows.shape[1])
        self.atoms[self._labels[:: cells.shape[1], 0]] = rows[cells.amin(1)]


def even_cells(features: np.ndarray, size: int) -> Tensor:
    """Row numbers `(cells, size)` in random order, by halving along the widest feature."""

    def split(rows: np.ndarray) -> list[np.ndarray]:
        if len(rows) == size:
            return [rows]
        own, half = features[rows], len(rows) // size // 2 * size
        rows = rows[own[:, own.std(0).argmax()].argpartition(half)]
        return split(rows[:half]) + split(rows[half:])

    cells = np.stack(split(np.arange(len(features) // size * size)))
    return torch.from_numpy(cells)[torch.randperm(len(cells))]
