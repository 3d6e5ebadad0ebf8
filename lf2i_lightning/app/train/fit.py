"""The Trainer's part of a run: training, calibration and diagnostics, less what is already done."""

import math
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import LambdaCallback, ModelCheckpoint

from lf2i_lightning import storage
from lf2i_lightning.app.building import Parts, build, complete
from lf2i_lightning.app.stages import Stages
from lf2i_lightning.app.train.cache import SharedEstimator, estimator_key
from lf2i_lightning.app.train.folder import RunFolder
from lf2i_lightning.app.train.staged import StagedCalibrate
from lf2i_lightning.app.train.tracking import WandbTracker
from lf2i_lightning.app.train.trainer import build_trainer, contained_lightning
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.training.callbacks import Diagnose
from lf2i_lightning.training.datamodule import PairsDataModule
from lf2i_lightning.training.history import LossHistory
from lf2i_lightning.training.module import EstimatorModule, epochs_for
from lf2i_lightning.training.resuming import KeepSigtermHandler, SeedEachEpoch
from lf2i_lightning.training.untrained import NothingToTrain
from lf2i_lightning.training.weights import BestWeights

_VALIDATIONS = 40
# For an estimator that names no number of steps, where the config names none either.
_STEPS = 2000


class Fit:
    """Entering builds the Trainer, which refuses bad settings, and writes nothing."""

    def __init__(
        self, settings: dict[str, Any], parts: Parts, folder: RunFolder, stages: Stages
    ) -> None:
        self.settings, self.parts, self.folder, self.stages = settings, parts, folder, stages
        self.history = LossHistory()
        self.shared: SharedEstimator | None = None
        self.has_weights = parts.estimator is None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(contained_lightning())
            self._build()
            for tracker in self._trackers:
                stack.push(tracker)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    @property
    def procedure(self) -> Any:
        return self.calibrations[0].procedure

    @property
    def diagnosis(self) -> Any:
        return self.diagnose.diagnosis

    def start_tracking(self) -> None:
        for tracker in self._trackers:
            tracker.start(self.settings)

    def log_results(self) -> None:
        self.start_tracking()
        for tracker in self._trackers:
            tracker.log_results(self.folder.metrics())

    def run(self, digests: dict[str, str]) -> None:
        estimator, last = self.parts.estimator, self.folder.checkpoints / "last.ckpt"
        # With overwrite, a later rank may look before the first has cleared the folder.
        resumes = not self.folder.overwrite
        self.stages.begin("training")
        if estimator is not None:
            self._reuse_weights(resumes, digests["training"])
        if self.has_weights or self.module is None:
            splits = None if self.has_weights else (self.data.training, self.data.validation)
            self.trainer.fit_loop.max_epochs = 0
            self.trainer.limit_val_batches = 0
            self.trainer.fit(NothingToTrain(estimator, splits))
        else:
            checkpoint = last if resumes and last.exists() else None
            self.stages.begin(
                "training", "Training on from the last checkpoint" if checkpoint else "Training"
            )
            self.trainer.fit(
                self.module, datamodule=self.data, ckpt_path=checkpoint, weights_only=True
            )

    def _build(self) -> None:
        settings, parts, folder, stages = self.settings, self.parts, self.folder, self.stages
        seed = settings["seed"]
        self.module, self.data, epochs = _training(settings, parts)
        options = settings["trainer"] | _schedule(settings["trainer"], epochs)
        self.calibrations = [
            StagedCalibrate(method, name, parts, folder, stages, seed)
            for name, method in [(None, parts.method), *parts.alternatives.items()]
        ]
        self.diagnose = Diagnose(
            validation=self.data and self.data.validation, sets=settings["measured_sets"], seed=seed
        )
        chosen = [build(node) for node in (settings.get("callbacks") or {}).values() if node]
        callbacks = [
            KeepSigtermHandler(),
            SeedEachEpoch(seed),
            self.history,
            *chosen,
            *([] if any(isinstance(each, BestWeights) for each in chosen) else [BestWeights(None)]),
            LambdaCallback(on_fit_end=self._save_weights),
            *self.calibrations,
            LambdaCallback(on_fit_end=lambda *_: self.stages.begin("diagnostics", "Diagnosing")),
            self.diagnose,
            ModelCheckpoint(
                self.folder.checkpoints,
                "last",
                every_n_epochs=options["check_val_every_n_epoch"],
                save_on_train_epoch_end=True,
                enable_version_counter=False,
            ),
        ]
        loggers = [build(node) for node in (settings.get("logger") or {}).values() if node]
        self._trackers = [logger for logger in loggers if isinstance(logger, WandbTracker)]
        self.trainer = build_trainer(options, callbacks, loggers, self.folder.path)
        self.stages.quiet = not self.trainer.is_global_zero

    def _reuse_weights(self, resumes: bool, training_digest: str) -> None:
        estimator, trained = self.parts.estimator, None
        if resumes:
            with suppress(InputError):  # not there yet, or damaged
                trained = storage.load(self.folder.checkpoints, "estimator")
        if (
            trained is None
            and self.settings["cache_dir"] is not None
            and self.trainer.world_size == 1
        ):
            key = estimator_key(self.settings, estimator, training_digest)
            self.shared = SharedEstimator(Path(self.settings["cache_dir"]), key)
            self._stack.enter_context(self.shared.held())
            trained = self.shared.fetch()
        if trained is not None:
            estimator.load_state_dict(trained["weights"])
            self.history.losses, self.has_weights = trained["losses"], True
            self.stages.reused.append("training")
            self.stages.begin("training", "Using the estimator that was trained before")
            for tracker in self._trackers:
                tracker.log_losses(self.history.losses)

    def _save_weights(self, trainer: Trainer, module: LightningModule) -> None:
        if self.parts.estimator is not None and trainer.is_global_zero:
            trained = {"weights": self.parts.estimator.state_dict(), "losses": self.history.losses}
            storage.save(trained, self.folder.checkpoints, "estimator")
            if self.shared is not None:
                self.shared.offer(trained)


def _training(settings: dict[str, Any], parts: Parts) -> tuple[Any, Any, int]:
    """The module, its data and the epochs that it takes, as far as the estimator has any."""
    if parts.estimator is None:
        return None, None, 1
    optimizer = dict(settings.get("optimizer") or {})
    steps, batch_size = optimizer.pop("steps", None), optimizer.pop("batch_size", 512)
    data = PairsDataModule(parts.source.training(), batch_size, seed=settings["seed"])
    if not parts.estimator.trainable:
        return None, data, 1
    module = complete(partial(EstimatorModule, **optimizer), "optimizer", parts.estimator)
    rows = len(data.training)
    steps_for = getattr(parts.estimator, "steps_for", lambda rows: _STEPS)
    return module, data, epochs_for(steps or steps_for(rows), rows, batch_size)


def _schedule(given: dict[str, Any], epochs: int) -> dict[str, int]:
    """How long to train and how often to validate, so that the last weights are validated too."""
    epochs = given.get("max_epochs") or epochs
    every = min(given.get("check_val_every_n_epoch") or math.ceil(epochs / _VALIDATIONS), epochs)
    if given.get("max_epochs"):
        every = max(divisor for divisor in range(1, every + 1) if epochs % divisor == 0)
    return {"max_epochs": every * round(epochs / every), "check_val_every_n_epoch": every}
