"""Which files the user means."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lf2i_lightning.core.errors import InputError

OUTPUT_SUFFIXES = (".csv", ".csv.gz", ".parquet")


def suffix_of(path: Path) -> str:
    """The kind of table to write; "" if the name asks for none that we write."""
    return next((end for end in OUTPUT_SUFFIXES if path.name.lower().endswith(end)), "")


def find_paths(patterns: Sequence[Any], option: str) -> list[Path]:
    """The files that paths, patterns and folders name, in order, each once."""
    found: dict[Path, Path] = {}
    for pattern in patterns:
        path = Path(str(pattern)).expanduser()
        if path.is_dir() and _is_partitioned(path):
            found.setdefault(path.resolve(), path)
            continue
        if path.is_dir():  # as tools that write a table in parts leave it
            matches = [part for part in sorted(path.iterdir()) if part.name[0] not in "._"]
            if len({"".join(part.suffixes[-1:]) for part in matches}) > 1:
                raise InputError(
                    f"{option}={pattern} is a folder with several kinds of file: choose some with "
                    f"a pattern, such as '{option}={path}/*.csv'."
                )
        else:
            matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))
        if not (matches := [match for match in matches if match.is_file()]):
            raise InputError(f"{option}: there is no file {pattern} (looked from {Path.cwd()}).")
        for match in matches:
            found.setdefault(match.resolve(), match)
    return list(found.values())


def _is_partitioned(folder: Path) -> bool:
    """Whether Parquet files lie in folders within, whose names may hold columns."""
    inside = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    parts = [path for path in inside if not any(name[0] in "._" for name in path.parts)]
    nested = any(len(path.parts) > 1 for path in parts)
    return nested and all(path.suffix in (".parquet", ".parq", ".pq") for path in parts)
