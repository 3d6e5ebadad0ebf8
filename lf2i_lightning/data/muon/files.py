"""The public muon data set's two layouts, HDF5 and ROOT, read in blocks of bounded size."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.extras import library
from lf2i_lightning.data.muon.store import EventBlock
from lf2i_lightning.tasks.muon.detector import CELLS, GRID, Events
from lf2i_lightning.tasks.muon.features import FEATURES, compute_features

_HDF5, _ROOT = (".h5", ".hdf5", ".hdf"), (".root",)
_EVENTS_AT_ONCE, _HITS_AT_ONCE = 250, 1_000_000


def is_hdf5(path: Path) -> bool:
    """Which of the two layouts a file's name promises."""
    if not path.is_file():
        raise InputError(f"{path} is not a file: set data.path to HDF5 or ROOT files of events.")
    if path.suffix.lower() not in _HDF5 + _ROOT:
        raise InputError(f"{path} must end in one of {', '.join(_HDF5 + _ROOT)}: rename it.")
    return path.suffix.lower() in _HDF5


def read_events(path: Path) -> Iterator[EventBlock]:
    """The events of one file. HDF5 files bring their own features; for ROOT they are computed."""
    module, extra, read = ("h5py", "hdf5", _hdf5) if is_hdf5(path) else ("uproot", "root", _root)
    try:
        yield from read(library(module, extra, f"Reading {path}"), path)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{module} can't read {path} ({cause}): fetch it again.") from None


def _hdf5(h5py: Any, path: Path) -> Iterator[EventBlock]:
    with h5py.File(path, "r") as file:
        folds = [name for name in file if re.fullmatch(r"fold_\d+", name)]
        if not folds:
            raise InputError(f"{path} has no groups fold_0, fold_1, …: give a file of muon events.")
        for name in sorted(folds, key=lambda name: int(name.removeprefix("fold_"))):
            yield from _fold(file[name], f"{name} of {path}")


def _fold(fold: Any, where: str) -> Iterator[EventBlock]:
    shapes = [getattr(fold.get(key), "shape", ()) for key in ("targets", "inputs", "matrix_inputs")]
    count, hits = (shapes[0] or [0])[0], (shapes[2] or [0])[-1]
    if shapes != [(count,), (count, len(FEATURES)), (6, hits)]:
        raise InputError(
            f"{where} must hold targets (n,), inputs (n, {len(FEATURES)}) and matrix_inputs "
            f"(6, hits); their shapes are {shapes}."
        )
    truth, features, matrix = fold["targets"][:], fold["inputs"][:], fold["matrix_inputs"]
    _require_finite(features, where)
    # Hits may be in any order, so note the events that each run of them spans.
    runs = chunks(hits, _HITS_AT_ONCE) if hits else []
    spans = [_span(matrix[:, run], count, where) for run in runs]
    for rows in chunks(count, max(_EVENTS_AT_ONCE, count * _HITS_AT_ONCE // max(hits, 1))):
        parts = [np.zeros((6, 0), np.float32)]
        for run, (first, last) in zip(runs, spans, strict=True):
            if first < rows.stop and last >= rows.start:
                part = matrix[:, run]
                parts.append(part[:, (part[1] >= rows.start) & (part[1] < rows.stop)])
        energy, *index = np.concatenate(parts, axis=1)
        event, _, *cell = np.array(index, np.int64)
        events = Events(
            (energy.astype(np.float32), (event - rows.start, np.ravel_multi_index(cell, GRID))),
            shape=(rows.stop - rows.start, CELLS),
        )
        yield EventBlock(truth[rows], events, features[rows])


def _span(hits: np.ndarray, events: int, where: str) -> tuple[float, float]:
    """The first and last event among `hits`, once they are seen to lie in the detector."""
    _require_finite(hits, where)
    index, sizes = hits[1:], np.array([events, 1, *GRID])[:, None]
    if ((index < 0) | (index >= sizes) | (index != index.round())).any():
        raise InputError(
            f"matrix_inputs in {where} points outside {events:,} events of {GRID} cells: its rows "
            "must be energy, event, channel, z, x, y."
        )
    return index[0].min(), index[0].max()


def _root(uproot: Any, path: Path) -> Iterator[EventBlock]:
    # As a Path, a name with a colon is still a local file.
    with uproot.open(path.absolute(), array_cache=None) as file:
        tree = file.get("B4")
        if tree is None or not {"true_energy", "rechit_energy"} <= set(tree.keys()):
            raise InputError(
                f"{path} has no tree B4 with true_energy and rechit_energy: "
                "give a file of muon events."
            )
        for rows in chunks(tree.num_entries, _EVENTS_AT_ONCE) if tree.num_entries else ():
            truth, cells = (
                tree[name].array(entry_start=rows.start, entry_stop=rows.stop)
                for name in ("true_energy", "rechit_energy")
            )
            cells = [np.asarray(event, np.float32).ravel() for event in cells]
            if sizes := {len(event) for event in cells} - {CELLS}:
                raise InputError(
                    f"rechit_energy in {path} has events of {min(sizes):,} cells: "
                    f"give events of the {GRID} detector, {CELLS:,} cells each."
                )
            events = Events(np.stack(cells))
            _require_finite(events.data, str(path))
            yield EventBlock(
                np.asarray(truth).reshape(len(cells)), events, compute_features(events)
            )


def _require_finite(values: np.ndarray, where: str) -> None:
    # Dropping such events would select on x, which voids the coverage.
    if not np.isfinite(values).all():
        raise InputError(f"{where} holds NaN or inf among its cells or features: fix the file.")
