"""Lightning's Trainer from its config, kept from changing the process that it runs in."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from lf2i_lightning.app.building import build, complete
from lf2i_lightning.app.train.folder import RunFolder
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.training.progress import StepsBar
from lf2i_lightning.training.resuming import AtomicCheckpoints

# Advice that doesn't apply to a run as we set it up.
_NOT_FOR_US = (
    "Checkpoint directory .* exists and is not empty",
    "The dirpath has changed",
    ".*but have no logger configured",
    r".*isinstance\(treespec, LeafSpec\)",
)


def build_trainer(
    options: dict[str, Any], callbacks: list[Callback], loggers: list[Any], folder: RunFolder
) -> Trainer:
    options = build(options)
    if options.get("accelerator") == "auto":
        # Lightning would also choose Apple's MPS, which has no float64.
        options["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    if any(word in str(options.get("strategy")) for word in ("spawn", "fork", "notebook")):
        raise InputError("That strategy's results don't reach this process: use trainer=ddp.")
    if options.get("enable_progress_bar", True):
        callbacks = [*callbacks, StepsBar()]
    options["plugins"] = [*(options.get("plugins") or ()), AtomicCheckpoints()]
    try:
        return complete(
            partial(Trainer, **options),
            "trainer",
            callbacks=callbacks,
            logger=loggers or False,
            # Under SLURM, Lightning resumes from any hpc_ckpt here, so overwrite must clear it.
            default_root_dir=folder.checkpoints,
        )
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"The trainer's settings are refused: {error}") from None


@contextmanager
def contained_lightning() -> Iterator[None]:
    """Without Lightning's tips and banners, and with its changes to torch undone afterwards."""
    logs = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels, threads = [log.level for log in logs], torch.get_num_threads()
    deterministic = torch.are_deterministic_algorithms_enabled()
    try:
        for log in logs:
            log.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            for message in _NOT_FOR_US:
                warnings.filterwarnings("ignore", message)
            yield
    finally:
        for log, level in zip(logs, levels, strict=True):
            log.setLevel(level)
        torch.set_num_threads(threads)
        if deterministic != torch.are_deterministic_algorithms_enabled():
            torch.use_deterministic_algorithms(deterministic)
