"""Compressed files, known by their first bytes."""

import bz2
import gzip
import lzma
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

_OPENERS: dict[tuple[bytes, ...], Callable[..., Any]] = {
    (b"\x1f\x8b",): gzip.open,
    tuple(b"BZh%d1AY" % level for level in range(1, 10)): bz2.open,
    (b"\xfd7zXZ",): lzma.open,
}


def opener(path: Path) -> Callable[..., IO[Any]]:
    with path.open("rb") as file:
        start = file.read(8)
    return next((opens for marks, opens in _OPENERS.items() if start.startswith(marks)), open)
