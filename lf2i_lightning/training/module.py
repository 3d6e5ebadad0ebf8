"""The Lightning module that trains any estimator."""

import math
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from lf2i_lightning.core.errors import InputError, RunError
from lf2i_lightning.core.seeds import seeded, stream
from lf2i_lightning.estimators.base import Estimator
from lf2i_lightning.estimators.neural import NeuralEstimator
from lf2i_lightning.networks.encoders import Batch
from lf2i_lightning.training.datamodule import PairsDataModule, batch_size_for

# A large table is worth a few passes; a small one is learned, or overfitted, within the most.
_FEWEST_EPOCHS, _MOST_EPOCHS = 4, 300


def epochs_for(steps: int, rows: int, batch_size: int) -> int:
    """The epochs over `rows` training pairs that take about `steps` steps."""
    epochs = math.ceil(steps / (rows // batch_size_for(rows, batch_size)))
    return max(min(epochs, _MOST_EPOCHS), min(_FEWEST_EPOCHS, math.ceil(steps / 100)), 1)


class EstimatorModule(pl.LightningModule):
    """AdamW on `estimator.loss`, at a rate that warms up and then falls to zero.

    Logs `train_loss` and `val_loss` each epoch. Call `finish` once the best weights are in place.
    """

    def __init__(
        self,
        estimator: Estimator,
        learning_rate: float = 5e-3,
        weight_decay: float = 0.1,
        max_gradient: float = 5.0,
    ) -> None:
        super().__init__()
        if not (learning_rate > 0 and weight_decay >= 0 and max_gradient > 0):
            raise InputError(
                "learning_rate and max_gradient must be positive, and weight_decay not negative; "
                f"got {learning_rate}, {max_gradient} and {weight_decay}."
            )
        self.estimator = estimator
        self.learning_rate, self.weight_decay = float(learning_rate), float(weight_decay)
        self.max_gradient = float(max_gradient)
        self.data: PairsDataModule | None = None
        self._losses: list[Tensor] = []
        self._first_loss: float | None = None
        self._validation = [0.0, 0.0]

    def setup(self, stage: str) -> None:
        data = getattr(self.trainer, "datamodule", None)
        if stage == "fit" and self.data is None and isinstance(data, PairsDataModule):
            self._prepare(data)

    def finish(self, data: PairsDataModule | None = None) -> None:
        """Complete the estimator. `data` is needed only if there was no `fit`."""
        if self.data is None and data is not None and not self.estimator.trainable:
            self._prepare(data)
        data = data or self.data
        if data is None:
            raise InputError("There are no pairs to finish on: call finish(PairsDataModule(...)).")
        with seeded(stream(data.seed, "finish")), torch.inference_mode(False):
            self.estimator.eval().finish(data.training, data.validation)

    def configure_optimizers(self) -> Any:
        self._trained = [weights for weights in self.parameters() if weights.requires_grad]
        optimizer = torch.optim.AdamW(
            self._trained,
            self.learning_rate,
            betas=(0.9, 0.99),
            weight_decay=self.weight_decay,
            # The fused kernel unscales gradients itself, too late for clipping.
            fused=self.trainer.precision != "16-mixed",
        )
        steps = self.trainer.estimated_stepping_batches
        steps = steps if steps > 0 else math.inf
        warm = min(100, 1 + steps / 20)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: max(0.0, min((step + 1) / warm, 1 - step / steps))
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        torch.nn.utils.clip_grad_norm_(self._trained, self.max_gradient, foreach=True)

    def training_step(self, batch: tuple[Tensor, Batch], index: int) -> Tensor:
        loss = self._finite_loss(*batch)
        self._losses.append(loss.detach())
        return loss

    def on_train_epoch_end(self) -> None:
        if not self._losses:
            return
        losses, self._losses = torch.stack(self._losses), []
        self.log("train_loss", losses.mean(), prog_bar=True, sync_dist=True)
        first = self._first_loss = self._first_loss or losses[0].item()
        if (typical := losses.median().item()) > first + 100 * (1 + abs(first)):
            raise self._divergence(f"rose from {first:.3g} to {typical:.3g}")

    def validation_step(self, batch: tuple[Tensor, Batch], index: int) -> None:
        if rows := len(batch[0]):
            self._validation[0] += rows * self._finite_loss(*batch).item()
            self._validation[1] += rows

    def on_validation_epoch_end(self) -> None:
        sums, self._validation = torch.tensor(self._validation, device=self.device), [0.0, 0.0]
        total, rows = self.trainer.strategy.reduce(sums, reduce_op="sum")
        self.log("val_loss", total / rows, prog_bar=True, sync_dist=True)

    def _prepare(self, data: PairsDataModule) -> None:
        self.data = data
        self.estimator.prepare(data.training)

    def _finite_loss(self, theta: Tensor, x: Batch) -> Tensor:
        loss = self.estimator.loss(theta, x)
        if not loss.isfinite():
            neural = self.estimator if isinstance(self.estimator, NeuralEstimator) else None
            if cause := neural and neural.fault_in(theta, x):
                raise RunError(f"The loss is {loss.item()}, as the pairs {cause}.")
            raise self._divergence(f"became {loss.item()}")
        return loss

    def _divergence(self, what: str) -> RunError:
        return RunError(
            f"Training diverged: the loss {what} by step {self.global_step:,}. "
            f"Lower optimizer.learning_rate from {self.learning_rate:g}."
        )
