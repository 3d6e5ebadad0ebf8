"""What the commands share: Hydra's entry point, and failures as one line and an exit status.

Nothing here imports torch, so that `--help` and a mistyped override answer at once.
"""

import gc
import io
import logging
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from lf2i_lightning.app.failures import Resuming, explain
from lf2i_lightning.app.suggestions import suggestion

# A wheel holds the configs as a sub-package; a checkout has them beside the package.
_PACKAGE = Path(__file__).resolve().parents[1]
CONFIGS = (_PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent) / "conf"


class Terminated(SystemExit):
    """SIGTERM, or a closed terminal. It ends a whole sweep, where a job's error would not."""


class _Failed(BaseException):
    """Carries a single job's error past Hydra, which would print a line of its own."""


def run_command(
    job: Callable[[DictConfig], Any], config_name: str, arguments: Sequence[str] | None = None
) -> None:
    """Run `job` on the config that `arguments` compose, by default those of the command line."""
    wants_traceback = os.environ.get("HYDRA_FULL_ERROR") == "1"
    typed = sys.argv
    sys.argv = [typed[0], *(typed[1:] if arguments is None else arguments)]
    task = update_wrapper(partial(_run_job, job), job)
    Resuming.advice = Resuming.START
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="namereplace")  # not every console has θ, χ² and ≤
    try:
        with own_environment(), handling("SIGTERM", _terminate), handling("SIGHUP", _terminate):
            os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra prints errors itself
            hydra.main(str(CONFIGS), config_name, version_base="1.3")(task)()
    except Terminated as stop:
        name = signal.Signals(stop.args[0] - 128).name
        print(f"error: stopped by {name}. {Resuming.advice}", file=sys.stderr)
        raise
    except KeyboardInterrupt:
        print(f"error: interrupted. {Resuming.advice}", file=sys.stderr)
        raise SystemExit(128 + signal.SIGINT) from None
    except (Exception, _Failed) as caught:
        error = caught.args[0] if isinstance(caught, _Failed) else caught
        if wants_traceback or (line := explain(error)) is None:
            raise error from error.__cause__
        if lacking := re.match(r"Could not override '([\w.]+)'.*To append", line):
            line = suggestion(lacking[1], CONFIGS, config_name) or line
        print(f"error: {line}", file=sys.stderr)
        raise SystemExit(1) from None
    finally:
        sys.argv = typed


@contextmanager
def own_environment() -> Iterator[None]:
    """Undo whatever is done meanwhile to environment variables, the import path and logging."""
    root = logging.getLogger()
    level, handlers = root.level, list(root.handlers)
    variables, path = dict(os.environ), list(sys.path)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(variables)
        sys.path[:], root.handlers[:] = path, handlers
        root.setLevel(level)


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Pause the garbage collector, which finds nothing while torch or Lightning is imported."""
    before = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > before:
            gc.freeze()  # nor need it look at them again, or at exit
        gc.enable()


def _run_job(job: Callable[[DictConfig], Any], config: DictConfig) -> Any:
    runtime = HydraConfig.get().runtime
    try:
        with own_environment(), chdir(runtime.cwd):
            sys.path.append(runtime.cwd)  # a `_target_` may name a module of the user's
            return job(config)
    except Exception as error:
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            raise
        raise _Failed(error) from None
    finally:
        _remove_if_unused(Path(runtime.output_dir), Path(runtime.cwd))


def _remove_if_unused(folder: Path, typed_in: Path) -> None:
    """Hydra makes its dated folder even for a job that writes elsewhere, or nothing."""
    with suppress(OSError):
        while folder.is_relative_to(typed_in / "outputs"):
            folder.rmdir()
            folder = folder.parent


def _terminate(number: int, frame: Any) -> None:
    signal.signal(number, signal.SIG_DFL)
    raise Terminated(128 + number)


@contextmanager
def handling(name: str, handler: Callable[..., None]) -> Iterator[None]:
    """Handle a signal, if this system has it, and neither `nohup` nor a launcher has claimed it."""
    number, in_main = (
        getattr(signal, name, None),
        threading.current_thread() is threading.main_thread(),
    )
    if not (number and in_main and signal.getsignal(number) == signal.SIG_DFL):
        yield
        return
    signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, signal.SIG_DFL)
