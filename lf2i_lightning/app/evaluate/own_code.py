"""The user's own code in a saved run, from the names that they give on the command line.

A class is made as it was in training, from the run's settings and weights. The run's files choose
among the library's own saveable classes, and never any other code.
"""

import inspect
import shutil
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

import yaml

from lf2i_lightning import storage
from lf2i_lightning.app.building import (
    completed_estimator,
    completed_statistic,
    signature,
)
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.inference.formats import format_1
from lf2i_lightning.simulation.loading import NamedFunction

_PARTS = ("config.yaml", "checkpoints/estimator.json", "checkpoints/estimator.safetensors")
_BARE = {"_target_": None, "_partial_": True}


def own_code(run: Path, addresses: Mapping[str, str]) -> dict[str, Any]:
    """What `lf.load` needs besides the run's files."""
    migrations = {1: format_1.migrate, storage.FORMAT_VERSION: _outline}
    needed, space, shapes, metadata = storage.load(run, "procedure", None, migrations)
    for role, name in needed:
        if role not in addresses:
            raise InputError(
                f"This run uses your own {role} ({name}), and saved files hold no code: name it, "
                f"as in {role}=my_file.py:{name.rpartition('.')[2]}."
            )
    if addresses and not needed:
        raise InputError(f"This run holds none of your own code: leave out {min(addresses)}=.")
    own = {role: imported(address) for role, address in addresses.items()}
    makers = {role: c for role, c in own.items() if inspect.isclass(c) or inspect.isfunction(c)}
    path = run / "config.yaml"
    config = yaml.safe_load(path.read_bytes()) if makers and path.is_file() else {}
    n = config.get("data", {}).get("n") or None
    shape = shapes[0][1:] if n else shapes[0]

    statistic = own.get("statistic")
    if "statistic" in makers:
        statistic = _made(config.get("statistic", _BARE), "statistic", makers)
    wanted = isinstance(statistic, partial) and "estimator" in signature(statistic.func).parameters
    if config.get("estimator") and ("estimator" in makers or (wanted and "estimator" not in own)):
        source = SimpleNamespace(space=space, shape=shape, n=n, missing=metadata.get("missing", ()))
        estimator = completed_estimator(_made(config["estimator"], "estimator", makers), source)  # type: ignore[arg-type]
        estimator.load_state_dict(storage.load(run / "checkpoints", "estimator")["weights"])
        own["estimator"] = estimator.eval()
    elif config and "embedding" in makers:
        embedding = _made(config["estimator"]["embedding"], "embedding", makers)
        own["embedding"] = embedding(shape=shape) if isinstance(embedding, partial) else embedding
    if statistic is not None:
        own["statistic"] = completed_statistic(statistic, own.get("estimator"), space)
    if unmade := [
        role for role, code in own.items() if inspect.isclass(getattr(code, "func", code))
    ]:
        raise InputError(
            f"{run} doesn't say how its {unmade[0]} was made: name an object, not its class."
        )
    return own


def copy_parts(run: Path, new_run: Path) -> None:
    """What `own_code` will need to open a run with the same statistic."""
    for part in filter(lambda part: (run / part).is_file(), _PARTS):
        (new_run / part).parent.mkdir(exist_ok=True)
        shutil.copyfile(run / part, new_run / part)


def _outline(tree: Any) -> Any:
    """The parts of a saved procedure that open without the user's code."""
    arguments, nodes = tree["arguments"], list(_nodes(tree))
    needed = [
        {"list": [node["own"].removeprefix("test_"), node["was"]]}
        for node in nodes
        if "own" in node
    ]
    space = next(node for node in nodes if node.get("class") == "Space")
    shapes = [shape for shape, _ in arguments["typicality"]["dict"]]
    return {"list": [{"list": needed}, space, {"list": shapes}, arguments["metadata"]]}


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for item in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(item)


def imported(address: str) -> Any:
    """`file.py:name`, `module:name`, or `module.name` as in a `_target_`."""
    return NamedFunction(
        address if ":" in address else ":".join(address.rsplit(".", 1))
    ).__wrapped__


def _made(node: Any, role: str, named: Mapping[str, Any]) -> Any:
    if isinstance(node, list):
        return [_made(item, role, named) for item in node]
    if not isinstance(node, dict):
        return node
    arguments = {key: _made(item, key, named) for key, item in node.items() if str(key)[0] != "_"}
    if "_target_" not in node:
        return arguments
    code, target = named.get(role), str(node["_target_"])
    if code is None and target.startswith("lf2i_lightning."):
        found = resolve_name(target)
        code = found if found in Saveable.kinds.values() else None
    if code is None:
        raise InputError(f"This run's {role} is {target}: name it, as in +own.{role}={target}.")
    return partial(code, **arguments) if node.get("_partial_") else code(**arguments)
