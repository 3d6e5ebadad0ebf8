"""Trained estimators that runs share, and the bound on the cache's size."""

import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from lf2i_lightning import storage
from lf2i_lightning.app.train.folder import TRAINING
from lf2i_lightning.app.train.provenance import code_digest, digest, versions
from lf2i_lightning.core.errors import InputError


def estimator_key(
    settings: dict[str, Any], estimator: Any, training_digest: str, own_code: dict[str, Any]
) -> str:
    """Changes with all that training depends on, a user's own classes included."""
    decisive = {
        key: (settings.get(key), own_code.get(key)) for key in ("seed", "trainer", *TRAINING)
    }
    kinds = {kind for module in estimator.modules() for kind in type(module).__mro__[:-1]}
    files = sorted({inspect.getfile(kind) for kind in kinds})
    return digest(
        [
            json.dumps([decisive, versions()], sort_keys=True, default=str),
            repr(getattr(estimator, "space", None)),
            training_digest,
            code_digest(),
            *(Path(file).read_bytes() for file in files),
        ]
    )


class SharedEstimator:
    """One entry of the cache. While a job trains it, others that want it wait."""

    def __init__(self, cache: Path, key: str) -> None:
        self.folder, self.key = cache / "estimators", key
        self.folder.mkdir(parents=True, exist_ok=True)
        self.lock = FileLock(self.folder / f"{key}.lock")

    @contextmanager
    def held(self) -> Iterator[None]:
        self.lock.acquire()
        try:
            yield
        finally:
            self.lock.release()

    def fetch(self) -> Any:
        try:
            trained = storage.load(self.folder, self.key)
        except InputError:  # never trained, or partly pruned
            return None
        for path in self.folder.glob(f"{self.key}.*"):
            path.touch()
        return trained

    def offer(self, trained: Any) -> None:
        storage.save(trained, self.folder, self.key)
        self.lock.release()


def prune(cache: Path, gigabytes: float) -> None:
    """Delete the files used longest ago, until the rest fit."""
    files = []
    for path in cache.rglob("*"):
        with suppress(FileNotFoundError):  # another job may be pruning too
            if path.is_file():
                files.append((path.stat(), path))
    room = gigabytes * 1e9
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        room -= status.st_size
        if room < 0 and path.suffix not in (".lock", ".partial"):
            path.unlink(missing_ok=True)
