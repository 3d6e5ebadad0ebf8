"""What the user may say about a file that it doesn't say itself."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.tables.names import canonical, listing


@dataclass(frozen=True)
class FileOptions:
    """How to read a table. Each None is worked out from the file."""

    format: str | None = None
    #: The tree, dataset, group, extension or array that is the table.
    key: str | int | None = None
    #: Names for the columns, in place of the file's own.
    names: Sequence[str] | None = None
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    #: What a comment line starts with; "" if none is a comment.
    comment: str | None = None
    #: Lines to leave out, counted from 1.
    skip: Sequence[int] | int = ()
    encoding: str = "utf-8-sig"
    #: Values that stand for "missing": in every column, or by column name or pattern.
    null_values: Any = ()
    #: The folder for temporary files that may be large.
    scratch: str | None = None
    #: What comes before an option's name on the command line, for messages.
    prefix: str = ""

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"{self.prefix}decimal must be '.' or ','; got {self.decimal!r}.")
        if not all(isinstance(line, int) for line in as_list(self.skip)):
            raise InputError(f"{self.prefix}skip must list line numbers; got {self.skip!r}.")

    def scratch_folder(self) -> Path | None:
        if self.scratch is None:
            return None
        folder = Path(self.scratch).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def temporary_folder(self, stack: ExitStack) -> Path:
        folder = TemporaryDirectory(dir=self.scratch_folder(), ignore_cleanup_errors=True)
        return Path(stack.enter_context(folder))

    def nulls_of(self, name: str) -> list[Any]:
        rules = _by_pattern(self.null_values).items()
        return [value for pattern, values in rules if _fits(name, pattern) for value in values]

    def with_nulls(self, null_values: Any) -> "FileOptions":
        """These options, with more values that mean "missing"."""
        own, more = _by_pattern(self.null_values), _by_pattern(null_values)
        return replace(
            self, null_values={key: own.get(key, []) + more.get(key, []) for key in own | more}
        )

    def require_nulls_among(self, names: Collection[str]) -> None:
        for pattern in _by_pattern(self.null_values):
            if not any(_fits(name, pattern) for name in names):
                raise InputError(
                    f"{self.prefix}null_values has {pattern!r}, which is none of the columns "
                    f"{listing(list(names))}."
                )


def _by_pattern(null_values: Any) -> dict[str, list[Any]]:
    rules = null_values if isinstance(null_values, Mapping) else {"*": null_values}
    return {str(pattern): as_list(values) for pattern, values in rules.items() if as_list(values)}


def _fits(name: str, pattern: str) -> bool:
    name, pattern = canonical(name), canonical(pattern)
    return name == pattern or fnmatchcase(name, pattern)


def as_list(value: Any) -> list[Any]:
    """An option that takes one value or several."""
    if value is None:
        return []
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]
