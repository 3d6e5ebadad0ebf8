import numpy as np
import pytest

import lf2i_lightning as lf
from lf2i_lightning.core.copies import without_copies
from lf2i_lightning.core.pairs import Datasets, Pairs, StoredRows
from lf2i_lightning.inference.splits import GivenPairs

COUNT = 3000


def uniform(random):
    return random.uniform(0, 1, (COUNT, 1))


def grid(random):
    return random.choice(np.geomspace(0.1, 20, 12), (COUNT, 1))


def classes(random):
    return random.integers(2, size=(COUNT, 1)).astype(float)


#: Each table's θ, and its x given θ.
RARELY_EQUAL = {
    "continuous": (uniform, lambda r, t: r.normal(t, 0.1, (COUNT, 3))),
    "counts at continuous θ": (uniform, lambda r, t: r.poisson(3 * t)),
    "one feature of a class": (classes, lambda r, t: r.normal(t)),
    "rounded": (lambda r: uniform(r).round(2), lambda r, t: r.normal(t, 0.3, (COUNT, 5)).round(2)),
    "many counts": (grid, lambda r, t: r.poisson(20 + t, (COUNT, 12))),
    "wide": (classes, lambda r, t: r.normal(t[:, None], 1, (COUNT, 6, 5))),
    "gaps": (classes, lambda r, t: r.normal(t, 1, (COUNT, 2)) * [1, np.nan]),
}
OFTEN_EQUAL = {
    "one count": (grid, lambda r, t: r.poisson(t)),
    "three counts": (grid, lambda r, t: r.poisson(5 + t, (COUNT, 3))),
    "sparse counts": (grid, lambda r, t: r.poisson(t / 100, (COUNT, 60))),
    "counts and their sum": (grid, lambda r, t: r.poisson(t, (COUNT, 2)) @ [[1, 0, 1], [0, 1, 1]]),
    "classes apart": (classes, lambda r, t: r.poisson(2 + 60 * t)),
    "log counts": (classes, lambda r, t: np.log1p(r.poisson(2 + 60 * t))),
    "coins": (grid, lambda r, t: r.random((COUNT, 1)) < t / 25),
    "coarse": (lambda r: uniform(r).round(2), lambda r, t: r.normal(t, 0.3).round(1)),
    "point mass": (classes, lambda r, t: r.normal(t).clip(min=-1 - 9 * t)),
}


def table(name, seed=0):
    random = np.random.default_rng(seed)
    prior, simulate = (RARELY_EQUAL | OFTEN_EQUAL)[name]
    theta = prior(random)
    return Pairs(theta, simulate(random, theta).astype(float))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", RARELY_EQUAL | OFTEN_EQUAL)
def test_independent_pairs_all_count(name, seed):
    assert len(without_copies(table(name, seed))[0]) == COUNT


@pytest.mark.parametrize("name", RARELY_EQUAL | OFTEN_EQUAL)
def test_a_table_written_four_times_counts_once(name):
    pairs = table(name)
    copied = pairs.take(np.random.default_rng(1).permutation(np.tile(np.arange(COUNT), 4)))
    kept = copied.take(without_copies(copied)[0])

    def in_order(pairs):
        rows = np.nan_to_num(np.column_stack([pairs.theta, pairs.x.reshape(len(pairs), -1)]))
        return rows[np.lexsort(rows.T)]

    np.testing.assert_array_equal(in_order(kept), in_order(pairs))


@pytest.mark.parametrize("extra", [30, 3 * COUNT])
@pytest.mark.parametrize("name", RARELY_EQUAL)
def test_rows_copied_at_random_count_once(name, extra):
    rows = np.append(np.arange(COUNT), np.random.default_rng(1).integers(COUNT, size=extra))
    assert without_copies(table(name).take(rows))[0].tolist() == list(range(COUNT))


def test_a_copy_stays_in_the_first_table_that_has_it():
    pairs = table("continuous")
    on_disk = Pairs(pairs.theta[:500], StoredRows(pairs.x, np.arange(500)))
    first, second = without_copies(on_disk, pairs)
    assert (first.tolist(), second.tolist()) == (list(range(500)), list(range(500, COUNT)))


def test_datasets_of_several_sizes():
    random = np.random.default_rng(0)
    sizes = random.integers(1, 4, 300)
    pairs = Pairs(random.random((300, 1)), Datasets(random.random((sizes.sum(), 2)), sizes))
    assert without_copies(pairs.take(np.arange(900) % 300))[0].tolist() == list(range(300))


def test_given_pairs_share_no_copy_between_calibration_and_its_checks():
    theta = np.random.default_rng(0).random((7000, 1))
    pairs = Pairs(theta, theta + 1).take(np.arange(28_000) % 7000)
    given = GivenPairs(pairs, lf.Space({"a": (0, 1)}), 0, own_check=True)
    held = np.concatenate([given.check().theta, given.reserve().theta])
    assert len(np.unique(held)) == len(held) > 0
    assert given.budget == len(held) + given.pairs == 7000
