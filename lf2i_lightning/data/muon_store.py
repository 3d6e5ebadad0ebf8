"""Calorimeter events on disk, sparse, and read a batch at a time."""

import hashlib
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from lf2i_lightning.errors import InputError
from lf2i_lightning.tasks.muon.detector import CELLS, Events

_HIT = np.dtype([("cell", "<u2"), ("energy", "<f4")])


@dataclass(frozen=True)
class Block:
    """Some events: the muons' true energies `(N,)`, their cells, and their features `(N, 28)`."""

    truth: np.ndarray
    events: Events
    features: np.ndarray


class EventStore:
    """A folder of events. Indexed, it gives float32 rows: the flat cells, then the features.

    `truth`, `energy_sum` and `features` are in memory. The hits take six bytes each on disk, and
    are read rather than mapped, so that they never count towards the process's memory.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / "hits.bin"
        try:
            index = load_file(folder / "index.safetensors")
            whole = self.path.stat().st_size == index["starts"][-1] * _HIT.itemsize
        except (OSError, SafetensorError):
            whole = False
        if not whole:
            raise InputError(f"The cached events in {folder} are damaged: delete that folder.")
        self.truth, self.energy_sum = index["truth"], index["energy_sum"]
        self.features, self.starts = index["features"], index["starts"]
        self._digest = index["digest"].tobytes().hex()

    @classmethod
    def cached(cls, folder: Path, blocks: Iterable[Block]) -> "EventStore":
        """The store in `folder`, first written from `blocks` if it isn't there."""
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
                partial = Path(scratch, folder.name)
                _write(partial, blocks)
                try:
                    partial.rename(folder)
                except OSError:
                    if not folder.exists():  # or else another job wrote the same events first
                        raise
        return cls(folder)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), CELLS + self.features.shape[1])

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        first, last = self.starts[:-1][rows], self.starts[1:][rows]
        dense = np.zeros((first.size, self.shape[1]), np.float32)
        with self.path.open("rb", buffering=0) as file:
            for row, start, stop in zip(dense, first.flat, last.flat, strict=True):
                file.seek(start * _HIT.itemsize)
                hits = np.frombuffer(file.read((stop - start) * _HIT.itemsize), _HIT, stop - start)
                row[hits["cell"]] = hits["energy"]
        dense = dense.reshape(*first.shape, self.shape[1])
        dense[..., CELLS:] = self.features[rows]
        return dense

    def digest(self) -> str:
        """A hash of everything in the store, taken as it was written."""
        return self._digest


def _write(folder: Path, blocks: Iterable[Block]) -> None:
    folder.mkdir()
    digest = hashlib.sha256()
    parts: dict[str, list[np.ndarray]] = {}
    with (folder / "hits.bin").open("wb") as file:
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
    save_file(index, folder / "index.safetensors")
