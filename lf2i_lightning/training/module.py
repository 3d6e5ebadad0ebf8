"""The Lightning module that trains any estimator."""

import math
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import rank_zero_info
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from lf2i_lightning.core.errors import InputError, RunError
from lf2i_lightning.core.seeds import seeded, stream
from lf2i_lightning.estimators.base import Estimator
from lf2i_lightning.estimators.neural import NeuralEstimator
from lf2i_lightning.networks.encoders import Batch
from lf2i_lightning.training.datamodule import PairsDataModule, batch_size_for
from lf2i_lightning.training.optimization import adamw, linear_schedule

# A large table is worth a few passes; a small one is learned, or overfitted, within the most.
_FEWEST_EPOCHS, _MOST_EPOCHS = 4, 300


def epochs_for(steps: int, rows: int, batch_size: int) -> int:
    """The epochs over `rows` training pairs that take about `steps` steps."""
    epochs = math.ceil(steps / (rows // batch_size_for(rows, batch_size)))
    return max(min(epochs, _MOST_EPOCHS), min(_FEWEST_EPOCHS, math.ceil(steps / 100)), 1)


class EstimatorModule(pl.LightningModule):
    """Minimises `estimator.loss` with `optimizer(parameters)`, stepping `scheduler(optimizer)`.

    Logs `train_loss` and `val_loss` each epoch. Call `finish` once the best weights are in place.
    """

    def __init__(
        self,
        estimator: Estimator,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        max_gradient: float = 5.0,
        optimizer: Callable[..., torch.optim.Optimizer] = adamw,
        scheduler: Callable[..., Any] | None = linear_schedule,
    ) -> None:
        super().__init__()
        self.estimator, self.max_gradient, self.scheduler = estimator, max_gradient, scheduler
        given = {"learning_rate": learning_rate, "weight_decay": weight_decay}
        try:  # on a stand-in, so that bad settings are refused before any work
            if "learning_rate" not in signature(optimizer).parameters:
                given["lr"] = given.pop("learning_rate")
            self.optimizer = partial(optimizer, **{k: v for k, v in given.items() if v is not None})
            trial, _ = self._optimization([torch.zeros(1, requires_grad=True)], steps=100)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The optimizer or the scheduler is refused: {error.__cause__ or error}"
            ) from None
        self.learning_rate = trial.defaults["lr"]
        if not (self.learning_rate > 0 and max_gradient > 0):
            raise InputError("learning_rate and max_gradient must be positive.")
        self.data: PairsDataModule | None = None
        self._losses: list[Tensor] = []
        self._first_loss: float | None = None
        self._validation = [0.0, 0.0]

    def setup(self, stage: str) -> None:
        strategy: Any = self.trainer.strategy
        if strategy.root_device.type == "mps":
            # A Trainer picks it unasked on a Mac, and Lightning has no public way to decline.
            rank_zero_info(
                "Apple's MPS has no float64, which estimators need: training on the CPU."
            )
            strategy._root_device = torch.device("cpu")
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
        if self.trainer.precision == "16-mixed" and "fused" in signature(self.optimizer).parameters:
            # The fused kernel unscales gradients itself, too late for clipping.
            self.optimizer = partial(self.optimizer, fused=False)
        steps = self.trainer.estimated_stepping_batches
        optimizer, schedule = self._optimization(self._trained, steps if steps > 0 else math.inf)
        when: dict[str, Any] = {"interval": "step"}
        if isinstance(schedule, ReduceLROnPlateau):
            when = {"monitor": "val_loss", "frequency": self.trainer.check_val_every_n_epoch}
        return [optimizer], [{"scheduler": schedule, **when}] if schedule else []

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

    def _optimization(self, parameters: list[Any], steps: float) -> tuple[Any, Any]:
        optimizer = self.optimizer(parameters)
        if self.scheduler is None:
            return optimizer, None
        takes = signature(self.scheduler).parameters.values()
        # torch's names for the length of training, where they have been given no value
        unset = {p.name for p in takes if p.default is p.empty or p.default is None}
        length = dict.fromkeys(unset & {"total_steps", "T_max"}, steps)
        return optimizer, self.scheduler(optimizer, **length)

    def _prepare(self, data: PairsDataModule) -> None:
        self.data, pooled = data, self.estimator.pooled(data.training)
        self.estimator.prepare(pooled)
        # A checkpoint brings its own pooling.
        data.read = lambda pairs: (
            pooled
            if pairs is data.training and not self.trainer.ckpt_path
            else self.estimator.pooled(pairs)
        )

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
