"""The package's tasks, estimators, statistics and calibrators, for contract tests to find."""

import inspect
import pkgutil
import re
from importlib import import_module
from pathlib import Path

_FILES = (Path(__file__).parents[1] / "conf").glob("*/*.yaml")
TARGETS = {
    target
    for path in _FILES
    for target in re.findall(r"_target_: *([\w.]+)", path.read_text("utf-8"))
}


def target_of(kind):
    return f"{kind.__module__}.{kind.__name__}"


def kinds(package, base):
    """The subclasses of `base` in a package, but for those that serve only as bases."""
    package = import_module(f"lf2i_lightning.{package}")
    found = {
        kind
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        for _, kind in inspect.getmembers(import_module(module.name), inspect.isclass)
        if issubclass(kind, base) and kind.__module__ == module.name
    }
    bases = {parent for kind in found for parent in kind.__mro__[1:]}
    return sorted((k for k in found if k not in bases or target_of(k) in TARGETS), key=target_of)
