"""A module for a Trainer that has no steps to take, but whose callbacks and ranks are wanted."""

from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch.utils.data import DataLoader

from lf2i_lightning.core.pairs import Pairs


class NothingToTrain(LightningModule):
    """Holds no estimator, a finished one, or one that `finish` fits on `splits`, with no gradients.

    Give it to a Trainer with `max_epochs=0`.
    """

    def __init__(self, estimator: Any = None, splits: tuple[Pairs, Pairs] | None = None) -> None:
        super().__init__()
        self.estimator, self.splits = estimator, splits
        # DDP refuses a module without a parameter to train.
        self.placeholder = torch.nn.Parameter(torch.zeros(1))

    def finish(self) -> None:
        if self.splits is not None:
            self.estimator.prepare(self.splits[0])
            self.estimator.finish(*self.splits)

    def training_step(self, *args: Any) -> None:
        raise RuntimeError("There is nothing to train: set max_epochs=0.")

    def train_dataloader(self) -> DataLoader:
        return DataLoader(torch.utils.data.TensorDataset(torch.zeros(1)))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD([self.placeholder])
