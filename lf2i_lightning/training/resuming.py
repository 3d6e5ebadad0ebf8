"""What lets a fit be killed at any moment, and go on as though it hadn't been."""

import io
import pickle
import signal
import threading
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins.io import TorchCheckpointIO

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.seeds import stream
from lf2i_lightning.storage import write_atomically


class AtomicCheckpoints(TorchCheckpointIO):
    """Lightning writes in the temporary folder, and a move from there may be a slow copy."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        content = io.BytesIO()
        torch.save(checkpoint, content)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(Path(path), content.getvalue())

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        try:
            return super().load_checkpoint(path, *args, **kwargs)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise InputError(
                f"The checkpoint {path} is damaged: delete it, to train from the start."
            ) from error


class SeedEachEpoch(Callback):
    """A checkpoint holds no random state, so each epoch gets its own, and so does what follows."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        torch.manual_seed(stream(self.seed, "epoch", trainer.current_epoch, trainer.global_rank))

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        torch.manual_seed(stream(self.seed, "after training"))


class KeepSigtermHandler(Callback):
    """Lightning's own handler exits with status 0, can hang in DDP, and pre-empts a requeue."""

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)
