"""Calibration as a stage of a run, which a later attempt needn't repeat."""

from contextlib import suppress
from typing import cast

from pytorch_lightning import LightningModule, Trainer

from lf2i_lightning.app.building import Parts, Recipe
from lf2i_lightning.app.stages import Stages
from lf2i_lightning.app.train.folder import RunFolder
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.inference.procedure import Procedure, load
from lf2i_lightning.training.callbacks import Calibrate


class StagedCalibrate(Calibrate):
    """Takes up the procedure of an earlier attempt, if that came so far."""

    def __init__(
        self,
        method: Recipe,
        name: str | None,
        parts: Parts,
        folder: RunFolder,
        stages: Stages,
        seed: int,
    ) -> None:
        super().__init__(
            method.statistic,
            parts.source,
            name=name,
            calibrator=method.calibrator,
            levels=parts.levels,
            seed=seed,
        )
        self.saved_in, self.stages = folder.procedure(name), stages
        self.own = dict.fromkeys(("statistic", "test_statistic"), method.statistic)
        self.own["estimator"] = parts.estimator
        if isinstance(parts.estimator, Saveable):
            self.own["embedding"] = parts.estimator.arguments().get("embedding")

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        stage = "calibration" if self.name is None else f"calibration of {self.name}"
        earlier = None
        with suppress(InputError):
            earlier = load(self.saved_in, **self.own)
        # A slow rank mustn't find what the first has just saved, and leave it to work alone.
        if trainer.strategy.reduce_boolean_decision(earlier is not None):
            self.stages.begin("calibration", f"Using the {stage} that was done before")
            self.stages.reused.append(stage)
            self.procedure = cast(Procedure, earlier)
            return
        self.stages.begin("calibration", f"Calibrating {self.name or ''}".rstrip())
        super().on_fit_end(trainer, pl_module)
        if trainer.is_global_zero:
            self.procedure.save(self.saved_in, overwrite=True)
