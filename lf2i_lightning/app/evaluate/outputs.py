"""Which files are this command's own earlier output, as it wrote them, and so may be replaced."""

import glob
import hashlib
from collections.abc import Iterable
from pathlib import Path

from lf2i_lightning.core.errors import InputError

#: In each folder of output, a line for each file written there, as `sha256sum` prints it.
RECORD = ".lf2i-outputs"


def record(paths: Iterable[Path]) -> None:
    for path in paths:
        # One short append, as shards share the folder.
        with path.with_name(RECORD).open("ab", buffering=0) as file:
            file.write(_line(path))


def is_replaceable(path: Path) -> bool:
    if not path.exists() or not path.stat().st_size:
        return True
    known = path.with_name(RECORD)
    return path.is_file() and known.is_file() and _line(path) in known.read_bytes()


def require_replaceable(option: str, path: Path) -> None:
    """`path` is a file, or a folder whose files may be written."""
    inside = (file for file in path.rglob("[!.]*") if file.is_file()) if path.is_dir() else [path]
    for file in inside:
        if not is_replaceable(file):
            raise InputError(
                f"{file} is not an earlier output, or was edited since: choose another {option}, "
                "or replace it with overwrite=true."
            )


def other_shardings(whole: Path, stem: str, shards: int) -> list[Path]:
    """The files that hold the same table cut another way. `whole` is its name when not cut."""
    digits, suffix = "[0-9]" * 5, whole.name.removeprefix(stem)
    parts = whole.parent.glob(f"{glob.escape(stem)}-{digits}-of-{digits}{glob.escape(suffix)}")
    others = sorted(part for part in parts if not part.name.endswith(f"{shards:05}{suffix}"))
    return [*others, whole] if shards > 1 and whole.is_file() else others


def _line(path: Path) -> bytes:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return f"{digest}  {path.name}\n".encode(errors="replace")
