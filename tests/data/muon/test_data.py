import pickle
import sys
import tracemalloc

import awkward
import h5py
import numpy as np
import pytest
import torch
import uproot

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.data.muon import GRANULARITIES, Muons
from lf2i_lightning.data.muon import files as muon_files
from lf2i_lightning.data.muon.store import EventBlock, EventStore
from lf2i_lightning.tasks.muon import simulation
from lf2i_lightning.tasks.muon.detector import CELLS, GRID
from lf2i_lightning.tasks.muon.features import FEATURES, compute_features

SMALL = {"train": 30, "calibration": 20, "diagnostics": 20}
SPLITS = ("training", "calibration", "diagnostics", "reserve")


@pytest.fixture(scope="module")
def block(muon_sample):
    return EventBlock(
        muon_sample[0][:100], muon_sample[1][:100], compute_features(muon_sample[1][:100])
    )


def dense(pairs):
    return pairs.x[np.arange(len(pairs))]


def write_hdf5(path, block, change=lambda arrays: None):
    with h5py.File(path, "w") as file:
        file.create_group("meta_data")
        for fold, rows in enumerate([slice(0, 60), slice(60, None)]):
            hits = block.events[rows].tocoo()
            matrix = np.vstack(
                [hits.data, hits.row, 0 * hits.row, *np.unravel_index(hits.col, GRID)]
            )
            arrays = {
                "targets": block.truth[rows].copy(),
                "inputs": -block.features[rows],
                # The second fold's hits are in no order.
                "matrix_inputs": np.random.default_rng(0).permutation(matrix.T).T
                if fold
                else matrix,
            }
            change(arrays)
            for name, values in arrays.items():
                file[f"fold_{fold}/{name}"] = values
    return path


def write_root(path, truth, cells, tree="B4"):
    with uproot.recreate(path, compression=uproot.ZLIB(1)) as file:
        branches = {"true_energy": truth, "rechit_energy": awkward.from_regular(cells)}
        file.mktree(tree, {"true_energy": "float64", "rechit_energy": "var * float32"})
        file[tree].extend(branches)
    return path


def test_a_store_gives_back_the_rows_asked_for(tmp_path, block):
    store = EventStore.cached(tmp_path / "a.events", [block, block])
    rows = np.array([199, 3, 3, 100])
    expected = np.hstack([block.events.toarray(), block.features])[rows % 100]
    assert store.shape == (200, CELLS + 28) and store[rows].dtype == np.float32
    np.testing.assert_array_equal(store[rows], expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(store))[rows], expected)
    assert store[rows[:0]].shape == (0, CELLS + 28)
    assert store.path.stat().st_size < 200 * CELLS * 4 / 30
    assert store.digest() != EventStore.cached(tmp_path / "b.events", [block]).digest()
    store.path.unlink()  # as another job's pruning of the cache might
    np.testing.assert_array_equal(store[rows], expected)


def test_a_store_is_written_and_read_without_holding_its_hits(tmp_path, block):
    tracemalloc.start()
    store = EventStore.cached(tmp_path / "a.events", (block for _ in range(60)))
    for start in range(0, len(store), 500):
        store[np.arange(start, start + 4)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < store.path.stat().st_size / 4


def test_an_interrupted_store_is_never_used_and_a_damaged_one_is_refused(tmp_path, block):
    def interrupted():
        yield block
        raise KeyboardInterrupt

    path = tmp_path / "a.events"
    with pytest.raises(KeyboardInterrupt):
        EventStore.cached(path, interrupted())
    assert len(EventStore.cached(path, [block, block])) == 200
    whole = path.read_bytes()
    for content in (b"", whole[:-100], whole[100:]):
        path.write_bytes(content)
        with pytest.raises(InputError, match="damaged: delete"):
            EventStore.cached(path, [block])


def test_granularities_are_nested_views_of_events_that_are_simulated_once(tmp_path, monkeypatch):
    total, features, full = (Muons(name, **SMALL, cache=tmp_path) for name in GRANULARITIES)
    energies = [getattr(total, split)().theta for split in SPLITS]
    monkeypatch.delattr(simulation, "simulate_events")
    for split, theta in zip(SPLITS, energies, strict=True):
        one, some, every = (getattr(source, split)() for source in (total, features, full))
        assert (theta == some.theta).all() and (theta == every.theta).all()
        np.testing.assert_array_equal(dense(every)[:, CELLS:], some.x)
        assert dense(every)[:, :CELLS].sum(1) == pytest.approx(one.x[:, 0], rel=1e-5)
    assert (total.shape, features.shape, full.shape) == ((1,), (28,), (CELLS + 28,))
    assert features.columns == FEATURES and full.columns is None
    sums = np.concatenate([getattr(total, split)().x for split in SPLITS])
    assert len(np.unique(sums)) == len(sums)
    assert {100, 2000} <= set(energies[1].ravel()) & set(energies[2].ravel())


@pytest.mark.parametrize("change", [{"seed": 1}, {"threshold": 0.01}, {"energy": (100, 2001)}])
def test_other_settings_miss_the_cache(tmp_path, change):
    first, second = (Muons(**SMALL, **one, cache=tmp_path).training() for one in ({}, change))
    assert not np.array_equal(first.x, second.x)


def test_events_depend_on_neither_threads_nor_the_other_splits(monkeypatch):
    monkeypatch.setattr("lf2i_lightning.data.muon._BLOCK", 5)
    first = Muons(**SMALL).diagnostics()
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    np.testing.assert_array_equal(first.x, Muons(**SMALL | {"train": 50}).diagnostics().x)


def test_without_a_cache_events_last_as_long_as_they_are_used():
    source = Muons("full", **SMALL)
    pairs, folder = source.training(), source.folder
    expected = dense(pairs)
    del source
    assert not folder.exists()
    np.testing.assert_array_equal(dense(pairs), expected)


@pytest.mark.parametrize("layout", ["hdf5", "root"])
def test_the_public_layouts_are_read_and_split(tmp_path, monkeypatch, block, layout):
    monkeypatch.setattr(muon_files, "_EVENTS_AT_ONCE", 16)
    monkeypatch.setattr(muon_files, "_HITS_AT_ONCE", 9000)
    cells = block.events.toarray()
    if layout == "hdf5":
        path, features = write_hdf5(tmp_path / "a.hdf5", block), -block.features
    else:
        halves = {"a:1.root": slice(0, 40), "b.root": slice(40, None)}
        path = [write_root(tmp_path / n, block.truth[r], cells[r]) for n, r in halves.items()]
        features = block.features
    options = SMALL | {"path": path, "train": None, "energy": (100, 1900), "cache": tmp_path}
    source, seen = Muons("full", **options), []
    for split in SPLITS:
        pairs = getattr(source, split)()
        rows = (pairs.theta == block.truth).argmax(1)
        np.testing.assert_allclose(dense(pairs), np.hstack([cells, features])[rows], rtol=1e-6)
        seen += rows.tolist()
    assert sorted(seen) == np.flatnonzero(block.truth <= 1900).tolist()
    assert source.notes()["outside_energy_range"] == 100 - len(seen) > 0
    total = Muons("energy_sum", **options).reserve()
    assert total.x[:, 0] == pytest.approx(cells[rows].sum(1), rel=1e-5)
    # A file's own standardised features must never be matched with ours by name.
    assert (Muons("features", **options).columns == FEATURES) == (layout == "root")
    with pytest.raises(InputError, match=r"hold \d+ events .* lower data\.train"):
        Muons(**options | {"train": 1000})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays: arrays.pop("inputs"), "must hold targets"),
        (lambda arrays: arrays.update(matrix_inputs=arrays["matrix_inputs"].T), "must hold"),
        (lambda arrays: arrays["matrix_inputs"][4].fill(32), "points outside"),
        (lambda arrays: arrays["matrix_inputs"][1].fill(60), "points outside"),
        (lambda arrays: arrays["matrix_inputs"][0].fill(np.nan), "NaN or inf"),
        (lambda arrays: arrays["inputs"].fill(np.inf), "NaN or inf"),
    ],
)
def test_a_faulty_hdf5_file_is_refused(tmp_path, block, change, message):
    with pytest.raises(InputError, match=message):
        Muons(path=write_hdf5(tmp_path / "a.h5", block, change), **SMALL)


def test_other_files_are_refused(tmp_path, monkeypatch, block):
    for name in ("text.h5", "text.root", "text.csv"):
        (tmp_path / name).write_text("a,b\n" * 200)
    h5py.File(tmp_path / "bare.h5", "w").close()
    write_root(tmp_path / "small.root", block.truth[:2], np.ones((2, 10), np.float32))
    write_root(tmp_path / "other.root", block.truth[:2], np.ones((2, 10), np.float32), "events")
    for names, message in [
        (["absent.h5"], "is not a file"),
        (["text.csv"], "must end in"),
        (["text.h5"], "can't read"),
        (["text.root"], "can't read"),
        (["bare.h5"], "no groups fold_0"),
        (["small.root"], "events of 10 cells"),
        (["other.root"], "no tree B4"),
        (["bare.h5", "small.root"], "all HDF5 or all ROOT"),
        (["bare.h5", "bare.h5"], "distinct files"),
    ]:
        with pytest.raises(InputError, match=message):
            Muons(path=[tmp_path / name for name in names], **SMALL)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"lf2i-lightning\[hdf5\]"):
        Muons(path=tmp_path / "bare.h5", **SMALL)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"granularity": "cells"}, "must be one of"),
        ({"energy": (1, 2000)}, "holds from 20"),
        ({"energy": (2000, 100)}, "lower < upper"),
        ({"train": None}, "whole number"),
        ({"calibration": 1e9}, "past the limit"),
        ({"threshold": -1}, "threshold"),
    ],
)
def test_bad_settings_are_refused_at_once(options, message):
    with pytest.raises(InputError, match=message):
        Muons(**options)
