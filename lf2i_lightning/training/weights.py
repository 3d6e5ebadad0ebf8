"""The callback that leaves a module ready to be calibrated."""

import copy
import math
import pickle
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.utilities import move_data_to_device

from lf2i_lightning.core.errors import InputError, RunError
from lf2i_lightning.training.history import is_validating_a_fit, logged


class BestWeights(Callback):
    """After training: the best weights, eval mode, the training device, and then `finish()`.

    Lightning itself leaves the last weights, in train mode, on the CPU. The best are those of the
    Trainer's `ModelCheckpoint`, if it monitors anything, or else those with the lowest `monitor`.
    If that was never logged, or is None, the last weights stay.
    """

    def __init__(self, monitor: str | None = "val_loss") -> None:
        self.monitor = monitor
        self.lowest = math.inf
        self.weights: dict[str, Any] | None = None
        self._checkpointed: tuple[Any, dict[str, Any] | None] = (None, None)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._checkpointed = (getattr(_monitoring(trainer), "best_model_score", None), None)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        # No step has been taken since the ModelCheckpoint last had its turn.
        score = getattr(_monitoring(trainer), "best_model_score", None)
        if score is not self._checkpointed[0]:
            self._checkpointed = (score, _copy_weights(pl_module))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_train_batch_start(trainer, pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.monitor is None or not is_validating_a_fit(trainer):
            return
        value = logged(trainer, self.monitor)
        if value is not None and value < self.lowest:
            self.lowest = value
            self.weights = _copy_weights(pl_module)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        weights = self.monitor and (self._checkpointed_best(trainer) or self.weights)
        if weights:
            pl_module.load_state_dict(weights)
        self.lowest, self.weights = math.inf, None  # a later fit is judged on its own
        pl_module.to(trainer.strategy.root_device).eval()
        if callable(finish := getattr(pl_module, "finish", None)):
            finish()
        if trainer.world_size > 1:
            # Ranks share out the rows, so they must hold one statistic, to the last bit.
            state = move_data_to_device(pl_module.state_dict(), "cpu")
            pl_module.load_state_dict(trainer.strategy.broadcast(state))
        pl_module.eval()

    def state_dict(self) -> dict[str, Any]:
        return {"lowest": self.lowest, "weights": self.weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.lowest, self.weights = state_dict["lowest"], state_dict["weights"]

    def _checkpointed_best(self, trainer: Trainer) -> dict[str, Any] | None:
        if not (path := getattr(_monitoring(trainer), "best_model_path", None)):
            return None
        try:
            load = trainer.strategy.checkpoint_io.load_checkpoint
            return load(path, torch.device("cpu"), weights_only=True)["state_dict"]
        except (pickle.UnpicklingError, InputError):  # hyperparameters need not be plain values
            if self._checkpointed[1] is None:
                raise RunError(
                    f"The best checkpoint, {path}, holds more than weights and plain values, and "
                    "is not unpickled: allow its classes with torch.serialization.add_safe_globals."
                ) from None
            return self._checkpointed[1]


def _monitoring(trainer: Trainer) -> ModelCheckpoint | None:
    found = (each for each in trainer.checkpoint_callbacks if isinstance(each, ModelCheckpoint))
    return next((each for each in found if each.monitor), None)


def _copy_weights(module: LightningModule) -> dict[str, Any]:
    return copy.deepcopy(move_data_to_device(module.state_dict(), "cpu"))
