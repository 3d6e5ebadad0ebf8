import os

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lf2i_lightning.app.train.cache import SharedEstimator, prune
from lf2i_lightning.app.train.provenance import pairs_digest
from lf2i_lightning.core.pairs import Datasets, Pairs, StoredRows


def test_the_files_used_longest_ago_go_first(tmp_path):
    entries = [SharedEstimator(tmp_path, key) for key in "abc"]
    for age, entry in enumerate(entries):
        entry.offer({"weights": np.zeros(1000)})
        for path in entry.folder.glob(f"{entry.key}.*"):
            os.utime(path, (age, age))
    entries[0].fetch()
    prune(tmp_path, 18_000 / 1e9)
    assert [entry.fetch() is not None for entry in entries] == [True, False, True]


def test_a_damaged_entry_is_a_miss(tmp_path):
    entry = SharedEstimator(tmp_path, "a")
    entry.offer({"weights": np.zeros(1000)})
    os.truncate(entry.folder / "a.safetensors", 100)
    assert entry.fetch() is None


@given(st.integers(0, 19), st.integers(0, 2), st.sampled_from(["array", "stored", "datasets"]))
def test_any_changed_value_changes_the_hash(row, column, kind):
    def hashed(values):
        x = {
            "array": values[:, 1:],
            "stored": StoredRows(values[:, 1:], np.arange(20)),
            "datasets": Datasets(values[:, 1:].ravel(), np.tile([1, 3], 10)),
        }
        return pairs_digest(Pairs(values[:, :1], x[kind]))

    values = np.random.default_rng(0).normal(size=(20, 3))
    before = hashed(values)
    assert hashed(values.copy()) == before
    values[row, column] = np.nextafter(values[row, column], np.inf)
    assert hashed(values) != before
