"""`lf2i-evaluate`: a saved run applied to a table."""

from collections.abc import Sequence
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from lf2i_lightning.app.command import heavy_imports, run_command


def main(arguments: Sequence[str] | None = None) -> None:
    run_command(evaluate, "evaluate", arguments)


def evaluate(config: DictConfig) -> None:
    if (hydra := HydraConfig.get()).mode == RunMode.MULTIRUN:
        # Without this record, Hydra's folder for the sweep is empty, and is removed.
        Path(hydra.sweep.dir, "multirun.yaml").unlink(missing_ok=True)
    # What can be refused is refused before torch is imported.
    from lf2i_lightning.app.evaluate.request import Request

    request = Request.from_config(config)
    with heavy_imports():
        from lf2i_lightning.app.evaluate.job import carry_out
    carry_out(request)
