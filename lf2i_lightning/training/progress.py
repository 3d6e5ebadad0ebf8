"""One light progress bar for a whole fit."""

from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import ProgressBar

from lf2i_lightning.core.batching import progress


class StepsBar(ProgressBar):
    """Lightning's bars are drawn anew each epoch, and a small network has hundreds of epochs."""

    def __init__(self) -> None:
        super().__init__()
        self.bar: Any = None
        self.shown = True

    def disable(self) -> None:
        self.shown = False

    def enable(self) -> None:
        self.shown = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar = progress(
            None,
            "Training" if self.shown else None,
            total=trainer.estimated_stepping_batches,
            initial=trainer.global_step,
        )

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        self.bar.update(trainer.global_step - self.bar.n)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.bar is not None and "val_loss" in trainer.callback_metrics:
            self.bar.set_postfix(
                val_loss=float(trainer.callback_metrics["val_loss"]), refresh=False
            )

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()

    def on_exception(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if self.bar is not None:
            self.bar.close()
