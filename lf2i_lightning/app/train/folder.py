"""A run's folder: whose it is, how far the run has come, and the moment it becomes whole."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import distributions
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock, Timeout

from lf2i_lightning.app.settings import flatten
from lf2i_lightning.core.errors import InputError

# In the order of removal: a run stops loading, and then stops being resumable, before all else.
_PROCEDURE = ("procedure.json", "procedure.safetensors")
_CONTENTS = (
    *_PROCEDURE,
    *("metrics.json", "unfinished", "alternatives", "checkpoints"),
    *("report.html", "figures", "logs", "wandb", "config.yaml"),
)
_STEPS = ("callbacks.calibrate.", "callbacks.diagnose.")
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

    @property
    def finished(self) -> bool:
        return (self.path / "procedure.json").is_file()

    def procedure(self, alternative: str | None) -> Path:
        """Where a procedure is saved when it has been calibrated."""
        if alternative is None:
            return self.unfinished
        return self.path / "alternatives" / quote(alternative, safe=" ").replace(".", "%2E")

    def metrics(self) -> dict[str, Any]:
        return self._read(self.path / "metrics.json")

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
        elif not self.overwrite:
            record = self._read(self.provenance)
            was, now = flatten(record.get("config")), flatten(self.identity)
            keys = list(now | was)
            release = record.get("versions", {}).get("lf2i-lightning")
            if next((d.version for d in distributions(name="lf2i-lightning")), None) != release:
                # Releases add keys and drop them, so those count only if they were asked for.
                typed = [k for k in keys if k.startswith(self.typed) and not k.startswith(_STEPS)]
                keys = [k for k in keys if (k in was and k in now) or k in typed]
            if changed := [key for key in keys if str(was.get(key)) != str(now.get(key))]:
                key = changed[0]
                raise InputError(
                    f"{self.path} holds a run with another config ({key} was {was.get(key)}, "
                    f"and is now {now.get(key)}): {_REMEDY}."
                )

    def require_same_data(self, digest: str) -> None:
        resumes = self.provenance.exists() and not self.overwrite
        if resumes and self._read(self.provenance).get("data_sha256") != digest:
            raise InputError(f"{self.path} holds a run on other data: {_REMEDY}.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other processes out. The system frees the lock if this one is killed."""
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
            yield
        finally:
            lock.release()

    def clear(self) -> None:
        for path in (*(self.path / name for name in _CONTENTS), self.provenance):
            if path.is_dir():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)

    def remove_partial_files(self) -> None:
        for place in (self.path, self.checkpoints):
            for path in place.glob(".*.partial"):
                path.unlink()

    def publish(self) -> None:
        """Renames need no room on the disk, and the last one makes `lf.load` work."""
        for name in ("procedure.safetensors", "metrics.json", "procedure.json"):
            (self.unfinished / name).replace(self.path / name)

    def _read(self, path: Path) -> dict[str, Any]:
        try:
            return json.loads(path.read_bytes())
        except (ValueError, FileNotFoundError):
            raise InputError(f"{path} is missing, truncated or altered: {_REMEDY}.") from None
