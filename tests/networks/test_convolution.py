import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lf2i_lightning import storage
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import Pairs
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.flow import Flow
from lf2i_lightning.estimators.flow_matching import FlowMatching
from lf2i_lightning.estimators.predictor import Predictor
from lf2i_lightning.networks.convolution import ResidualCNN
from tests.networks.descent import trained

SPACE = Space({"place": (0.2, 0.8)})


def blobs(shape, count, seed):
    """Noisy grids with a blob whose place along the last axis is θ."""
    rng = np.random.default_rng(seed)
    theta = rng.uniform(0.2, 0.8, (count, 1))
    line = np.exp(-(((np.linspace(0, 1, shape[-1]) - theta) / 0.1) ** 2))
    x = line.reshape(count, *[1] * (len(shape) - 1), -1) + rng.normal(0, 0.3, (count, *shape))
    return Pairs(theta, x)


def prepared(x, **options):
    with seeded(0):
        network = ResidualCNN(x.shape[1:], **options)
    network.prepare(x)
    return network


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        (Predictor, (45,)),
        (Predictor, (7, 12)),
        (Predictor, (3, 3, 10)),
        (Flow, (24,)),
        (FlowMatching, (24,)),
    ],
)
def test_estimators_learn_spectra_images_and_volumes_through_it(tmp_path, kind, shape):
    with seeded(0):
        estimator = kind(SPACE, shape, embedding=ResidualCNN(shape, channels=6), width=32)
        trained(estimator, blobs(shape, 2000, 0), steps=90)
    fresh = blobs(shape, 200, 1)
    if kind is Predictor:
        assert np.std(estimator.moments(fresh.x)[0] - fresh.theta) < 0.35 * fresh.theta.std()
    else:
        assert np.std(estimator.sample(fresh.x, 8).mean(1) - fresh.theta) < 0.5 * fresh.theta.std()
    storage.save(estimator, tmp_path, "estimator")
    again = storage.load(tmp_path, "estimator")
    np.testing.assert_array_equal(again.moments(fresh.x)[0], estimator.moments(fresh.x)[0])


@settings(max_examples=15)
@given(st.lists(st.integers(1, 19), min_size=1, max_size=3), st.integers(1, 3), st.integers(0, 3))
def test_any_grid_is_read_whole_and_a_row_at_a_time(grid, planes, extras):
    x = np.random.default_rng(0).normal(size=(6, planes * np.prod(grid) + extras))
    network = prepared(x, grid=grid, planes=planes, channels=4)
    torch.nn.init.ones_(network.head.weight)
    x = torch.tensor(x, dtype=torch.float32)
    output = network(x)
    assert output.shape == (6, network.width) and output.isfinite().all()
    torch.testing.assert_close(network(x[2:3]), output[2:3], atol=1e-4, rtol=1e-4)
    x[:, -1 - extras] += 1  # the last cell, which lies in a padded patch
    assert (network(x) != output).any(1).all()


def test_with_features_it_starts_from_them_alone():
    x = np.random.default_rng(0).normal(size=(50, 67))
    network, other_cells = prepared(x, grid=(8, 8)), np.hstack([x[::-1, :64], x[:, 64:]])
    output = network(torch.tensor(x))
    assert torch.equal(output, network(torch.tensor(other_cells)))
    assert torch.linalg.matrix_rank(output) == 3


@pytest.mark.parametrize(("scale", "offset"), [(1e-17, 0), (1e12, 0), (1, 1e9)])
def test_the_units_of_x_do_not_matter(scale, offset):
    x = blobs((6, 9), 101, 0).x
    moved = scale * x + offset
    torch.testing.assert_close(
        prepared(moved)(torch.tensor(moved)), prepared(x)(torch.tensor(x)), atol=1e-3, rtol=1e-3
    )


def test_empty_constant_and_missing_cells_give_finite_outputs():
    x = blobs((6, 9), 40, 0).x
    x[:, 0], x[:, 1], x[::3, 2] = 5, np.nan, np.nan
    for rows in (x, np.zeros_like(x)):
        assert prepared(rows)(torch.tensor(rows)).isfinite().all()


def test_mixed_precision_gives_nearly_the_same_float32():
    x = blobs((4, 5, 6), 20, 0).x
    network, x = prepared(x), torch.tensor(x, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = network(x)
    torch.testing.assert_close(mixed, network(x), atol=0.05, rtol=0.05)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 3, 4, 5), {}, "one, two or three sizes"),
        ((30,), {"grid": (6, 6)}, "can't read"),
        ((6, 6), {"patch": (2,)}, "each axis"),
        ((6, 6), {"channels": 0}, "positive whole"),
        ((6, 6), {"growth": 0.5}, "growth"),
    ],
)
def test_impossible_options_are_refused(shape, options, message):
    with pytest.raises(InputError, match=message):
        ResidualCNN(shape, **options)
