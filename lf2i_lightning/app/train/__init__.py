"""`lf2i-train`: one run, or a sweep of them."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from lf2i_lightning.app.command import heavy_imports, run_command
from lf2i_lightning.app.settings import identity, resolve
from lf2i_lightning.app.stages import Stages
from lf2i_lightning.app.train import sweep
from lf2i_lightning.app.train.folder import RunFolder


def main(arguments: Sequence[str] | None = None) -> None:
    typed = sys.argv[1:] if arguments is None else arguments
    run_command(job, "train", sweep.with_run_dir_as_sweep_dir(typed))


def job(config: DictConfig) -> float | None:
    """One run. In a search, returns what is minimised."""
    if HydraConfig.get().mode == RunMode.MULTIRUN:
        return sweep.run_job(config, partial(_run, config))
    _run(config)
    return None


def _run(config: DictConfig) -> dict[str, Any]:
    settings, stages = resolve(config), Stages()
    with heavy_imports():
        from lf2i_lightning.app.train.fit import completed
        from lf2i_lightning.app.train.run import run
    hydra, settings = HydraConfig.get(), completed(settings)
    typed = [word.lstrip("+~").partition("=")[0] for word in hydra.overrides.task]
    folder = RunFolder(
        settings["run_dir"], completed(identity(config)), settings["overwrite"], typed
    )
    if hydra.mode == RunMode.MULTIRUN:
        folder.named = Path(hydra.sweep.dir).absolute()
    folder.require_same_config()
    return run(settings, folder, stages)
