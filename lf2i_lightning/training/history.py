"""The losses of a fit, as it goes."""

import math
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from lf2i_lightning.core.errors import RunError

Losses = dict[str, list[tuple[int, float]]]


def logged(trainer: Trainer, name: str) -> float | None:
    """The latest value logged as `name`, the same on every rank."""
    value = trainer.callback_metrics.get(name)
    return None if value is None else _over_ranks(trainer, value)


def is_validating_a_fit(trainer: Trainer) -> bool:
    return trainer.state.fn == "fit" and not trainer.sanity_checking


class WatchesTrainingLoss(Callback):
    """Reads what `training_step` returns: a module may log its loss late, or not at all."""

    def __init__(self) -> None:
        self._recent: list[Tensor] = []

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *args: Any
    ) -> None:
        if outputs and "loss" in outputs:
            self._recent.append(outputs["loss"])

    def recent_training_loss(self, trainer: Trainer) -> float | None:
        """The mean since the last call."""
        recent, self._recent = self._recent, []
        return _over_ranks(trainer, torch.stack(recent).mean()) if recent else None


class LossHistory(WatchesTrainingLoss):
    """Keeps `train_loss` and `val_loss` by step, and stops a fit whose loss isn't finite."""

    def __init__(self) -> None:
        super().__init__()
        self.losses: Losses = {}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._record("train_loss", self.recent_training_loss(trainer), trainer.global_step)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_validating_a_fit(trainer):
            self._record("val_loss", logged(trainer, "val_loss"), trainer.global_step)

    def state_dict(self) -> dict[str, Any]:
        return self.losses

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.losses = state_dict

    def _record(self, name: str, value: float | None, step: int) -> None:
        if value is None:
            return
        if not math.isfinite(value):
            raise RunError(
                f"Training diverged: {name} is {value} at step {step:,}. "
                "Lower the learning rate, and look for extreme values in the data."
            )
        self.losses.setdefault(name, []).append((step, value))


def _over_ranks(trainer: Trainer, value: Tensor) -> float:
    value = value.to(trainer.strategy.root_device, copy=True)  # reducing works in place
    return float(trainer.strategy.reduce(value, reduce_op="mean"))
