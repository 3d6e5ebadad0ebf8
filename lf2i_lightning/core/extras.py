"""Optional libraries, imported when first needed."""

from importlib import import_module
from typing import Any

from lf2i_lightning.core.errors import InputError


def library(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f"{purpose} needs {module}: pip install 'lf2i-lightning[{extra}]'."
        ) from None
