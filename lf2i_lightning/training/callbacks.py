"""Calibration and diagnostics, as callbacks for any Trainer and any LightningModule."""

import hashlib
import inspect
import json
import signal
from pathlib import Path
from typing import Any

import numpy as np
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities.exceptions import SIGTERMException

from lf2i_lightning import storage
from lf2i_lightning.core.batching import sharded
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import as_events, varies
from lf2i_lightning.core.pairs import Pairs, as_observations
from lf2i_lightning.core.seeds import stream
from lf2i_lightning.core.space import Space
from lf2i_lightning.data.simulated import Simulated
from lf2i_lightning.diagnostics.diagnosis import Diagnosis, diagnose
from lf2i_lightning.inference.calibrate import (
    calibrate,
    calibrate_source,
    pairs_or_budget,
    supported_levels,
)
from lf2i_lightning.inference.procedure import Procedure
from lf2i_lightning.protocols import Source
from lf2i_lightning.report.run import write_report
from lf2i_lightning.tasks.function import FunctionTask
from lf2i_lightning.training.datamodule import PairsDataModule
from lf2i_lightning.training.history import LossHistory
from lf2i_lightning.training.weights import BestWeights

HEADLINE = ("coverage", "worst_coverage", "mean_size")


class Calibrate(Callback):
    """After training, computes `statistic` on the best weights and calibrates it: see `procedure`.

    `options` are those of `lf.calibrate`, such as `theta` and `x`, or `simulator` and `budget`.
    A `Source` may stand for the space and the pairs. The procedure is saved if `folder` is given.
    `name` tells a second statistic or calibrator from the first in the diagnostics.
    """

    procedure: Procedure

    def __init__(
        self,
        statistic: Any,
        space: Space | Source,
        *,
        name: str | None = None,
        folder: str | Path | None = None,
        **options: Any,
    ) -> None:
        self.statistic, self.space, self.name, self.options = statistic, space, name, options
        self.folder = None if folder is None else Path(folder)
        self.function: Any = calibrate_source if isinstance(space, Source) else calibrate
        try:
            inspect.signature(self.function).bind(statistic, space, **options)
        except TypeError as error:
            raise InputError(f"Calibrate takes the options of lf.calibrate: {error}.") from None
        if isinstance(space, Source):
            data, space = space.calibration(), space.space
        else:
            keys = ("theta", "x", "columns", "simulator", "budget", "n", "extended")
            given: list[Any] = [options.get(key) for key in keys]
            data = pairs_or_budget(space, *given)
        self.pairs = data if isinstance(data, Pairs) and self.function is calibrate else None
        supported_levels(options.get("levels"), data, space)
        if calibrator := options.get("calibrator"):
            calibrator.validate(statistic, space)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        if self.folder is not None and storage.exists(self.folder, "procedure"):
            raise InputError(f"{self.folder} already holds a procedure: choose another folder.")
        if _find(BestWeights, _after(self, trainer)):
            raise InputError("Put BestWeights before Calibrate among the Trainer's callbacks.")
        if self.pairs is not None:
            _require_unseen(self.pairs, "Calibrate", _training_pairs(trainer))
            require_same_on_all_ranks(trainer, _digest(self.pairs))
        present = _callbacks(trainer)
        missing = [kind() for kind in (LossHistory, BestWeights) if not _find(kind, present)]
        trainer.callbacks = [*missing, *present]  # type: ignore[attr-defined]

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with sharded():
            self.procedure = self.function(self.statistic, self.space, **self.options)
        if self.folder is not None and trainer.is_global_zero:
            self.procedure.save(self.folder)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if isinstance(exception, SIGTERMException):
            exception.code = 128 + signal.SIGTERM  # Lightning's is 0, with nothing calibrated


class Diagnose(Callback):
    """After `Calibrate`, measures coverage and set size on unused pairs: see `diagnosis`.

    Give `theta` and `x`, or a `simulator` for `count` pairs, or neither if `Calibrate` has a
    `Source`. The metrics go to the Trainer's loggers, and with the report to `folder` if given.
    `validation` and `sets` are as in `diagnose`.
    """

    diagnosis: Diagnosis

    def __init__(
        self,
        *,
        theta: Any = None,
        x: Any = None,
        simulator: Any = None,
        count: int = 10_000,
        validation: Pairs | None = None,
        sets: int | None = None,
        seed: int = 0,
        folder: str | Path | None = None,
    ) -> None:
        self.theta, self.x, self.simulator, self.count = theta, x, simulator, count
        self.validation, self.sets, self.seed = validation, sets, seed
        self.folder = None if folder is None else Path(folder)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        calibrations = _find(Calibrate, _callbacks(trainer))
        if not calibrations or _find(Calibrate, _after(self, trainer)):
            raise InputError("Put Calibrate before Diagnose among the Trainer's callbacks.")
        self.main, *self.others = calibrations
        if stage != "fit":
            return
        for name in ("report.html", "metrics.json"):
            if self.folder and (self.folder / name).exists():
                raise InputError(f"{self.folder} already holds {name}: choose another folder.")
        self.pairs = self._own_pairs()  # now, so that bad ones are refused before training
        if self.pairs is not None:
            used = [each.pairs for each in calibrations if each.pairs is not None]
            _require_unseen(self.pairs, "Diagnose", [*used, *_training_pairs(trainer)])
            require_same_on_all_ranks(trainer, _digest(self.pairs))

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        procedure = self.main.procedure
        losses = _find(LossHistory, _callbacks(trainer))[0].losses
        alternatives = {
            other.name or f"alternative {number}": other.procedure
            for number, other in enumerate(self.others, 1)
        }
        with sharded():
            self.diagnosis = diagnose(
                procedure,
                self._final_check() if self.pairs is None else self.pairs,
                procedure.levels,
                alternatives=alternatives,
                seed=self.seed,
                validation=self.validation,
                losses=losses,
                sets=self.sets,
            )
        if not trainer.is_global_zero:
            return
        metrics = self.diagnosis.metrics()
        if self.folder is not None:
            self.folder.mkdir(parents=True, exist_ok=True)
            write_report(self.folder, procedure, self.diagnosis, losses=losses, facts={})
            storage.write_atomically(self.folder / "metrics.json", json.dumps(metrics).encode())
        for logger in trainer.loggers:
            logger.log_metrics(_headline(metrics), trainer.global_step)
            logger.save()

    def _own_pairs(self) -> Pairs | None:
        given = [value is not None for value in (self.theta, self.x, self.simulator)]
        space, options = self.main.space, self.main.options
        if isinstance(space, Source):
            if not any(given):
                return None
            options = {"columns": space.columns, "n": space.n, "extended": varies(space.shape)}
            space = space.space
        if given == [True, True, False]:
            read = as_events if options.get("extended") else as_observations
            return Pairs(space.as_theta(self.theta), read(self.x, columns=options.get("columns")))
        if given == [False, False, True]:
            task = FunctionTask(self.simulator, space.bounds, space.interest, **space.declarations)
            seed = stream(self.seed, "Diagnose")
            return Simulated(
                task, None, diagnostics=self.count, n=options.get("n"), seed=seed
            ).diagnostics()
        raise InputError("Give Diagnose either theta and x, or a simulator.")

    def _final_check(self) -> Pairs:
        source = self.main.space
        return source.reserve() if self.main.procedure.check.repaired else source.diagnostics()


def require_same_on_all_ranks(trainer: Trainer, digest: Any) -> None:
    """The ranks share out rows by number, so they must hold the same pairs."""
    if not trainer.strategy.reduce_boolean_decision(trainer.strategy.broadcast(digest) == digest):
        raise InputError("The ranks hold different pairs: draw them from one seed in every rank.")


def _digest(pairs: Pairs) -> str:
    arrays = [array for array in (pairs.theta, pairs.x) if isinstance(array, np.ndarray)]
    return " ".join(
        hashlib.sha256(np.ascontiguousarray(array).data).hexdigest() for array in arrays
    )


def _training_pairs(trainer: Trainer) -> list[Pairs]:
    data = getattr(trainer, "datamodule", None)
    return [data.training, data.validation] if isinstance(data, PairsDataModule) else []


def _require_unseen(pairs: Pairs, callback: str, used: list[Pairs]) -> None:
    def rows(pairs: Pairs) -> set[int]:
        """Empty for counts and the like, whose pairs may agree by chance."""
        if not isinstance(pairs.x, np.ndarray):
            return set()
        keys = [hash(row.tobytes()) for row in pairs.x]
        distinct = len(set(keys)) == len(keys) and (pairs.x != pairs.x.round()).any()
        return {
            hash((theta.tobytes(), key))
            for theta, key in zip(pairs.theta, keys, strict=True)
            if distinct
        }

    own = rows(pairs)
    if shared := sum(len(own & rows(each)) for each in used):
        raise InputError(
            f"{shared:,} of {callback}'s pairs were used before it: give it fresh ones."
        )


def _headline(metrics: dict[str, Any]) -> dict[str, float]:
    """Coverage and size at each level, under the names that loggers show."""
    return {
        f"{name}/{level}": found[name]
        for level, found in metrics["levels"].items()
        for name in HEADLINE
        if found[name] is not None
    }


def _callbacks(trainer: Trainer) -> list[Callback]:
    return trainer.callbacks  # type: ignore[attr-defined]


def _after(callback: Callback, trainer: Trainer) -> list[Callback]:
    return _callbacks(trainer)[_callbacks(trainer).index(callback) + 1 :]


def _find(kind: type, callbacks: list[Callback]) -> list[Any]:
    return [callback for callback in callbacks if isinstance(callback, kind)]
