"""What a run was made from: its config, seeds, libraries and data."""

import hashlib
import math
import os
import platform
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from lf2i_lightning.app.settings import flatten
from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.events import Events
from lf2i_lightning.core.pairs import Pairs, Rows, StoredRows, by_size
from lf2i_lightning.protocols import Source

_LIBRARIES = (
    *("lf2i-lightning", "torch", "pytorch-lightning", "zuko", "numpy", "scipy", "pandas"),
    *("hydra-core", "wandb", "xgboost", "xgboost-cpu"),
)
_VALUES_AT_ONCE = 4_000_000


def provenance(identity: dict[str, Any], data_digest: str, own_code: Any) -> dict[str, Any]:
    seeds = {key: value for key, value in flatten(identity).items() if key.endswith("seed")}
    return {
        "config": identity,
        "seeds": seeds,
        "versions": versions(),
        "code_sha256": code_digest(),
        "own_code": own_code,
        "data_sha256": data_digest,
        "platform": platform.platform(),
        "slurm_job": os.getenv("SLURM_JOB_ID"),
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
    return digest(path.read_bytes() for path in sorted(Path(__file__).parents[2].rglob("*.py")))


def data_digests(source: Source, trains: bool) -> dict[str, str]:
    """One for each split. A simulator's calibration pairs are drawn later, so they have none."""
    splits = {"calibration": source.calibration(), "diagnostics": source.diagnostics()}
    if trains or isinstance(splits["calibration"], Pairs):
        splits["training"] = source.training()
    return {name: pairs_digest(pairs) for name, pairs in splits.items() if isinstance(pairs, Pairs)}


def digest(parts: Iterable[Any]) -> str:
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(f"{part.dtype}{part.shape}".encode())
            part = np.ascontiguousarray(part)
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return total.hexdigest()


def pairs_digest(pairs: Pairs) -> str:
    if isinstance(x := pairs.x, Events):
        return digest(chain([pairs.theta, x.sizes], (x[rows].flat() for rows in x.blocks())))
    groups = ((rows, _rows_digest(x)) for rows, x in by_size(pairs.x))
    return digest([pairs.theta, *(part for group in groups for part in group)])


def _rows_digest(x: Rows) -> str:
    """Reads every row, unless the store offers a `digest()` of its own."""
    store: Any = x
    rows = np.arange(len(x))
    while isinstance(store, StoredRows) and not hasattr(store, "digest"):
        store, rows = store.store, store.rows[rows]
    if hasattr(store, "digest"):
        return digest([rows, store.digest()])
    parts = chunks(len(x), _VALUES_AT_ONCE // max(1, math.prod(x.shape[1:])))
    return digest(np.asarray(x[np.arange(part.start, part.stop)]) for part in parts)
