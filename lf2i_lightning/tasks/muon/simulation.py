"""A parametrised simulation of the calorimeter's response to a muon."""

from typing import Any

import numpy as np
from scipy.sparse import vstack

from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import as_array
from lf2i_lightning.tasks.muon.detector import CELLS, DEPTH, LAYERS, PITCH, SIDE, THICKNESS, Events
from lf2i_lightning.tasks.muon.showers import spots
from lf2i_lightning.tasks.muon.transport import VALID_ENERGIES, Tracks, transport

#: Cells with less than this, in GeV, read zero.
THRESHOLD = 1e-3
# Events whose cells are dense at once: few enough to stay in the processor's cache.
_DENSE = 16


def simulate_events(energy: Any, seed: int, threshold: float = THRESHOLD) -> Events:
    """The cells' energies for muons that enter with `energy` GeV, as a sparse `(N, CELLS)` array.

    >>> simulate_events([100, 2000], seed=0).shape
    (2, 51200)
    """
    energy = as_array(energy, "energy").ravel()
    require_valid(energy, threshold)
    rng = np.random.default_rng(seed)
    tracks = transport(energy, rng)
    parts = [_read_out(tracks, rows, threshold, rng) for rows in chunks(len(energy), _DENSE)]
    return vstack(parts, format="csr")


def require_valid(energy: np.ndarray, threshold: float) -> None:
    lowest, highest = VALID_ENERGIES
    if not len(energy) or not ((energy >= lowest) & (energy <= highest)).all():
        raise InputError(
            f"The muon simulation holds from {lowest:g} to {highest:,g} GeV: "
            "give one or more energies in that range."
        )
    if not (isinstance(threshold, int | float) and 0 <= threshold < np.inf):
        raise InputError(f"The cell threshold must be 0 GeV or more; got {threshold!r}.")


def _read_out(tracks: Tracks, rows: slice, threshold: float, rng: np.random.Generator) -> Events:
    size = (rows.stop - rows.start) * CELLS
    cells, energies = zip(_track(tracks, rows), _showers(tracks, rows, rng), strict=True)
    dense = np.bincount(np.concatenate(cells), np.concatenate(energies), size)
    hit = np.flatnonzero(dense > threshold)
    starts = np.searchsorted(hit, np.arange(0, size + 1, CELLS))
    return Events(
        (dense[hit].astype(np.float32), hit % CELLS, starts), shape=(size // CELLS, CELLS)
    )


def _track(tracks: Tracks, rows: slice) -> tuple[np.ndarray, np.ndarray]:
    """The continuous loss, in four steps to a layer so that a track may cross between cells."""
    steps = 4
    depth = (np.arange(LAYERS * steps) + 0.5) * THICKNESS / steps
    muon = np.repeat(np.arange(rows.start, rows.stop), len(depth))
    place = _on_track(tracks, muon, np.tile(depth, rows.stop - rows.start))
    return _in_cells(muon - rows.start, place, np.repeat(tracks.ionisation[rows] / steps, steps))


def _showers(
    tracks: Tracks, rows: slice, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    own = slice(*np.searchsorted(tracks.muon, [rows.start, rows.stop]))
    count, place, energy = spots(tracks.transfer[own], tracks.hadronic[own], rng)
    place += np.repeat(_on_track(tracks, tracks.muon[own], tracks.depth[own]), count, axis=1)
    return _in_cells(np.repeat(tracks.muon[own] - rows.start, count), place, energy)


def _on_track(tracks: Tracks, muon: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """z, x and y of each muon at its depth, `(3, N)`."""
    layer = np.minimum(depth // THICKNESS, LAYERS - 1).astype(int)
    before, after = tracks.position[muon, layer].T, tracks.position[muon, layer + 1].T
    across = before + (depth / THICKNESS - layer) * (after - before)
    return np.vstack([depth, across], dtype=np.float32)


def _in_cells(
    event: np.ndarray, place: np.ndarray, energy: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Flat indices into `(events, CELLS)`, and the energies, of what does not leak out."""
    z = np.floor(place[0] * (LAYERS / DEPTH))
    x, y = np.floor(place[1:] / PITCH + SIDE // 2)
    inside = (z < LAYERS) & (np.minimum(x, y) >= 0) & (np.maximum(x, y) < SIDE)
    cell = ((z * SIDE + x) * SIDE + y)[inside].astype(np.int64)
    return event[inside] * CELLS + cell, energy[inside]
