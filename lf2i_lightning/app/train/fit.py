"""The Trainer's part of a run: training, calibration and diagnostics, less what is already done."""

import math
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import LambdaCallback, ModelCheckpoint

from lf2i_lightning import storage
from lf2i_lightning.app.building import Parts, Recipe, build, complete, with_defaults
from lf2i_lightning.app.stages import Stages
from lf2i_lightning.app.train.cache import SharedEstimator, estimator_key
from lf2i_lightning.app.train.folder import RunFolder
from lf2i_lightning.app.train.reuse import SameLoss, behaviour, saved_procedure, take_up_weights
from lf2i_lightning.app.train.tracking import WandbTracker
from lf2i_lightning.app.train.trainer import build_trainer
from lf2i_lightning.core.devices import move
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.training.callbacks import Calibrate, Diagnose, require_same_on_all_ranks
from lf2i_lightning.training.datamodule import BATCH_SIZE, PairsDataModule
from lf2i_lightning.training.history import LossHistory
from lf2i_lightning.training.module import EstimatorModule, epochs_for
from lf2i_lightning.training.resuming import KeepSigtermHandler, SeedEachEpoch
from lf2i_lightning.training.untrained import NothingToTrain
from lf2i_lightning.training.weights import BestWeights

_VALIDATIONS = 40
# For an estimator that names no number of steps, where the config names none either.
_STEPS = 2000


def completed(settings: dict[str, Any]) -> dict[str, Any]:
    """With the values that the nulls stand for, which are what a run records."""
    settings = with_defaults(settings)
    if optimizer := settings.get("optimizer"):
        optimizer["batch_size"] = optimizer.get("batch_size") or BATCH_SIZE
    return settings


class Pipeline:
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
        self._build()
        for tracker in self._trackers:
            self._stack.push(tracker)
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

    def run(self, digests: dict[str, str], own_code: dict[str, Any]) -> None:
        self._digests = digests
        self.stages.begin("training")
        if self.parts.estimator is not None:
            self._reuse_weights(own_code)
        try:
            self._fit()
        except SystemExit as stop:
            if isinstance(stop.__context__, KeyboardInterrupt):  # Lightning exits without a word
                raise stop.__context__ from None
            raise

    def _fit(self) -> None:
        estimator, last = self.parts.estimator, self.folder.checkpoints / "last.ckpt"
        if self.has_weights or self.module is None:
            splits = None if self.has_weights else (self.data.training, self.data.validation)
            self.trainer.fit_loop.max_epochs = 0
            self.trainer.limit_val_batches = 0
            self.trainer.fit(NothingToTrain(estimator, splits))
        else:
            # With overwrite, a later rank may look before the first has cleared the folder.
            checkpoint = last if self.folder.resumes and last.exists() else None
            self.stages.begin(
                "training", "Training on from the last checkpoint" if checkpoint else "Training"
            )
            self.trainer.fit(
                self.module, datamodule=self.data, ckpt_path=checkpoint, weights_only=True
            )

    def _build(self) -> None:
        settings, parts, seed = self.settings, self.parts, self.settings["seed"]
        self.module, self.data, epochs = _training(settings, parts)
        options = settings["trainer"] | _schedule(settings["trainer"], epochs)
        chosen = {
            name: node and build(node) for name, node in (settings.get("callbacks") or {}).items()
        }
        calibrate, diagnose = (
            _step(chosen, "calibrate", Calibrate),
            _step(chosen, "diagnose", Diagnose),
        )
        self.calibrations = [
            self._calibration(calibrate, method, name)
            for name, method in [(None, parts.method), *parts.alternatives.items()]
            if parts.calibrates
        ]
        validation, sets = self.data and self.data.validation, settings["measured_sets"]
        self.diagnose = diagnose(validation=validation, sets=sets, seed=seed)
        announce = LambdaCallback(
            on_fit_end=lambda *_: self.stages.begin("diagnostics", "Diagnosing")
        )
        restores = any(isinstance(each, BestWeights) for each in chosen.values())
        groups = {name: [each] for name, each in chosen.items() if each} | {
            "calibrate": [
                *([] if restores else [BestWeights(None)]),
                LambdaCallback(on_fit_end=self._save_weights),
                *self.calibrations,
            ],
            "diagnose": [announce, self.diagnose] if parts.calibrates else [],
        }
        callbacks = [
            KeepSigtermHandler(),
            LambdaCallback(
                setup=lambda trainer, *_, **__: require_same_on_all_ranks(trainer, self._digests)
            ),
            *([SameLoss(parts.estimator, validation, self.folder)] if self.module else []),
            SeedEachEpoch(seed),
            self.history,
            *(callback for group in groups.values() for callback in group),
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
        self.trainer = build_trainer(options, callbacks, loggers, self.folder)
        self.stages.quiet = not self.trainer.is_global_zero

    def _calibration(self, factory: Callable[..., Any], method: Recipe, name: str | None) -> Any:
        """A `Calibrate` that takes up the procedure of an earlier attempt, if that came so far."""
        estimator, saved_in = self.parts.estimator, self.folder.procedure(name)
        options = {"calibrator": method.calibrator, "levels": self.parts.levels, "name": name}
        callback = factory(
            method.statistic, self.parts.source, seed=self.settings["seed"], **options
        )
        stage, calibrate = f"calibration of {name}" if name else "calibration", callback.on_fit_end

        def resume_or_calibrate(trainer: Trainer, module: LightningModule) -> None:
            with suppress(InputError):
                callback.procedure = saved_procedure(saved_in, method, estimator)
                move(callback.procedure.estimator, trainer.strategy.root_device)
            # A slow rank mustn't find what the first has just saved, and leave it to work alone.
            if trainer.strategy.reduce_boolean_decision(hasattr(callback, "procedure")):
                self.stages.begin("calibration", f"Using the {stage} that was done before")
                self.stages.reused.append(stage)
                return
            self.stages.begin("calibration", f"Calibrating {name or ''}".rstrip())
            calibrate(trainer, module)
            if trainer.is_global_zero:
                callback.procedure.save(saved_in, overwrite=True)

        callback.on_fit_end = resume_or_calibrate
        return callback

    def _reuse_weights(self, own_code: dict[str, Any]) -> None:
        estimator, cache, trained = self.parts.estimator, self.settings["cache_dir"], None
        if self.folder.resumes:
            with suppress(InputError):  # not there yet, or damaged
                trained = storage.load(self.folder.checkpoints, "estimator")
        if trained and not take_up_weights(estimator, trained, self.data.validation):
            raise self.folder.refusal("whose estimator gave other values than it does now")
        if trained is None and cache is not None and self.trainer.world_size == 1:
            key = estimator_key(self.settings, estimator, self._digests["training"], own_code)
            self.shared = SharedEstimator(Path(cache), key)
            self._stack.enter_context(self.shared.held())
            kept = self.shared.fetch()
            trained = (
                kept if kept and take_up_weights(estimator, kept, self.data.validation) else None
            )
        if trained is not None:
            self.history.losses, self.has_weights = trained["losses"], True
            self.stages.reused.append("training")
            self.stages.begin("training", "Using the estimator that was trained before")
            for tracker in self._trackers:
                tracker.log_losses(self.history.losses)

    def _save_weights(self, trainer: Trainer, module: LightningModule) -> None:
        if self.parts.estimator is not None and trainer.is_global_zero:
            trained = {"weights": self.parts.estimator.state_dict(), "losses": self.history.losses}
            trained["behaviour"] = behaviour(self.parts.estimator, self.data.validation)
            storage.save(trained, self.folder.checkpoints, "estimator")
            if self.shared is not None:
                self.shared.offer(trained)


def _step(chosen: dict[str, Any], name: str, kind: type) -> Callable[..., Any]:
    """Every run calibrates and diagnoses, also one whose callbacks don't mention it."""
    factory = chosen.get(name, partial(kind))
    if kind not in getattr(getattr(factory, "func", None), "__mro__", ()):
        raise InputError(f"callbacks.{name} must be {kind.__name__} or a subclass, and _partial_.")
    return partial(complete, factory, f"callbacks.{name}")


def _training(settings: dict[str, Any], parts: Parts) -> tuple[Any, Any, int]:
    """The module, its data and the epochs that it takes, as far as the estimator has any."""
    if parts.estimator is None:
        return None, None, 1
    optimizer = dict(settings["optimizer"] or {})
    steps, batch_size = (
        optimizer.pop("steps", None),
        optimizer.pop("batch_size", None) or BATCH_SIZE,
    )
    data = PairsDataModule(parts.source.training(), batch_size, seed=settings["seed"])
    if not parts.estimator.trainable:
        return None, data, 1
    if "_target_" not in optimizer:
        raise InputError("This estimator needs an optimizer, such as optimizer=adamw.")
    if "lr" in optimizer and optimizer.get("learning_rate") is not None:
        raise InputError("optimizer.learning_rate is set, so leave out optimizer.lr.")
    shared = ("learning_rate", "weight_decay", "max_gradient")
    options = {key: optimizer.pop(key) for key in shared if key in optimizer}
    for key, node in {"optimizer": optimizer, "scheduler": settings["scheduler"]}.items():
        options[key] = build(node | {"_partial_": True}) if node else None
    module = EstimatorModule(parts.estimator, **options)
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
