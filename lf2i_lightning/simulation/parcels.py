"""A simulator packed for a process that has this package, and none of the user's files.

The user's code travels by value, with its globals as they are now, so a table that was read on
import comes along. Libraries travel by name.
"""

import copy
import functools
import io
import pickle
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import cloudpickle

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.seeds import GLOBAL_GENERATORS
from lf2i_lightning.simulation.calling import Caller
from lf2i_lightning.simulation.dependencies import is_own, members, own_modules
from lf2i_lightning.simulation.loading import NamedFunction, in_one_line

# A copy of a global generator would be seeded apart from the worker's own.
_BY_NAME = {
    id(resolve_name(name)): name
    for name in ("numpy.random.mtrand:_rand", "random:_inst", "torch:default_generator")
}
_LOCKS = {type(threading.Lock()): "threading:Lock", type(threading.RLock()): "threading:RLock"}
_MEMOISED = type(functools.cache(abs))


def pack(caller: Caller) -> bytes:
    modules, file = own_modules(caller.function), io.BytesIO()
    bare = copy.copy(caller)
    bare.kinds = []  # each task says which
    # The generators go too, as their order fixes their seeds.
    contents = bare, caller.generators, {module: dict(members(module)) for module in modules}
    registered = cloudpickle.list_registry_pickle_by_value()
    with GLOBAL_GENERATORS, ExitStack() as afterwards:
        for name, module in list(sys.modules.items()):
            if is_own(module) and module.__name__ == name and name not in registered:
                cloudpickle.register_pickle_by_value(module)
                afterwards.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            _Pickler(file, modules).dump(contents)
        except Exception as error:  # objects refuse in many ways
            raise InputError(
                f"The simulator can't be sent to the workers ({in_one_line(error)}): make that "
                "object inside the function, or install its module there as a package."
            ) from error
    return file.getvalue()


class Unpacked:
    def __init__(self, parcel: bytes) -> None:
        self._caller, generators, modules = pickle.loads(parcel)
        self._caller.generators = generators
        for module, contents in modules.items():
            vars(module).update(contents)
        self._modules = {module.__name__: module for module in modules}

    @contextmanager
    def in_use(self, kinds: list[str]) -> Iterator[Caller]:
        """Its modules can be imported meanwhile. Another parcel's may have the same names."""
        with GLOBAL_GENERATORS:
            hidden = {name: sys.modules[name] for name in self._modules if name in sys.modules}
            sys.modules.update(self._modules)
            self._caller.kinds = kinds
            try:
                yield self._caller
            finally:
                for name in self._modules:
                    sys.modules.pop(name, None)
                sys.modules.update(hidden)


@dataclass
class _GlobalsOf:
    module: ModuleType

    def __reduce__(self) -> tuple[Any, ...]:
        return vars, (self.module,)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, modules: list[ModuleType]) -> None:
        super().__init__(file)
        self._modules = modules
        # Or a module's functions would get globals apart from it, and miss what is set on it.
        self.globals_ref.update({id(vars(module)): _GlobalsOf(module) for module in modules})

    def reducer_override(self, value: Any) -> Any:
        if id(value) in _BY_NAME:
            return resolve_name, (_BY_NAME[id(value)],)
        if type(value) in _LOCKS:
            return _new, (_LOCKS[type(value)],)
        if isinstance(value, ModuleType) and value in self._modules:
            return ModuleType, (value.__name__,)  # filled last, as modules may import each other
        if isinstance(value, NamedFunction):
            return functools.partial, (value.__wrapped__,)
        if isinstance(value, _MEMOISED) and is_own(sys.modules.get(value.__module__)):
            return _memoised, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _new(kind: str) -> Any:
    return resolve_name(kind)()


def _memoised(function: Any, options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)
