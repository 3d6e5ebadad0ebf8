"""Matching the user's names and patterns to a file's columns."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase


def canonical(name: str) -> str:
    """A name without what people change in retyping it: case, padding, and spaces for `_`."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def matching(pattern: str, names: Sequence[str], avoid: Collection[str] = ()) -> list[str]:
    """The names that fit a pattern of `*` and `?`; case counts only if some fit with it."""
    # A column with no name holds row numbers, which give away the labels of a sorted table.
    names = [name for name in dict.fromkeys(names) if not re.fullmatch(r"|Unnamed: \d+", name)]
    names = [name for name in names if name not in avoid]
    pattern = pattern.replace("[", "[[]")
    exact = [name for name in names if fnmatchcase(name, pattern)]
    return exact or [name for name in names if fnmatchcase(canonical(name), canonical(pattern))]


def listing(names: Sequence[str], most: int = 30) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return f"{[name[:60] for name in names[:most]]}{more}"
