"""Objects to and from a folder: JSON and safetensors, with no pickle and no imports by name."""

import hashlib
import json
import math
import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from lf2i_lightning.core.allocation import Allowance
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.limits import MAX_ROW_WIDTH
from lf2i_lightning.core.saveable import Saveable

FORMAT_VERSION = 8
_PACKAGES = ("networks", "estimators", "statistics", "calibrators")
#: What a file may ask for beyond the size of its weights: bytes of tensors, and any one count.
_SPARE_BYTES, _SPARE_COUNT = 2**28, 2**14


def write_atomically(path: Path, content: bytes) -> None:
    """Leave the old file or the whole new one, whenever the process dies."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def exists(folder: Path, name: str) -> bool:
    return (folder / f"{name}.json").is_file()


def save(value: Any, folder: Path, name: str) -> None:
    """Write `name.safetensors`, then `name.json`, whose presence marks the pair as whole."""
    tensors: dict[str, torch.Tensor] = {}
    tree = _encode(value, name, tensors, {})
    data = safetensors.torch.save(tensors)
    manifest = {"format": FORMAT_VERSION, "sha256": _digest(tree, data), "object": tree}
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / f"{name}.safetensors", data)
    write_atomically(folder / f"{name}.json", json.dumps(manifest).encode())


def load(
    folder: Path,
    name: str,
    own: Mapping[str, Any] | None = None,
    migrations: Mapping[int, Callable[[Any], Any]] | None = None,
) -> Any:
    """What `save` wrote. `own` holds the user's objects, by the argument that each was given as.

    `migrations[n]` turns the JSON tree of format n into that of the next, where they differ.
    """
    if not exists(folder, name):
        raise InputError(f"{folder} holds no {name}.json: give the folder of a finished run.")
    try:
        manifest = json.loads((folder / f"{name}.json").read_bytes())
        if manifest["format"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} is in format {manifest['format']}, newer than this release's "
                f"{FORMAT_VERSION}: upgrade lf2i-lightning to open it."
            )
        data = (folder / f"{name}.safetensors").read_bytes()
        whole = manifest["format"] >= 1 and manifest["sha256"] == _digest(manifest["object"], data)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, FileNotFoundError):
        whole = False
    if not whole:
        raise InputError(
            f"The {name} in {folder} is truncated or altered: restore it from a copy, or run again."
        )
    tree = manifest["object"]
    for version, migrate in sorted((migrations or {}).items()):
        tree = migrate(tree) if version >= manifest["format"] else tree
    try:
        with Allowance(_SPARE_BYTES + 8 * len(data)):
            return _decode(tree, safetensors.torch.load(data), own or {}, {})
    except (OverflowError, RuntimeError, safetensors.SafetensorError) as error:
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise InputError(f"The {name} in {folder} doesn't match its weights: {cause}.") from error


def holds_own_code(value: Any) -> bool:
    """Whether `load` would ask the user for a part of `value`."""
    return '{"own": ' in json.dumps(_encode(value, "", {}, {}))


def _digest(tree: Any, data: bytes) -> str:
    return hashlib.sha256(json.dumps(tree).encode() + data).hexdigest()


def _encode(
    value: Any,
    role: str,
    tensors: dict[str, torch.Tensor],
    seen: dict[int, int],
    in_module: bool = False,
) -> Any:
    def inner(item: Any, item_role: str = role, nested: bool = in_module) -> Any:
        return _encode(item, item_role, tensors, seen, nested)

    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray | torch.Tensor):
        key, is_tensor = str(len(tensors)), isinstance(value, torch.Tensor)
        tensor = value if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value))
        tensors[key] = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        return {"tensor" if is_tensor else "array": key}
    if isinstance(value, Saveable) and Saveable.kinds.get(type(value).__name__) is type(value):
        if id(value) in seen:
            return {"same": seen[id(value)]}
        number = seen[id(value)] = len(seen)
        is_module = isinstance(value, torch.nn.Module)
        arguments = {
            name: inner(item, name, in_module or is_module)
            for name, item in value.arguments().items()
        }
        tree = {"class": type(value).__name__, "number": number, "arguments": arguments}
        # The outermost module's state holds that of the modules inside it.
        if isinstance(value, torch.nn.Module) and not in_module:
            tree["state"] = inner(value.state_dict())
        return tree
    if not isinstance(value, torch.nn.Module):
        if isinstance(value, Mapping):
            return {"dict": [[inner(key), inner(item)] for key, item in value.items()]}
        if isinstance(value, Sequence):
            return {"tuple" if isinstance(value, tuple) else "list": [inner(v) for v in value]}
    return {"own": role, "was": getattr(value, "__qualname__", type(value).__qualname__)}


def _decode(
    tree: Any, tensors: dict[str, torch.Tensor], own: Mapping[str, Any], built: dict[int, Any]
) -> Any:
    def inner(item: Any) -> Any:
        return _decode(item, tensors, own, built)

    match tree:
        case {"tensor": key}:
            return tensors[key]
        case {"array": key}:
            return tensors[key].numpy()
        case {"list": items}:
            return [inner(item) for item in items]
        case {"tuple": items}:
            return tuple(inner(item) for item in items)
        case {"dict": items}:
            return {inner(key): inner(item) for key, item in items}
        case {"same": number}:
            return built[number]
        case {"own": role, "was": was}:
            if role not in own:
                raise InputError(
                    f"This procedure uses your own {role} ({was}), and saved files hold no code: "
                    f"in Python, pass it as lf.load(path, {role}=...)."
                )
            return own[role]
        case {"class": kind, "number": number, "arguments": arguments}:
            kind, given = _class_called(kind), {name: inner(v) for name, v in arguments.items()}
            if issubclass(kind, torch.nn.Module):
                _require_likely_sizes(given, sum(tensor.numel() for tensor in tensors.values()))
            value = kind(**given)
            if "state" in tree:
                value.load_state_dict(inner(tree["state"]))
                value.eval()
            built[number] = value
            return value
    return tree


def _require_likely_sizes(arguments: dict[str, Any], weights: int) -> None:
    """A network's sizes also make lists and arrays, which no `Allowance` sees."""
    for name, value in arguments.items():
        if isinstance(value, int) and name != "seed":
            is_likely = value <= max(weights, _SPARE_COUNT)
        elif isinstance(value, list | tuple) and all(isinstance(size, int) for size in value):
            largest = math.prod(value) if name in ("shape", "grid") else max(value, default=0)
            is_likely = largest <= MAX_ROW_WIDTH
        else:
            continue
        if not is_likely:
            raise OverflowError(f"{name} is {value}")


def _class_called(kind: str) -> Any:
    """One of our own classes. Which modules get imported never depends on the file's words."""
    modules = (
        module.name
        for package in _PACKAGES
        for module in pkgutil.walk_packages(
            [str(Path(__file__).parent / package)], f"lf2i_lightning.{package}."
        )
    )
    while kind not in Saveable.kinds:
        if (module := next(modules, None)) is None:
            raise InputError(f"The saved class {kind} is unknown here: upgrade lf2i-lightning.")
        import_module(module)
    return Saveable.kinds[kind]
