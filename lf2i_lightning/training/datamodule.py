"""Pairs as batches for a Trainer."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import Pairs, as_array, as_observations
from lf2i_lightning.core.seeds import stream
from lf2i_lightning.estimators.batches import read_batch
from lf2i_lightning.networks.encoders import Batch

BATCH_SIZE = 512
_FEWEST_PAIRS = 10


def batch_size_for(rows: int, batch_size: int) -> int:
    """`batch_size`, or less where that would leave a small table few steps in an epoch."""
    return min(batch_size, rows, max(32, rows // 20))


class Batches:
    """One process's share of each batch, read by direct indexing, which a DataLoader is slow at."""

    def __init__(self, pairs: Pairs, count: int, rows: Callable[[], list[np.ndarray]]) -> None:
        self.pairs, self.count, self.rows = pairs, count, rows

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[tuple[Tensor, Batch]]:
        for rows in self.rows():
            yield torch.from_numpy(self.pairs.theta[rows]), read_batch(self.pairs.x, rows)


class PairsDataModule(pl.LightningDataModule):
    """Splits `pairs` at random into `.training` and a share `validation` of `.validation`.

    `batch_size` counts rows over all processes, so that more devices take the same steps.
    """

    def __init__(
        self, pairs: Pairs, batch_size: int = BATCH_SIZE, validation: float = 0.1, seed: int = 0
    ) -> None:
        super().__init__()
        if not isinstance(batch_size, int | np.integer) or batch_size < 2:
            raise InputError(f"batch_size must be an integer of 2 or more; got {batch_size!r}.")
        if not 0 < validation < 1:
            raise InputError(f"validation must be a share between 0 and 1; got {validation}.")
        if len(pairs) < _FEWEST_PAIRS:
            raise InputError(f"Training needs at least {_FEWEST_PAIRS} pairs; got {len(pairs)}.")
        theta = as_array(pairs.theta, "theta").reshape(len(pairs), -1)
        pairs = Pairs(theta, as_observations(pairs.x))
        order = np.random.default_rng(stream(seed, "validation")).permutation(len(pairs))
        held = min(max(2, round(validation * len(pairs))), len(pairs) - 2)
        self.validation = pairs.take(np.sort(order[:held]))
        self.training = pairs.take(np.sort(order[held:]))
        self.batch_size, self.seed = batch_size_for(len(self.training), batch_size), seed
        #: Work on the pairs that is done once, before they are batched.
        self.read: Callable[[Pairs], Pairs] = lambda pairs: pairs

    def train_dataloader(self) -> Batches:
        rank, ranks = self._place()
        size = max(self.batch_size, 2 * ranks)
        count = len(self.training) // size
        if not count:
            raise InputError(f"{len(self.training)} pairs are too few for {ranks} devices.")

        def rows() -> list[np.ndarray]:
            epoch = self.trainer.current_epoch if self.trainer else 0
            rng = np.random.default_rng(stream(self.seed, "epoch", epoch))
            order = rng.permutation(len(self.training))[: count * size].reshape(count, size)
            return list(np.sort(order[:, rank::ranks], axis=1))

        return Batches(self.read(self.training), count, rows)

    def val_dataloader(self) -> Batches:
        """Every row once over all processes. Each gets as many batches, if need be empty ones."""
        rank, ranks = self._place()
        count = math.ceil(len(self.validation) / self.batch_size)
        parts = np.array_split(np.arange(len(self.validation)), count)
        pairs = self.read(self.validation)
        return Batches(pairs, count, lambda: [part[rank::ranks] for part in parts])

    def _place(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
