"""The losses of a fit, as it goes."""

import math
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from lf2i_lightning.errors import RunError

Losses = dict[str, list[tuple[int, float]]]


def logged(trainer: Trainer, name: str) -> float | None:
    """The latest value logged as `name`, the same on every rank."""
    if name not in trainer.callback_metrics:
        return None
    value = trainer.callback_metrics[name].to(trainer.strategy.root_device, copy=True)
    return float(trainer.strategy.reduce(value, reduce_op="mean"))


class LossHistory(Callback):
    """Keeps `train_loss` and `val_loss` by step, and stops a fit whose loss isn't finite."""

    def __init__(self) -> None:
        self.losses: Losses = {}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._record(trainer, "train_loss")

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._record(trainer, "val_loss")

    def state_dict(self) -> dict[str, Any]:
        return self.losses

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.losses = state_dict

    def _record(self, trainer: Trainer, name: str) -> None:
        if (value := logged(trainer, name)) is None:
            return
        if not math.isfinite(value):
            raise RunError(
                f"Training diverged: {name} is {value} at step {trainer.global_step:,}. "
                "Lower the learning rate, and look for extreme values in the data."
            )
        self.losses.setdefault(name, []).append((trainer.global_step, value))
