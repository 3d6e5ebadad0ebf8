"""Early stopping for a learning rate that anneals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytorch_lightning import LightningModule, Trainer

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.training.history import WatchesTrainingLoss, is_validating_a_fit, logged


def is_overfitting(validation: Sequence[float], training: Sequence[float], patience: int) -> bool:
    """Whether the last `patience` validations are clearly worse than the best, as training gains.

    Clearly: by more than the loss jumps between validations, and with no sign of coming back.

    >>> is_overfitting([3, 2, 1, 1.5, 2, 2.5, 3], [3, 2, 1, 0.8, 0.6, 0.4, 0.2], patience=3)
    True
    >>> is_overfitting([3, 2, 1, 1.2, 1.1, 1.2, 1.1], [3, 2, 1, 1, 1, 0.9, 0.9], patience=3)
    False
    """
    best = int(np.argmin(validation))
    if len(validation) - best <= patience:
        return False
    recent = np.array(validation[-patience:])
    noise = np.median(abs(np.diff(validation[max(best - 2, 0) :], 2)))
    worse = recent.min() > validation[best] + 2 * noise
    rising = np.polyfit(np.arange(patience), recent, 1)[0] > 0
    return bool(worse and rising and np.mean(training[-patience:]) < training[best])


class StopWhenOverfitting(WatchesTrainingLoss):
    """Stops on overfitting alone. A plateau doesn't count: a one-cycle schedule gains most last."""

    def __init__(self, monitor: str = "val_loss", patience: int = 10) -> None:
        super().__init__()
        if not isinstance(patience, int) or patience < 2:
            raise InputError(f"patience must be 2 or more validations; got {patience!r}.")
        self.monitor, self.patience = monitor, patience
        self.validation: list[float] = []
        self.training: list[float] = []

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not is_validating_a_fit(trainer):
            return
        validation, training = logged(trainer, self.monitor), self.recent_training_loss(trainer)
        if validation is None or training is None:
            raise InputError(
                f"Early stopping needs a loss from training_step, and {self.monitor} to be logged; "
                f"the module logs {list(trainer.callback_metrics)}."
            )
        self.validation.append(validation)
        self.training.append(training)
        self._decide(trainer)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._decide(trainer)  # a checkpoint may come from a fit that had stopped

    def state_dict(self) -> dict[str, Any]:
        return {"validation": self.validation, "training": self.training}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.validation, self.training = state_dict["validation"], state_dict["training"]

    def _decide(self, trainer: Trainer) -> None:
        if self.validation and is_overfitting(self.validation, self.training, self.patience):
            trainer.should_stop = True
