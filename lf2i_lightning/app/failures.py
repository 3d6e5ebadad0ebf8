"""Which exceptions are the user's to fix, and each as one line."""

import errno
import re
import shlex
from pathlib import Path

from hydra.errors import (
    HydraException,
    InstantiationException,
    MissingConfigException,
    OverrideParseException,
)
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError

from lf2i_lightning.core.errors import InputError, RunError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Resuming:
    """What to tell the user if the command is stopped now."""

    START = advice = "To go on, run the same command again."

    @classmethod
    def at(cls, run_dir: Path, overwritten: bool) -> None:
        key = shlex.quote(f"run_dir={run_dir}")
        flag = " and without overwrite=true" if overwritten else ""
        cls.advice = f"To resume, run the same command with {key}{flag}"


def explain(error: BaseException) -> str | None:
    """The cause and the remedy; None for a fault in code, whose traceback is what helps."""
    cause = error.__cause__ if isinstance(error, InstantiationException) else None
    if cause is not None and (line := explain(cause)) is not None:
        return line
    if isinstance(cause, ImportError):
        return _one_line(f"A _target_ can't be imported: {cause}")
    if isinstance(error, InputError | RunError):
        return _one_line(str(error))
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return f"The disk is full ({error}): make room. {Resuming.advice}"
    if isinstance(error, MemoryError):
        return "Out of memory: use fewer pairs, or for a table a lower data.memory_mb."
    if isinstance(error, BrokenPipeError):
        return "The output was closed before it was all written."
    if isinstance(error, MissingConfigException):
        options = f": choose from {', '.join(error.options)}" if error.options else ""
        return f"There is no config {error.missing_cfg_file}{options}."
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.strerror}: {error.filename}."
    if isinstance(error, OverrideParseException):
        return (
            f"Can't read the override {error.override!r}: write key=value, 'key=[a,b]' or "
            "'key={a:[0,1],b:[2,3]}', and a value with spaces or signs in quotes, as in "
            "\"key='a=b c'\"."
        )
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} has no value: give it as {error.full_key}=..."
    if isinstance(error, HydraException | OmegaConfBaseException | YAMLError):
        text = re.sub(r"\n\s*(object_type=|reference_type=|See https:).*", "", str(error))
        return f"{_one_line(text).rstrip('.')}. (--help lists the keys and the groups.)"
    return None


def _one_line(text: str) -> str:
    return " ".join(text.split())
