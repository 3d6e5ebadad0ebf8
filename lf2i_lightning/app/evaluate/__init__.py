"""`lf2i-evaluate`: a saved run applied to a table."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from lf2i_lightning.app.command import heavy_imports, run_command


def main(arguments: Sequence[str] | None = None) -> None:
    # Hydra would take these keys for the config groups of training.
    own = r"^\+*(statistic|estimator|embedding|model)(\._target_)?="
    typed = sys.argv[1:] if arguments is None else arguments
    run_command(evaluate, "evaluate", [re.sub(own, r"own.\1=", word) for word in typed])


def evaluate(config: DictConfig) -> None:
    if (hydra := HydraConfig.get()).mode == RunMode.MULTIRUN:
        # Without this record, Hydra's folder for the sweep is empty, and is removed.
        Path(hydra.sweep.dir, "multirun.yaml").unlink(missing_ok=True)
    if config.measurement is not None:
        with heavy_imports():
            from lf2i_lightning.app.evaluate.measured import measure_run
        return measure_run(OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    # What can be refused is refused before torch is imported.
    from lf2i_lightning.app.evaluate.request import Request

    request = Request.from_config(config)
    with heavy_imports():
        from lf2i_lightning.app.evaluate.job import carry_out
    carry_out(request)
