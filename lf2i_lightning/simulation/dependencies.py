"""Everything that a function's output depends on, as far as Python can see it."""

import ast
import dis
import hashlib
import random
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import Distribution
from importlib.util import find_spec, resolve_name
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from lf2i_lightning.simulation.generators import GENERATORS
from lf2i_lightning.simulation.loading import NamedFunction

_PLAIN = (type(None), int, float, complex, str, bytes, range, PurePath, np.generic)
# What Python itself keeps in a class or a module, and changes as it runs.
_BOOKKEEPING = {"__builtins__", "__loader__", "__spec__", "__warningregistry__", "__slotnames__"}


def fingerprint(function: Any) -> str:
    """A digest that changes with the code, and with the helpers and values that it refers to."""
    digest = hashlib.sha256()
    for value in _reachable(function):
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            digest.update(repr((value.dtype, value.shape)).encode() + value.tobytes())
        else:
            digest.update(repr(value if isinstance(value, _PLAIN) else type(value)).encode())
    return digest.hexdigest()


def source_files(root: Any) -> dict[str, str]:
    """A digest of each of the user's files that `root` runs, by name. Comments don't count."""
    files = set()
    for value in _reachable(root):
        if isinstance(value, type):
            value = sys.modules.get(value.__module__)
        if isinstance(value, FunctionType | ModuleType):
            home = value.__globals__ if isinstance(value, FunctionType) else vars(value)
            if (file := home.get("__file__")) and not _is_installed(home["__name__"], file):
                files.add(Path(file))
    digests: dict[str, str] = {}
    for path in sorted(path for path in files if path.suffix == ".py" and path.is_file()):
        text = digests.get(path.name, "") + ast.unparse(ast.parse(path.read_bytes()))
        digests[path.name] = hashlib.sha256(text.encode()).hexdigest()
    return digests


def generators(function: Any) -> list[Any]:
    """The random generators that `function` keeps, such as a module's `rng`, in a fixed order."""
    return [
        value
        for value in _reachable(function)
        if isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom)
    ]


def own_modules(function: Any) -> list[ModuleType]:
    """The user's modules that `function` refers to or imports, with their packages."""
    found = [value for value in _reachable(function) if is_own(value)]
    for module in found:  # which grows
        package = sys.modules.get(module.__name__.rpartition(".")[0])
        found += [package] if is_own(package) and package not in found else []
    return found


def is_own(module: Any) -> bool:
    """Whether it is a module, or a folder of them, that the user wrote in Python."""
    if not issubclass(type(module), ModuleType):
        return False
    home = object.__getattribute__(module, "__dict__")  # a lazy module stays unloaded
    folders = [f"{folder}/__init__.py" for folder in home.get("__path__") or ()]
    file = home.get("__file__") or next(iter(folders), "")
    return file.endswith(".py") and not _is_installed(home["__name__"], file)


def _reachable(root: Any) -> Iterator[Any]:
    seen: dict[int, Any] = {}  # holding each object keeps its id from being reused
    pending = [root]
    while pending:
        value = pending.pop()
        if isinstance(value, _PLAIN):
            yield value
        elif id(value) in seen:
            yield seen[id(value)][0]
        else:
            seen[id(value)] = (f"object {len(seen)}", value)
            yield value
            pending.extend(_parts(value))


def _parts(value: Any) -> list[Any]:
    match value:
        case _ if isinstance(value, GENERATORS):
            return []  # reseeded for every call, so their state is no input
        case np.ndarray():
            return value.ravel().tolist() if value.dtype.hasobject else []
        case torch.Tensor():
            dense = value.detach().to_dense().cpu()
            return [str(dense.dtype), (dense.float() if dense.itemsize < 4 else dense).numpy()]
        case set() | frozenset():
            return [len(value), *sorted(value, key=repr)]
        case _ if type(value) in (list, tuple):
            return [len(value), *value]
        case _ if type(value) is dict:
            return [len(value), *value.items()]
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        case NamedFunction():
            return [value.__wrapped__]
        case MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case FunctionType():
            return _function_parts(value)
        case ModuleType():
            file = vars(value).get("__file__")
            if _is_installed(value.__name__, file):
                return [_release(value.__name__)]
            compiled = file and not file.endswith(".py")
            return [Path(str(file)).read_bytes()] if compiled else members(value)
        case type():
            home = sys.modules.get(value.__module__)
            if home and _is_installed(home.__name__, vars(home).get("__file__")):
                return [value.__qualname__, _release(value.__module__)]
            return [value.__qualname__, value.__bases__, *members(value)]
    return _object_parts(value)


def _function_parts(function: FunctionType) -> list[Any]:
    parts: list[Any] = [function.__qualname__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that is not yet assigned
            parts.append(cell.cell_contents)
    home = function.__globals__
    if _is_installed(home.get("__name__", ""), function.__code__.co_filename):
        return [*parts, _release(home.get("__name__", ""))]
    parts += [function.__code__, function.__defaults__, function.__kwdefaults__, vars(function)]
    constants: list[Any] = []
    for step in _instructions(function.__code__):
        constants += [step.argval] if step.opname == "LOAD_CONST" else []
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in home:
            parts.append(home[step.argval])
        elif step.opname == "LOAD_GLOBAL" and step.argval in ("globals", "eval", "exec"):
            parts += [member for member in home.items() if member[0] not in _BOOKKEEPING]
        elif step.opname == "IMPORT_NAME":
            parts += _imported(step.argval, home, *constants[-2:])
    return parts


def _imported(name: str, home: dict[str, Any], level: int, names: Any) -> list[ModuleType]:
    """The module of an import statement, if it is the user's."""
    with suppress(ImportError, ValueError):  # the function may do without it
        name = resolve_name("." * level + name, home.get("__package__"))
        if spec := find_spec(name.partition(".")[0]):
            place = spec.origin or next(iter(spec.submodule_search_locations or ()), None)
            if not _is_installed(spec.name, place):
                return [__import__(name, fromlist=names or ())]
    return []


def _object_parts(value: Any) -> list[Any]:
    attributes = getattr(value, "__dict__", {})
    try:
        state = value.__reduce_ex__(4)
    except Exception:  # locks, open files and the like refuse in many ways
        return [type(value), dict(attributes)]
    pieces = [state] if isinstance(state, str) else state
    listed = [list(piece) if isinstance(piece, Iterator) else piece for piece in pieces]
    return [type(value), attributes.get("__wrapped__"), getattr(value, "__self__", None), *listed]


def members(owner: Any) -> list[Any]:
    return [member for member in vars(owner).items() if member[0] not in _BOOKKEEPING]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


@cache
def _is_installed(module: str, file: str | None) -> bool:
    """Whether code is a library's, which is known by its release and not read."""
    if file is None or file in ("built-in", "frozen") or file.startswith("<frozen"):
        return module.partition(".")[0] in sys.stdlib_module_names or module.startswith("torch.")
    path = Path(file)
    return (
        module.partition(".")[0] == "lf2i_lightning"
        or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        or path.is_relative_to(sysconfig.get_path("stdlib"))
        or any(part.name in _installed_in(part.parent) for part in (path, *path.parents))
    )


@cache
def _installed_in(folder: Path) -> set[str]:
    """What pip has put there, as with --target. An editable package's source is not among it."""
    found = map(Distribution.at, folder.glob("*.dist-info"))
    return {file.parts[0] for each in found for file in each.files or ()}


def _release(module: str) -> str:
    """A library's version, and its file's date, which any reinstallation changes."""
    package = getattr(sys.modules.get(module.partition(".")[0]), "__dict__", {})
    file = Path(package.get("__file__") or sys.executable)
    return f"{module} {package.get('__version__')} {file.exists() and file.stat().st_mtime_ns}"
