import json
import os
import sys

import numpy as np
import pytest
import torch

from lf2i_lightning import storage
from lf2i_lightning.core.errors import InputError, RunError
from lf2i_lightning.core.pairs import Datasets, Pairs
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.boosting import xgboost
from lf2i_lightning.estimators.xgboost import BoostedMoments

LINE = Space({"a": (-10, 10)})
PLANE = Space({"a": (-20, 20), "b": (-4000, 4000)}, interest=["b"])


def fitted(space, theta, x, shape=None, **options):
    estimator, pairs = BoostedMoments(space, shape or x.shape[1:], **options), Pairs(theta, x)
    rows = np.arange(len(theta))
    estimator.prepare(pairs)
    estimator.finish(pairs.take(rows[10:]), pairs.take(rows[:10]))
    return estimator


def known_moments(x):
    """Of (a, b): the sd of a, and their correlation, switch with the sign of a column."""
    sd = np.column_stack([np.where(x[:, 0] > 0, 2.0, 0.5), np.full(len(x), 100.0)])
    correlation = np.where(x[:, 1] > 0, 0.9, -0.5)[:, None, None] * (1 - np.eye(2)) + np.eye(2)
    return np.column_stack([3 * x[:, 1], 500 * x[:, 0]]), sd[:, None] * correlation * sd[..., None]


@pytest.fixture(scope="module")
def plane():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (5000, 2))
    mean, covariance = known_moments(x)
    theta = mean + (np.linalg.cholesky(covariance) @ rng.normal(size=(len(x), 2, 1)))[..., 0]
    return fitted(PLANE, theta, x, learning_rate=0.2)


def test_it_learns_a_mean_and_a_covariance_that_vary_with_x(plane):
    x = np.random.default_rng(1).uniform(-1, 1, (2000, 2))
    mean, covariance = plane.moments(x)
    true_mean, true = (np.flip(one, range(1, one.ndim)) for one in known_moments(x))  # b first
    sd, true_sd = (np.sqrt(one.diagonal(0, 1, 2)) for one in (covariance, true))
    assert (np.median(abs(mean - true_mean) / true_sd, 0) < 0.2).all()
    assert (np.median(abs(sd / true_sd - 1), 0) < 0.12).all()
    assert np.median(abs(covariance[:, 0, 1] / sd.prod(1) - true[:, 0, 1] / true_sd.prod(1))) < 0.08
    assert (np.linalg.eigvalsh(covariance) > 0).all()


def test_it_is_saved_whole_and_restored_from_a_state_dict(tmp_path, plane):
    storage.save(plane, tmp_path, "estimator")
    torch.save(plane.state_dict(), tmp_path / "state.pt")
    fresh = BoostedMoments(PLANE, (2,))
    x = np.random.default_rng(1).uniform(-1, 1, (50, 2))
    with pytest.raises(RunError, match="not fitted"):
        fresh.moments(x)
    fresh.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    for again in (storage.load(tmp_path, "estimator"), fresh):
        for ours, theirs in zip(plane.moments(x), again.moments(x), strict=True):
            np.testing.assert_array_equal(ours, theirs)


def test_an_invalid_row_gets_nan_and_spares_the_others(plane):
    x = np.array([[0.5, 0.5], [np.nan, 0], [0, np.inf]])
    mean, covariance = plane.moments(x)
    assert np.isnan(mean[1:]).all() and np.isnan(covariance[1:]).all()
    np.testing.assert_array_equal(mean[:1], plane.moments(x[:1])[0])
    assert plane.moments(x[:0])[1].shape == (0, 2, 2)


def test_the_variance_is_out_of_sample_even_when_the_trees_overfit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 6))
    theta = (np.sin(3 * x).sum(1) + rng.normal(size=len(x)))[:, None]
    estimator = fitted(LINE, theta[:600], x[:600], depths=[9], learning_rate=0.3)
    mean, covariance = estimator.moments(x)
    squares = (mean - theta)[:, 0] ** 2 / covariance[:, 0, 0]
    assert squares[:600].mean() < 0.4 and 0.65 < squares[600:].mean() < 1.3


def test_cross_validation_deepens_the_trees_only_for_an_interaction():
    rng = np.random.default_rng(0)
    x = rng.choice([0.0, 1.0], (1500, 4))
    noise = rng.normal(0, 0.1, len(x))
    tuning = [
        fitted(LINE, (signal + noise)[:, None], x, depths=[1, 4], trees=80).tuning()["mean 0"]
        for signal in (0, 3 * x.prod(1))
    ]
    assert tuning[0]["trees"] < 15 < tuning[1]["trees"] and tuning[1]["depth"] == 4


def test_means_do_not_tie_even_where_they_level_off():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(1000, 1))
    mean = fitted(LINE, np.minimum(x, 1) + rng.normal(0, 0.3, x.shape), x).moments(x)[0]
    assert len(np.unique(mean)) > 990 and abs(mean - np.minimum(x, 1)).mean() < 0.06


def test_units_offsets_and_constant_columns_do_not_matter():
    rng = np.random.default_rng(0)
    theta = rng.uniform(-10, 10, (600, 1))
    x = (theta + rng.normal(size=theta.shape)).round(2)
    moved = np.hstack([x + 1e9, np.ones_like(x)])
    plain = fitted(LINE, theta, x, trees=40).moments(x)
    tiny = fitted(Space({"a": (-1e-8, 1e-8)}), 1e-9 * theta, moved, trees=40).moments(moved)
    np.testing.assert_allclose(1e9 * tiny[0], plain[0], atol=1e-3)
    np.testing.assert_allclose(1e18 * tiny[1], plain[1], rtol=1e-2)


def test_a_missing_value_widens_the_variance():
    rng = np.random.default_rng(0)
    theta = rng.uniform(-10, 10, (1000, 1))
    x = np.where(rng.random(theta.shape) < 0.3, np.nan, theta + rng.normal(size=theta.shape))
    variance = fitted(LINE, theta, x, missing=[0]).moments([[np.nan], [0.0]])[1].ravel()
    assert variance[0] == pytest.approx(400 / 12, rel=0.25) and variance[1] < 2.5
    with pytest.raises(InputError, match="declare `missing`"):
        fitted(LINE, theta, x)


def test_larger_datasets_give_smaller_variances_in_any_order():
    rng = np.random.default_rng(0)
    theta, sizes = rng.uniform(-10, 10, (1200, 1)), np.resize([1, 16], 1200)
    values = rng.normal(np.repeat(theta, sizes, 0), 2)
    estimator = fitted(LINE, theta, Datasets(values, sizes), (1,), n=[1, 16], depths=[3])
    one, many = (rng.normal(0, 2, (200, n, 1)) for n in (1, 16))
    assert np.median(estimator.moments(one)[1]) == pytest.approx(4, rel=0.35)
    assert np.median(estimator.moments(many)[1]) == pytest.approx(0.25, rel=0.6)
    assert estimator.moments(many[:, ::-1])[0] == pytest.approx(estimator.moments(many)[0])
    assert estimator.moments(many[:0])[0].shape == (0, 1)


def test_a_parameter_that_x_settles_keeps_a_positive_variance():
    theta = np.resize([[-10.0], [10.0]], (200, 1))
    mean, covariance = fitted(LINE, theta, theta, depths=[2], learning_rate=1).moments(theta)
    assert mean == pytest.approx(theta, abs=1e-3) and (covariance > 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (51_228,)}, "use estimator=cnn"),
        ({"embedding": torch.nn.Identity()}, "can't train an embedding"),
        ({"folds": 1}, "two or more folds"),
        ({"depths": []}, "positive integer"),
        ({"learning_rate": 0}, "learning_rate"),
    ],
)
def test_impossible_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        BoostedMoments(LINE, **{"shape": (2,)} | options)


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(InputError, match=r"lf2i-lightning\[xgboost\]"):
        BoostedMoments(LINE, (2,))


def test_on_macos_xgboost_starts_no_threads(monkeypatch, tmp_path):
    xgboost()
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS")
    x = np.linspace(-1, 1, 100)[:, None]
    estimator = fitted(LINE, x, x, trees=2)
    storage.save(estimator, tmp_path, "estimator")
    for each in (estimator, storage.load(tmp_path, "estimator")):
        for booster in each.boosters.values():
            assert json.loads(booster.save_config())["learner"]["generic_param"]["nthread"] == "1"
    assert os.environ["OMP_NUM_THREADS"] == "1"


def test_a_missing_openmp_runtime_is_named(monkeypatch, tmp_path):
    (tmp_path / "xgboost.py").write_text("raise ValueError('not loaded: @rpath/libomp.dylib')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "xgboost", raising=False)
    with pytest.raises(InputError, match="brew install libomp"):
        BoostedMoments(LINE, (1,))


def test_trees_that_this_xgboost_reads_otherwise_are_refused(plane):
    booster = plane.boosters["mean 0"].copy()
    booster.set_param("base_score", 0.5)  # an older release may fall back on its default
    booster.save_config()
    raw = torch.frombuffer(booster.save_raw("ubj"), dtype=torch.uint8)
    with pytest.raises(InputError, match="misreads"):
        BoostedMoments(PLANE, (2,)).set_extra_state({"mean 0": raw})
