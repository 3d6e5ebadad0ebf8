"""A run's config as plain values, with the checks that need neither torch nor data."""

import copy
import math
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.levels import as_level

# Our own folder inside cache_dir: old files are deleted from it, and from nowhere else.
_CACHE = "lf2i-cache"
# These say where and how loudly a run works, so they may change when it is resumed.
_RUNNING = ("workers", "scheduler", "trust_cache")
_INCIDENTAL = {
    *("run_dir", "overwrite", "cache_dir", "cache_gigabytes", "logger", "data.cache"),
    *(f"{task}.{key}" for task in ("task", "data.task") for key in _RUNNING),
    *("trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.strategy"),
    *("trainer.enable_progress_bar", "trainer.enable_model_summary", "trainer.log_every_n_steps"),
}
_COUNTS = (
    *("optimizer.steps", "optimizer.batch_size", "measured_sets"),
    *("trainer.max_epochs", "trainer.check_val_every_n_epoch"),
)


def resolve(config: DictConfig) -> dict[str, Any]:
    if config.run_dir is None:
        raise InputError("run_dir must name a folder; leave it out for a new, dated one.")
    cache = None if config.cache_dir is None else str(_path(config.cache_dir) / _CACHE)
    settings = _plain(config, run_dir=str(_path(config.run_dir)), cache_dir=cache)
    _require(settings, "seed", int, minimum=0)
    _require(settings, "cache_gigabytes", int | float | None, minimum=0)
    if not isinstance(settings["overwrite"], bool):
        raise InputError(f"overwrite must be true or false; got {settings['overwrite']!r}.")
    if (levels := settings["levels"]) is not None:
        levels = levels if isinstance(levels, list) and levels else [levels]
        settings["levels"] = sorted({as_level(level) for level in levels})
    if settings["objective"] is not None:
        settings["objective"] = as_level(settings["objective"])
    for key in ("optimizer.learning_rate", "optimizer.weight_decay"):
        _require(settings, key, int | float | None, minimum=0)
    for key in _COUNTS:
        _require(settings, key, int | None, minimum=1)
    for name, changes in (settings["alternatives"] or {}).items():
        if changes is not None and not (
            isinstance(changes, dict) and set(changes) <= {"statistic", "calibrator"}
        ):
            raise InputError(f"alternatives.{name} may hold a statistic and a calibrator only.")
    return settings


def identity(config: DictConfig) -> dict[str, Any]:
    """The settings that decide a run's results: two runs with the same are the same run."""
    return decisive(_plain(config, run_dir="", cache_dir=None))


def decisive(tree: Any, prefix: str = "") -> Any:
    if not isinstance(tree, dict):
        return tree
    kept = (name for name in tree if f"{prefix}{name}" not in _INCIDENTAL)
    return {name: decisive(tree[name], f"{prefix}{name}.") for name in kept}


def flatten(tree: Any, prefix: str = "", through_lists: bool = False) -> dict[str, Any]:
    """Nested dicts under dotted keys.

    >>> flatten({"data": {"train": 5, "n": [1, 2]}})
    {'data.train': 5, 'data.n': [1, 2]}
    """
    if through_lists and isinstance(tree, list):
        tree = dict(enumerate(tree))
    if not isinstance(tree, dict):
        return {prefix.rstrip("."): tree}
    return {
        key: value
        for name, branch in tree.items()
        for key, value in flatten(branch, f"{prefix}{name}.", through_lists).items()
    }


def _plain(config: DictConfig, **replaced: Any) -> dict[str, Any]:
    config = copy.deepcopy(config)
    for key, value in replaced.items():
        config[key] = value
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


def _path(value: Any) -> Path:
    return Path(str(value)).expanduser().absolute()


def _require(settings: dict[str, Any], key: str, kind: Any, minimum: int) -> None:
    value = flatten(settings).get(key, minimum)
    is_number = isinstance(value, kind) and not isinstance(value, bool)
    if not is_number or (value is not None and not minimum <= value < math.inf):
        what = "number" if issubclass(float, kind) else "whole number"
        raise InputError(f"{key} must be a {what}, {minimum} or more; got {value!r}.")
