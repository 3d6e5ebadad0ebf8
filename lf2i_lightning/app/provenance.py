"""What a run was made from: its config, seeds, libraries and data."""

import hashlib
import math
import platform
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from lf2i_lightning.app.settings import flatten
from lf2i_lightning.batching import chunks
from lf2i_lightning.pairs import Pairs, StoredRows, by_size
from lf2i_lightning.protocols import Source

_LIBRARIES = (
    *("lf2i-lightning", "torch", "pytorch-lightning", "zuko", "numpy", "scipy", "pandas"),
    *("hydra-core", "wandb", "xgboost", "xgboost-cpu"),
)
_VALUES_AT_ONCE = 4_000_000


def provenance(identity: dict[str, Any], data_digest: str) -> dict[str, Any]:
    seeds = {key: value for key, value in flatten(identity).items() if key.endswith("seed")}
    return {
        "config": identity,
        "seeds": seeds,
        "versions": versions(),
        "code_sha256": code_digest(),
        "data_sha256": data_digest,
        "platform": platform.platform(),
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
    }


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _LIBRARIES:
        if installed := next(iter(metadata.distributions(name=name)), None):
            found[name] = installed.version
    return found


@cache
def code_digest() -> str:
    """Of this package's source, which a checkout can change without a new version."""
    return digest(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))


def data_digests(source: Source, trains: bool) -> dict[str, str]:
    """One for each split. A simulator's calibration pairs are drawn later, so they have none."""
    splits = {"calibration": source.calibration(), "diagnostics": source.diagnostics()}
    if trains:
        splits["training"] = source.training()
    return {
        name: digest(_contents(pairs)) for name, pairs in splits.items() if isinstance(pairs, Pairs)
    }


def digest(parts: Iterable[Any]) -> str:
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(f"{part.dtype}{part.shape}".encode())
            part = np.ascontiguousarray(part)
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return total.hexdigest()


def _contents(pairs: Pairs) -> Iterable[Any]:
    yield pairs.theta
    for rows, x in by_size(pairs.x):
        yield rows
        while isinstance(x, StoredRows) and not hasattr(x, "digest") and _knows_digest(x.store):
            yield x.rows
            x = x.store
        if hasattr(x, "digest"):
            yield x.digest()
            continue
        for part in chunks(len(x), _VALUES_AT_ONCE // max(1, math.prod(x.shape[1:]))):
            yield np.asarray(x[np.arange(part.start, part.stop)])


def _knows_digest(store: Any) -> bool:
    return hasattr(store, "digest") or (
        isinstance(store, StoredRows) and _knows_digest(store.store)
    )
