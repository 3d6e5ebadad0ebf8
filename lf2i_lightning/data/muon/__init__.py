"""Muon events, simulated or from files, at one of three granularities."""

import hashlib
import itertools
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from joblib import Parallel, delayed

from lf2i_lightning.core.batching import chunks, progress
from lf2i_lightning.core.designs import sobol, with_faces
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.limits import refuse_above
from lf2i_lightning.core.pairs import Pairs, StoredRows
from lf2i_lightning.core.seeds import stream
from lf2i_lightning.core.space import Space
from lf2i_lightning.data.dealt import Dealt
from lf2i_lightning.data.muon.files import is_hdf5, read_events
from lf2i_lightning.data.muon.store import EventBlock, EventStore
from lf2i_lightning.simulation.simulator import as_count
from lf2i_lightning.tasks.muon import simulation
from lf2i_lightning.tasks.muon.detector import CELLS
from lf2i_lightning.tasks.muon.features import FEATURES, compute_features

GRANULARITIES = ("energy_sum", "features", "full")
_FEWEST_EVENTS, _MOST_EVENTS = 20, 20_000_000
_BLOCK = 250


class Muons(Dealt):
    """Pairs of a muon's energy, in GeV, and what the calorimeter saw of it.

    x is the `energy_sum`, the 28 `features`, or the `full` event: its flat cells followed by the
    features, which stay on disk until a batch is read. The events and their splits are the same
    at every granularity.

    Without a `path`, events are simulated: evenly over `energy` to train, and with some at its
    two ends to calibrate and check. With one, the files' events within `energy` are shuffled and
    split, and a `train` of None takes all that the other splits leave. Events are kept in `cache`.
    """

    def __init__(
        self,
        granularity: str = "features",
        path: str | Path | Sequence[str | Path] | None = None,
        energy: Sequence[float] = (100, 2000),
        train: int | None = 120_000,
        calibration: int = 100_000,
        diagnostics: int = 20_000,
        threshold: float = simulation.THRESHOLD,
        seed: int = 0,
        cache: str | Path | None = None,
    ) -> None:
        if granularity not in GRANULARITIES:
            raise InputError(
                f"data.granularity must be one of {GRANULARITIES}; got {granularity!r}."
            )
        self.granularity, self.threshold, self.seed = granularity, threshold, seed
        self.space = Space({"energy": energy})
        if self.space.categories:
            raise InputError(f"data.energy must be two numbers, in GeV; got {energy!r}.")
        paths = [path] if isinstance(path, str | Path) else path or ()
        self.paths = [Path(name).expanduser().resolve() for name in paths]
        self.sizes = {"calibration": _count(calibration, "calibration")}
        self.sizes["diagnostics"] = self.sizes["reserve"] = _count(diagnostics, "diagnostics")
        if train is not None or not self.paths:
            self.sizes["train"] = _count(train, "train")
        if cache is None:
            cache = tempfile.mkdtemp(prefix="lf2i-")
            weakref.finalize(self, shutil.rmtree, cache, ignore_errors=True)
        self.folder = Path(cache).expanduser().absolute() / "muon"
        self.features: Sequence[str] = FEATURES
        self.outside = 0
        self._splits: dict[str, StoredRows] = {}
        if self.paths:
            self._split_files()
        else:
            simulation.require_valid(np.append(self.space.lower, self.space.upper), threshold)
        self.columns = {"energy_sum": ["energy_sum"], "features": self.features}.get(granularity)
        self.shape = (len(self.columns) if self.columns else CELLS + len(FEATURES),)

    def events(self, split: str) -> StoredRows:
        """The full rows of a split, whatever the granularity."""
        if split not in self._splits:
            key = (split, self.sizes[split], self.seed, self.space, float(self.threshold))
            store = self._store(key, self._simulate(split))
            self._splits[split] = StoredRows(store, np.arange(len(store)))
        return self._splits[split]

    def notes(self) -> dict[str, Any]:
        notes: dict[str, Any] = {"events": "parametrised simulation"}
        if self.paths:
            notes = {"events": "files", "outside_energy_range": self.outside}
        return notes | {"granularity": self.granularity}

    def pairs(self, split: str) -> Pairs:
        events = self.events(split)
        store, rows = events.store, events.rows
        assert isinstance(store, EventStore)
        theta = store.truth[rows, None]
        if self.granularity == "full":
            return Pairs(theta, events)
        table = store.features if self.granularity == "features" else store.energy_sum[:, None]
        return Pairs(theta, table[rows].astype(np.float64))

    def _store(self, key: Any, blocks: Iterator[EventBlock]) -> EventStore:
        files = [
            *Path(simulation.__file__).parent.glob("*.py"),
            *Path(__file__).parent.glob("*.py"),
        ]
        source = b"".join(path.read_bytes() for path in sorted(files))
        name = hashlib.sha256(source + repr((np.__version__, key)).encode()).hexdigest()[:32]
        return EventStore.cached(self.folder / f"{name}.events", blocks)

    def _simulate(self, split: str) -> Iterator[EventBlock]:
        count, ends = self.sizes[split], split != "train"
        seed = stream(self.seed, "muon", split if ends else "training")
        unit = with_faces(count, 1, seed) if ends else sobol(count, 1, seed)
        truth = np.random.default_rng(seed).permutation(self.space.from_unit(unit)[:, 0])

        def block(rows: slice) -> EventBlock:
            own = stream(seed, rows.start)
            events = simulation.simulate_events(truth[rows], own, self.threshold)
            return EventBlock(truth[rows], events, compute_features(events))

        # NumPy lets go of the interpreter's lock for long enough to keep a few threads busy.
        threads = Parallel(min(torch.get_num_threads(), 4), "threading", return_as="generator")
        parts = chunks(count, _BLOCK)
        blocks = threads(delayed(block)(rows) for rows in parts)
        yield from progress(blocks, f"Simulating muons ({split})", total=len(parts))

    def _split_files(self) -> None:
        layouts = {is_hdf5(path) for path in self.paths}
        if len(layouts) > 1 or len(set(self.paths)) < len(self.paths):
            raise InputError("data.path must name distinct files, either all HDF5 or all ROOT.")
        if layouts.pop():
            # They are standardised and in the file's order, so ours can't stand in for them.
            self.features = [f"input_{number}" for number in range(len(FEATURES))]
        key = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in self.paths]
        blocks = itertools.chain.from_iterable(map(read_events, self.paths))
        store = self._store(key, progress(blocks, "Reading muons"))
        inside = np.flatnonzero(self.space.holds(store.truth))
        self.outside = len(store) - len(inside)
        self.sizes.setdefault("train", max(len(inside) - sum(self.sizes.values()), _FEWEST_EVENTS))
        if sum(self.sizes.values()) > len(inside):
            raise InputError(
                f"The files hold {len(inside):,} events within data.energy, and the splits need "
                f"{sum(self.sizes.values()):,} (data.diagnostics counts twice, for a reserve): "
                "lower data.train, data.calibration or data.diagnostics."
            )
        order = np.random.default_rng(stream(self.seed, "muon", "splits")).permutation(inside)
        for split, size in self.sizes.items():
            self._splits[split], order = StoredRows(store, order[:size]), order[size:]


def _count(value: Any, name: str) -> int:
    count = as_count(value, f"data.{name}", _FEWEST_EVENTS)
    refuse_above(_MOST_EVENTS, count, "muon events", f"lower data.{name}")
    return count
