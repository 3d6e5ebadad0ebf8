"""A run's folder: whose it is, how far the run has come, and the moment it becomes whole."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock, Timeout

from lf2i_lightning.app.settings import decisive, flatten
from lf2i_lightning.core.errors import InputError

# In the order of removal: a run stops loading, and then stops being resumable, before all else.
_PROCEDURE = ("procedure.json", "procedure.safetensors")
_CONTENTS = (
    *_PROCEDURE,
    *("statistic.json", "statistic.safetensors", "measurement"),
    *("metrics.json", "unfinished", "alternatives", "checkpoints"),
    *("report.html", "figures", "logs", "wandb", "config.yaml"),
)
#: The groups whose code the weights depend on.
TRAINING = ("estimator", "optimizer", "scheduler", "callbacks")
_STEPS = ("callbacks.calibrate.", "callbacks.diagnose.")
_PARTIAL = ".*.[0-9]*.partial"
_REMEDY = "choose another run_dir, or discard that run with overwrite=true"


class RunFolder:
    """`typed` are the keys that the command line sets."""

    def __init__(
        self, path: str | Path, identity: dict[str, Any], overwrite: bool, typed: Sequence[str] = ()
    ) -> None:
        self.path, self.overwrite, self.typed = Path(path), overwrite, tuple(typed)
        self.identity = json.loads(json.dumps(identity, default=str))
        self.checkpoints = self.path / "checkpoints"
        self.config = self.path / "config.yaml"
        self.provenance = self.path / "provenance.json"
        #: Holds the procedure and the metrics until everything else is written.
        self.unfinished = self.path / "unfinished"
        #: Holds the pairs that can't be simulated again from their seed.
        data = hashlib.sha256(json.dumps(self.identity.get("data")).encode()).hexdigest()
        self.simulations = self.path / ".simulations" / data[:16]
        #: The `run_dir` that the user would type.
        self.named = self.path
        if overwrite and os.getenv("SLURM_RESTART_COUNT"):
            with suppress(InputError):  # a requeued job doesn't discard its own work
                self.overwrite = self._record("slurm_job") != os.getenv("SLURM_JOB_ID")

    @property
    def finished(self) -> bool:
        return any((self.path / f"{name}.json").is_file() for name in ("procedure", "statistic"))

    @property
    def resumes(self) -> bool:
        return self.provenance.exists() and not self.overwrite

    def procedure(self, alternative: str | None) -> Path:
        """Where a procedure is saved when it has been calibrated."""
        if alternative is None:
            return self.unfinished
        return self.path / "alternatives" / quote(alternative, safe=" ").replace(".", "%2E")

    def metrics(self) -> dict[str, Any]:
        return self._read(self.path / "metrics.json")

    def refusal(self, which: str) -> InputError:
        return InputError(f"{self.path} holds a run {which}: {_REMEDY}.")

    def require_same_config(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"run_dir is a file, {self.path}: give a folder.")
        if not self.provenance.exists():
            # What we didn't write, we never remove, but for a procedure saved from Python.
            found = [name for name in _CONTENTS if (self.path / name).exists()]
            if found and not (self.overwrite and set(found) <= set(_PROCEDURE)):
                raise InputError(
                    f"{self.path} holds {', '.join(found)}, but no run's provenance.json: "
                    "choose another run_dir, or move them away."
                )
        elif self.overwrite:
            foreign = False
            with suppress(ValueError):  # ours, but damaged
                record = json.loads(self.provenance.read_bytes())
                foreign = not (isinstance(record, dict) and "data_sha256" in record)
            if foreign:
                raise InputError(f"{self.provenance} is not a run's: choose another run_dir.")
        else:
            was, now = flatten(decisive(self._record("config"))), flatten(self.identity)
            keys = list(now | was)
            if self._is_of_another_release():
                # Releases add keys and drop them, so those count only if they were asked for.
                typed = [k for k in keys if k.startswith(self.typed) and not k.startswith(_STEPS)]
                keys = [k for k in keys if (k in was and k in now) or k in typed]
            if changed := [key for key in keys if str(was.get(key)) != str(now.get(key))]:
                key = changed[0]
                raise self.refusal(
                    f"with another config ({key} was {was.get(key)}, and is now {now.get(key)})"
                )

    def _is_of_another_release(self) -> bool:
        release = (self._record("versions") or {}).get("lf2i-lightning")
        return next((d.version for d in distributions(name="lf2i-lightning")), None) != release

    def require_same_data(self, digest: str, is_simulated: bool) -> None:
        if is_simulated and self.resumes and self.finished and self._is_of_another_release():
            return  # its seed may give other pairs now; the config and the user's files identify it
        if self.resumes and self._record("data_sha256") != digest:
            raise self.refusal("on other data")

    def changed_code(self, code: dict[str, dict[str, str]]) -> bool:
        """Whether the user's files changed. Refuses if that outdates the run or its weights."""
        was = (self._record("own_code") or {}) if self.resumes else {}
        changes = [
            (group, name)
            for group, files in code.items()
            for name, digest in files.items()
            if was.get(group, {}).get(name, digest) != digest
        ]
        for group, name in changes:
            if self.finished or (group in TRAINING and self.checkpoints.exists()):
                raise self.refusal(f"whose {group} has changed since ({name} was edited)")
        return bool(changes)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other processes out. The system frees the lock if this one is killed."""
        new = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another process is running in {self.path}: wait, or choose another run_dir."
            ) from None
        try:
            self.require_same_config()
            if self.overwrite:
                _remove(self.simulations)
            yield
        finally:
            lock.release()
            with suppress(OSError):  # a refused run leaves nothing
                if not self.provenance.exists():
                    _remove(self.path / ".lock")
                    for folder in new:
                        folder.rmdir()

    def clear(self) -> None:
        _remove(*(self.path / name for name in _CONTENTS), self.provenance)
        _remove(*set(self.simulations.parent.glob("*")) - {self.simulations})

    def clear_procedures(self) -> None:
        _remove(self.unfinished, self.path / "alternatives")

    def remove_partial_files(self) -> None:
        _remove(*self.path.glob(_PARTIAL))
        for name in _CONTENTS:
            _remove(*self.path.glob(f"{name}/**/{_PARTIAL}"))

    def publish(self) -> None:
        """Renames need no room on the disk, and the last one makes `lf.load` work."""
        # A run that only measures has a statistic, and no procedure.
        saved = "statistic" if (self.unfinished / "statistic.json").exists() else "procedure"
        for name in (f"{saved}.safetensors", "metrics.json", f"{saved}.json"):
            (self.unfinished / name).replace(self.path / name)

    def _record(self, key: str) -> Any:
        record = self._read(self.provenance)
        return record.get(key) if isinstance(record, dict) else None

    def _read(self, path: Path) -> dict[str, Any]:
        try:
            return json.loads(path.read_bytes())
        except (ValueError, FileNotFoundError):
            raise InputError(f"{path} is missing, truncated or altered: {_REMEDY}.") from None


def _remove(*paths: Path) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
