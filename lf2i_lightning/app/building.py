"""A run's config as objects. Whatever can be refused without training is refused here."""

import copy
import inspect
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import varies
from lf2i_lightning.core.limits import require_calibrable
from lf2i_lightning.core.seeds import seeded, stream
from lf2i_lightning.data.simulated import Simulated
from lf2i_lightning.data.training_only import TrainingOnly
from lf2i_lightning.inference.calibrate import supported_levels
from lf2i_lightning.protocols import Source

if TYPE_CHECKING:
    from lf2i_lightning.app.measuring import Plan


@dataclass(frozen=True)
class Recipe:
    """A statistic, and the way to calibrate it."""

    statistic: Any
    calibrator: Any


@dataclass(frozen=True)
class Parts:
    source: Source
    estimator: Any
    method: Recipe
    alternatives: dict[str, Recipe]
    levels: list[float]
    sections: list[Any]
    measurement: "Plan | None" = None

    @property
    def calibrates(self) -> bool:
        return self.method.calibrator is not None


def build(node: Any) -> Any:
    """What a config describes, made from plain containers. Our own errors come as they are."""
    try:
        return instantiate(with_defaults(node), _convert_="all")
    except InstantiationException as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        raise


def with_defaults(node: Any) -> Any:
    """Defaults live in Python: null stands for ours, in an argument that can't be None."""
    if not isinstance(node, dict):
        return node
    node = {key: with_defaults(value) for key, value in node.items()}
    if None in node.values() and isinstance(node.get("_target_"), str):
        with suppress(ImportError, AttributeError, ValueError):  # `build` says so
            defaults = _defaults(resolve_name(node["_target_"]))
            node |= {name: value for name, value in defaults.items() if node.get(name, 0) is None}
    return node


def _defaults(target: Any) -> dict[str, Any]:
    """Those of `target` and of our classes that it derives from, where we take no None."""
    found: dict[str, Any] = {}
    for kind in reversed(getattr(target, "__mro__", [target])):
        is_ours = kind.__module__.startswith("lf2i_lightning.")
        for name, argument in signature(kind).parameters.items() if is_ours or found else ():
            counts = name in found or (is_ours and "None" not in str(argument))
            if counts and (value := argument.default) is not argument.empty:
                found[name] = list(value) if isinstance(value, tuple) else value
    return found


def complete(factory: Any, key: str, *args: Any, **kwargs: Any) -> Any:
    """Call a partial, with a one-line error if the config under `key` has a stray argument."""
    try:
        signature(factory.func).bind(*factory.args, *args, **factory.keywords | kwargs)
    except TypeError as error:
        raise InputError(f"{key} doesn't suit {factory.func.__name__}: {error}.") from None
    return factory(*args, **kwargs)


def build_parts(config: dict[str, Any], resume_in: Path | None = None) -> Parts:
    simulated = config["data"].get("_target_") == f"{Simulated.__module__}.Simulated"
    source = _simulated(config["data"], resume_in) if simulated else build(config["data"])
    shape, parts = source.shape, _parts(config, source)
    if (
        isinstance(source, Simulated) and source.simulator.layout.may_vary
    ):  # the run needs these pairs next anyway
        parts.source.diagnostics()
        if parts.estimator is not None:
            source.training()
    return parts if source.shape == shape else _parts(config, source)


def _parts(config: dict[str, Any], source: Any) -> Parts:
    plan = _plan(config, source)
    if config["calibrator"] is None:
        source = TrainingOnly(source, trains=config["estimator"] is not None)
    else:
        require_calibrable(len(source.space.names))
    with seeded(stream(config["seed"], "initial weights")):
        estimator = _estimator(config["estimator"], source)
    main = {key: config[key] for key in ("statistic", "calibrator")}
    method = _method(main, estimator, source)
    if method.calibrator is None:
        return Parts(source, estimator, method, {}, [], [], plan)
    alternatives = {
        name: _method(main | changes, estimator, source)
        for name, changes in (config["alternatives"] or {}).items()
        if changes is not None
    }
    levels = supported_levels(config["levels"], source.calibration(), source.space)
    if config["objective"] is not None:
        supported_levels([config["objective"]], source.calibration(), source.space)
    sections = [build(section) for section in config["sections"] or ()]
    return Parts(source, estimator, method, alternatives, levels, sections, plan)


def _simulated(node: dict[str, Any], resume_in: Path | None) -> Simulated:
    """Any task takes a `scheduler`, whatever its constructor does."""
    task = copy.copy(node.get("task"))
    scheduler = task.pop("scheduler", None) if isinstance(task, dict) else None
    return build(node | {"task": task, "scheduler": scheduler, "resume_in": resume_in})


def _plan(config: dict[str, Any], source: Source) -> "Plan | None":
    if config["calibrator"] is None:
        if config["measurement"] is None:
            raise InputError("calibrator=none leaves nothing to do: add measurement=limit.")
        for key in ("alternatives", "sections", "objective", "levels"):
            if config[key]:
                raise InputError(f"{key} needs a calibrator, and this run only measures.")
    if config["measurement"] is None:
        return None
    if not isinstance(source, Simulated):
        raise InputError("A measurement throws toys, so it needs a task's simulator, not a table.")
    from lf2i_lightning.app.measuring import Plan  # imports Matplotlib

    return Plan(config["measurement"], source.task, source.simulator, config["seed"], source.n)


def signature(target: Any) -> inspect.Signature:
    # Early releases of Python 3.11 show an inherited `__new__` in place of an inherited `__init__`.
    return inspect.signature(partial(target.__init__, None) if inspect.isclass(target) else target)


def _estimator(node: dict[str, Any] | None, source: Source) -> Any:
    return None if node is None else completed_estimator(build(node), source)


def completed_estimator(factory: Any, source: Source) -> Any:
    given = {"space": source.space, "shape": source.shape, "n": source.n, "missing": source.missing}
    if isinstance(embedding := factory.keywords.get("embedding"), partial):
        shape = source.shape[1:] or (1,) if varies(source.shape) else source.shape
        given["embedding"] = complete(embedding, "estimator.embedding", shape=shape)
    return complete(factory, "estimator", **given)


def completed_statistic(statistic: Any, estimator: Any, space: Any) -> Any:
    if isinstance(statistic, partial):
        # What takes neither is the statistic itself: a function of (x, theta).
        takes = signature(statistic.func).parameters
        offered = {"estimator": estimator, "space": space}
        if given := {name: value for name, value in offered.items() if name in takes}:
            statistic = complete(statistic, "statistic", **given)
    return statistic


def _method(nodes: dict[str, Any], estimator: Any, source: Source) -> Recipe:
    statistic = completed_statistic(build(nodes["statistic"]), estimator, source.space)
    if calibrator := nodes["calibrator"] and build(nodes["calibrator"]):
        calibrator.validate(statistic, source.space)
    return Recipe(statistic, calibrator)
