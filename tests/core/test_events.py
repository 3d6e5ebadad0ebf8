import numpy as np
import pandas as pd
import pytest
import torch

import lf2i_lightning as lf
from lf2i_lightning.core.copies import without_copies
from lf2i_lightning.core.events import as_events, join, read_events
from lf2i_lightning.core.pairs import as_observations, column_names

A, B = [[1.0, 2.0], [3.0, 4.0]], [[5.0, 6.0]]
NAMES = ["m", "pt"]


def listed(x):
    return [dataset.tolist() for dataset in x]


@pytest.mark.parametrize(
    "x",
    [
        [A, [], B],
        (np.array(A, np.float32), np.zeros(0), np.array(B, int)),
        [torch.tensor(A), torch.zeros(0, 2), torch.tensor(B).double().requires_grad_()],
        np.array([np.array(A), np.zeros((0, 2)), np.array(B)], object),
        [pd.DataFrame(each, columns=NAMES)[NAMES[::-1]] for each in (A, [], B)],
        [{"pt": [2, 4], "m": [1, 3]}, {"m": [], "pt": []}, {"m": 5, "pt": [6], "other": 0}],
        {"pt": [[2, 4], [], [6]], "m": [[1, 3], [], [5]]},
    ],
)
def test_datasets_are_the_same_in_any_container(x):
    assert listed(as_events(x, (2,), NAMES)) == [A, [], B]


@pytest.mark.parametrize(
    ("x", "shape", "sizes"),
    [
        (np.zeros((5, 2)), (2,), [5]),
        (np.zeros((3, 5, 2)), (2,), [5, 5, 5]),
        (np.zeros(4), (), [4]),
        (np.zeros(4), (1,), [4]),
        (np.zeros((0, 2)), (2,), [0]),
        ([np.zeros(4), np.zeros(1)], (1,), [4, 1]),
        ([[]], (2,), [0]),
        ([], (2,), []),
    ],
)
def test_an_array_of_events_is_one_dataset(x, shape, sizes):
    found = as_events(x, shape)
    assert (found.sizes.tolist(), found.shape[2:]) == (sizes, shape)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([np.zeros((2, 3))], r"shape \(n, 2\)"),
        ([np.zeros((2, 2)), np.zeros((2, 3))], "not in their columns"),
        ([A, 1.0], "single numbers"),
        ({"m": [[1], []], "pt": [[1], [2]]}, "differ in length"),
        ({"m": [[1], []]}, r"lacks the columns \['pt'\]"),
    ],
)
def test_bad_datasets_are_refused(x, message):
    with pytest.raises(lf.InputError, match=message):
        as_events(x, (2,), NAMES)


def test_a_value_of_the_whole_dataset_is_repeated_for_each_event():
    x, names = read_events({"p": [A, B], "control": np.array([7, 8])})
    assert names == ["p[0]", "p[1]", "control"]
    assert listed(x) == [[[1, 2, 7], [3, 4, 7]], [[5, 6, 8]]]


@pytest.mark.parametrize("seed", range(3))
def test_rows_blocks_and_descriptions_agree_with_the_list(seed):
    rng = np.random.default_rng(seed)
    datasets = [rng.random((n, 2)) for n in rng.poisson(10 ** rng.uniform(-1, 2.5, 60))]
    x, rows = as_events(datasets), rng.integers(60, size=40)
    assert listed(join([x[rows], x[5:9]])) == listed([datasets[i] for i in [*rows, 5, 6, 7, 8]])
    assert sorted(np.concatenate(x.blocks())) == list(range(60))
    for found, each in zip(x.description(), datasets, strict=True):
        parts = (how(each, 0) for how in (np.mean, np.std, np.min, np.max))
        np.testing.assert_allclose(
            found, np.r_[len(each), *parts] if len(each) else [0] + [np.nan] * 8
        )


def test_empty_datasets_at_one_theta_are_no_copies_but_a_repeated_table_is():
    rng = np.random.default_rng(0)
    theta = np.r_[rng.random(500), np.full(300, 0.5)][:, None]
    x = as_events([rng.random(n) for n in rng.poisson(theta[:, 0])])
    assert len(without_copies(lf.Pairs(theta, x))[0]) == 800
    twice = lf.Pairs(theta[:500], x[:500]).take(np.arange(1000) % 500)
    assert len(without_copies(twice)[0]) == 500


def test_a_dict_of_arrays_of_different_shapes_is_matched_by_name():
    x = {"image": np.arange(8.0).reshape(2, 2, 2), "time": [8, 9]}
    names = column_names(x)
    assert names == ["image[0]", "image[1]", "image[2]", "image[3]", "time"]
    assert as_observations(dict(reversed(x.items())), names)[1].tolist() == [4, 5, 6, 7, 9]
    assert as_observations({"time": 9, "image": x["image"][1]}, names).tolist() == [[4, 5, 6, 7, 9]]
    with pytest.raises(lf.InputError, match="image must hold 4 numbers"):
        as_observations({"time": 9, "image": np.zeros(3)}, names)
