"""A function in the user's own file or package, named as `file.py:name` or `module:name`."""

import functools
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from lf2i_lightning.core.errors import InputError


class NamedFunction:
    """The function at `address`. Worker processes get its file's `source` as it was read here."""

    def __init__(self, address: str, source: bytes | None = None) -> None:
        home, _, name = str(address).rpartition(":")
        if not home or not name:
            raise InputError(
                f"Name the function as my_file.py:name or my_package.module:name; got {address!r}."
            )
        path = Path(home).expanduser().resolve() if home.endswith(".py") else None
        if path and not path.is_file():
            raise InputError(f"There is no file {path}: check the path in {address!r}.")
        self.address = f"{path or home}:{name}"
        self.source = source or (path.read_bytes() if path else b"")
        try:
            module = _run_file(path, self.source) if path else import_module(home)
        except Exception as error:
            raise InputError(f"{home} can't be imported: {in_one_line(error)}.") from error
        self.__wrapped__: Callable[..., Any] = getattr(module, name, None)  # type: ignore[assignment]
        if not callable(self.__wrapped__):
            known = [key for key, value in vars(module).items() if callable(value)]
            raise InputError(f"{home} has no function {name!r}; it has {known}.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_worker, (self.address, self.source)


@functools.cache
def _in_worker(address: str, source: bytes) -> NamedFunction:
    return NamedFunction(address, source)


def _run_file(path: Path, source: bytes) -> ModuleType:
    # As for a script, the file's neighbours can be imported.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = ModuleType(f"_simulator_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    # From the source, as cached bytecode misses an edit made within a second of the last.
    exec(compile(source, path, "exec"), vars(module))
    return module


def in_one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300].rstrip('.')}"
