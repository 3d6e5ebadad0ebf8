"""Earlier work is used again only if the user's source is unchanged and its behaviour agrees."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from lf2i_lightning import storage
from lf2i_lightning.app.building import Parts, Recipe, build
from lf2i_lightning.app.settings import flatten
from lf2i_lightning.app.train.folder import RunFolder
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import Pairs
from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.estimators.base import frozen
from lf2i_lightning.estimators.batches import read_batch
from lf2i_lightning.inference.procedure import Procedure, load
from lf2i_lightning.protocols import HasDensity, HasMoments
from lf2i_lightning.simulation.dependencies import source_files

_ROWS = 256


def own_code(identity: dict[str, Any], parts: Parts) -> dict[str, dict[str, str]]:
    """The digests of the user's files, by the group of the config that runs them."""
    roots = {"task": [getattr(parts.source, "task", None)]}
    for key, target in flatten(identity, through_lists=True).items():
        if key.endswith("._target_") and not target.startswith("lf2i_lightning."):
            factory = build({"_target_": target, "_partial_": True})
            roots.setdefault(key.partition(".")[0], []).append(factory.func)
    return {group: files for group, root in roots.items() if (files := source_files(root))}


def behaviour(estimator: Any, pairs: Pairs, finished: bool = True) -> list[float]:
    """The loss and any outputs on some `pairs`, if any of the estimator's code is the user's."""
    if not storage.holds_own_code(estimator):
        return []
    pairs, values = pairs.take(np.arange(min(len(pairs), _ROWS))), []
    with seeded(0), frozen(estimator):
        if estimator.trainable:
            x = read_batch(pairs.x, np.arange(len(pairs)), estimator.device)
            values.append(estimator.loss(torch.tensor(pairs.theta, device=estimator.device), x))
        if finished and isinstance(estimator, HasMoments):
            values += estimator.moments(pairs.x)
        elif finished and isinstance(estimator, HasDensity):
            interest = estimator.space.columns(estimator.space.interest)  # type: ignore[attr-defined]
            values.append(estimator.log_prob(pairs.theta[:, interest], pairs.x))
    return [number for value in values for number in value.reshape(-1)[:_ROWS].tolist()]


def _agree(was: list[float] | None, now: list[float]) -> bool:
    """But for another device's rounding. An earlier release recorded nothing."""
    return was is None or (len(was) == len(now) and np.allclose(was, now, 1e-3, 1e-5, True))


def take_up_weights(estimator: Any, trained: dict[str, Any], pairs: Pairs) -> bool:
    """Load the weights, if with them the estimator does what it did when it was trained."""
    initial = copy.deepcopy(estimator.state_dict()) if trained.get("behaviour") else None
    try:
        estimator.load_state_dict(trained["weights"])
        if _agree(trained.get("behaviour"), behaviour(estimator, pairs)):
            return True
    except RuntimeError:  # other layers
        pass
    if initial is not None:
        estimator.load_state_dict(initial)
    return False


class SameLoss(Callback):
    """Training goes on from a checkpoint only if its weights still give the loss that they gave."""

    def __init__(self, estimator: Any, pairs: Pairs, folder: RunFolder) -> None:
        self.estimator, self.pairs, self.folder = estimator, pairs, folder
        self.was: list[float] | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"loss": behaviour(self.estimator, self.pairs, finished=False)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.was = state_dict["loss"]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.was and not _agree(self.was, self.state_dict()["loss"]):
            raise self.folder.refusal("whose estimator gave other values than it does now")


def saved_procedure(path: Path, method: Recipe, estimator: Any) -> Procedure:
    """`load` refuses it unless the user's code gives the values that were saved with it."""
    own = {"statistic": method.statistic, "estimator": estimator}
    if isinstance(estimator, Saveable):
        own["embedding"] = estimator.arguments().get("embedding")
    return load(path, **own)


def require_same_behaviour(folder: RunFolder, parts: Parts, validation: Pairs) -> None:
    """Of the user's estimator and statistics, as in the finished run."""
    methods = {folder.procedure(name): method for name, method in parts.alternatives.items()}
    methods[folder.path] = parts.method
    methods = {
        path: each for path, each in methods.items() if storage.holds_own_code(each.statistic)
    }
    if methods and parts.estimator is not None:
        if not storage.exists(folder.checkpoints, "estimator"):
            raise folder.refusal("without the checkpoints to check your own code against")
        trained = storage.load(folder.checkpoints, "estimator")
        if not take_up_weights(parts.estimator, trained, validation):
            raise folder.refusal("whose estimator gave other values than it does now")
    for path, method in methods.items():
        try:
            saved_procedure(path, method, parts.estimator)
        except InputError:
            raise folder.refusal("whose statistic gave other values than it does now") from None
