"""Calorimeter events on disk, sparse, and read a batch at a time."""

import hashlib
import mmap
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from filelock import FileLock

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.tasks.muon.detector import CELLS, Events

_HIT = np.dtype([("cell", "<u2"), ("energy", "<f4")])
_FOOTER = 8


@dataclass(frozen=True)
class EventBlock:
    """Some events: the muons' true energies `(N,)`, their cells, and their features `(N, 28)`."""

    truth: np.ndarray
    events: Events
    features: np.ndarray


class EventStore:
    """A file of events. Indexed, it gives float32 rows: the flat cells, then the features.

    The file holds the hits at six bytes each, an index in safetensors, and the index's place.
    Only the index is in memory: `truth`, `energy_sum`, `features` and each event's `starts`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                # The mapping outlives the file's name, should another job prune the cache.
                self._file = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            place = int.from_bytes(self._file[-_FOOTER:], "little")
            index = safetensors.numpy.load(self._file[place:-_FOOTER])
            whole = place == index["starts"][-1] * _HIT.itemsize
        except (ValueError, safetensors.SafetensorError):
            whole = False
        if not whole:
            raise InputError(f"The cached events in {path} are damaged: delete that file.")
        self.truth, self.energy_sum = index["truth"], index["energy_sum"]
        self.features, self.starts = index["features"], index["starts"]
        self._digest = index["digest"].tobytes().hex()
        self._hits = np.frombuffer(self._file, _HIT, self.starts[-1])

    @classmethod
    def cached(cls, path: Path, blocks: Iterable[EventBlock]) -> "EventStore":
        """The store at `path`, written from `blocks` unless it is there or on its way."""
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                try:
                    with partial.open("wb") as file:
                        _write(file, blocks)
                    partial.replace(path)
                finally:
                    partial.unlink(missing_ok=True)
            with suppress(OSError):  # a cache drops what was used longest ago
                os.utime(path)
            return cls(path)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), CELLS + self.features.shape[1])

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        first, last = self.starts[:-1][rows], self.starts[1:][rows]
        dense = np.zeros((first.size, self.shape[1]), np.float32)
        for row, start, stop in zip(dense, first.flat, last.flat, strict=True):
            hits = self._hits[start:stop]
            row[hits["cell"]] = hits["energy"]
        if hasattr(mmap, "MADV_DONTNEED"):  # or the pages read would pile up in this process
            self._file.madvise(mmap.MADV_DONTNEED)
        dense = dense.reshape(*first.shape, self.shape[1])
        dense[..., CELLS:] = self.features[rows]
        return dense

    def digest(self) -> str:
        """A hash of everything in the store, taken as it was written."""
        return self._digest


def _write(file: BinaryIO, blocks: Iterable[EventBlock]) -> None:
    digest = hashlib.sha256()
    parts: dict[str, list[np.ndarray]] = {}
    for block in blocks:
        hits = np.empty(block.events.nnz, _HIT)
        hits["cell"], hits["energy"] = block.events.indices, block.events.data
        file.write(hits.data)
        digest.update(hits.data)
        for name, values in {
            "truth": block.truth.astype(np.float64),
            "energy_sum": block.events.astype(np.float64).sum(1),
            "features": block.features.astype(np.float32),
            "counts": np.diff(block.events.indptr).astype(np.int64),
        }.items():
            parts.setdefault(name, []).append(values)
            digest.update(values.tobytes())
    if not parts:
        raise InputError("There are no events to store: give files that hold some.")
    index = {name: np.concatenate(values) for name, values in parts.items()}
    index["starts"] = np.concatenate([[0], index.pop("counts").cumsum()])
    index["digest"] = np.frombuffer(digest.digest(), np.uint8)
    place = file.tell()
    file.write(safetensors.numpy.save(index))
    file.write(place.to_bytes(_FOOTER, "little"))
    file.flush()
    os.fsync(file.fileno())
