"""The kinds of x and θ that the neural estimators take."""

import numpy as np
import pytest
import torch
from torch import nn

import lf2i_lightning as lf
from lf2i_lightning import storage
from lf2i_lightning.estimators.flow import Flow
from lf2i_lightning.estimators.flow_matching import FlowMatching
from lf2i_lightning.estimators.odds import Odds
from lf2i_lightning.estimators.predictor import Predictor
from lf2i_lightning.networks.embeddings import DenseEmbedding, PrincipalComponents
from lf2i_lightning.statistics.automatic import choose_statistic
from tests.estimators.fitted import NOISE, SPACE, fit, pairs

LINE = lf.Space({"t": (-5, 5)})


def test_scales_offsets_and_constant_columns_change_nothing():
    theta, x = pairs(1000)
    scale, offset = np.array([1e-9, 1e9]), np.array([0, 1e13])
    moved = lf.Space({"b": (10e-9, 14e-9), "a": (1e13 - 3e9, 1e13 + 3e9)}, ["a"])
    other = x * [1e-9, 7, 1e3] + [0, 0, 1e11]
    mean, covariance = fit(Predictor, SPACE, theta, x).moments(x)
    found = fit(Predictor, moved, theta * scale + offset, other).moments(other)
    scale, offset = scale[::-1], offset[::-1]
    np.testing.assert_allclose((found[0] - offset) / scale, mean, atol=1e-3)
    np.testing.assert_allclose(found[1] / scale / scale[:, None], covariance, atol=1e-3)


def test_heavy_outliers_spoil_only_their_own_rows():
    theta, x = pairs(3000)
    x[::100, 0] *= 1e8
    mean = fit(Predictor, SPACE, theta, x, steps=200).moments(x)[0]
    assert (mean[1::100, 0] - theta[1::100, 1]).std() < 1.3 * NOISE
    assert (abs(mean[:, 0]) <= 3).all()


def test_a_declared_missing_value_gives_back_the_prior_and_any_other_is_refused():
    theta, x = pairs(3000)
    x[::3, 0] = np.nan
    estimator = fit(Predictor, SPACE, theta, x, steps=200, missing=[0])
    sd = estimator.moments([[np.nan, NOISE**2, 12], [0, NOISE**2, 12]])[1][:, 0, 0] ** 0.5
    np.testing.assert_allclose(sd, [6 / 12**0.5, NOISE], rtol=0.15)
    assert np.isnan(estimator.moments([[np.inf, 1, 12], [0, 1, np.nan]])[0]).all()
    with pytest.raises(lf.InputError, match=r"columns \[0\].*missing"):
        fit(Predictor, SPACE, theta, x)


@pytest.mark.parametrize(
    ("count", "dropout", "dropped"), [(500, None, True), (500, 0, False), (5000, None, False)]
)
def test_scarce_pairs_are_trained_with_dropout(count, dropout, dropped):
    theta, x = pairs(count)
    estimator = fit(Predictor, SPACE, theta, x, steps=3, dropout=dropout).train()
    first, second = (estimator.loss(torch.tensor(theta), torch.tensor(x)) for _ in range(2))
    assert (first != second) == dropped


def datasets(count, sizes, seed=0):
    rng = np.random.default_rng(seed)
    theta = rng.uniform(-5, 5, (count, 1))
    return theta, [t + rng.standard_normal((rng.choice(sizes), 1)) for t in theta]


def test_the_odds_of_a_dataset_are_the_sum_of_its_observations():
    estimator = fit(Odds, LINE, *datasets(500, [2, 12]), steps=20, shape=(1,), n=[2, 12])
    x = np.array([[0.3], [1.0], [-2.0]])
    assert estimator.log_odds([1.0], x[None]) == pytest.approx(estimator.log_odds([1.0], x).sum())


def test_datasets_are_refused_by_an_estimator_of_single_observations():
    with pytest.raises(lf.InputError, match="build it with n"):
        Predictor(LINE, (2,)).moments(np.zeros((3, 5, 2)))


def test_an_embedding_of_ones_own_is_trained_saved_and_run_without_its_dropout(tmp_path):
    def embedding():
        return nn.Sequential(nn.Conv1d(2, 4, 3), nn.Dropout(0.05), nn.Flatten(), nn.Linear(12, 4))

    rng = np.random.default_rng(0)
    theta = rng.uniform(-5, 5, (1000, 1))
    x = theta[:, None] + rng.standard_normal((1000, 2, 5))
    estimator = fit(Predictor, LINE, theta, x, steps=150, embedding=embedding()).train()
    mean = estimator.moments(x)[0]
    assert (mean - theta).std() < 0.5
    assert estimator.training
    storage.save(estimator, tmp_path, "own")
    loaded = storage.load(tmp_path, "own", {"embedding": embedding()})
    np.testing.assert_array_equal(loaded.moments(x)[0], mean)


def test_principal_components_find_a_faint_line_under_a_varying_continuum():
    rng, place = np.random.default_rng(0), np.linspace(-1, 1, 200)
    theta = rng.uniform(-5, 5, (2000, 1))
    continuum = rng.normal(100, 30, (2000, 1)) + rng.normal(0, 30, (2000, 1)) * place
    x = rng.normal(continuum + 0.5 * theta * np.exp(-((place / 0.1) ** 2)), 0.1)
    x[0] = 1e6
    embedding = PrincipalComponents((200,), components=8)
    estimator = fit(Predictor, LINE, theta, x, steps=200, embedding=embedding)
    assert (estimator.moments(x[1:])[0] - theta[1:]).std() < 0.4


@pytest.mark.parametrize("kind", [DenseEmbedding, PrincipalComponents])
def test_our_own_embedding_is_saved_whole(kind, tmp_path):
    theta, x = pairs(300)
    estimator = fit(Odds, SPACE, theta, x, steps=5, embedding=kind((3,), 4))
    storage.save(estimator, tmp_path, "odds")
    loaded = storage.load(tmp_path, "odds")
    np.testing.assert_array_equal(loaded.log_odds(theta, x), estimator.log_odds(theta, x))


@pytest.mark.parametrize("embedding", [nn.Linear(7, 2), nn.Flatten(0), len])
def test_an_embedding_that_does_not_fit_is_refused(embedding):
    with pytest.raises(lf.InputError, match=r"from float32 \(N, 3\)"):
        Flow(SPACE, (3,), embedding=embedding)


@pytest.mark.parametrize(
    "option", [{"width": 0}, {"depth": 1.5}, {"bins": -1}, {"dropout": 1}, {"missing": [3]}]
)
def test_a_bad_option_is_refused_by_name(option):
    with pytest.raises(lf.InputError, match=next(iter(option))):
        Flow(SPACE, (3,), **option)


def particles(count):
    """Class k shifts the first column by k; the second measures the energy."""
    rng = np.random.default_rng(0)
    theta = np.column_stack([rng.uniform(0, 10, count), rng.integers(3, size=count)])
    return theta, theta[:, ::-1] + rng.standard_normal((count, 2)) * 0.6


CLASSES = {"energy": (0, 10), "kind": ["e", "mu", "pi"]}
EXACT = torch.tensor([-(((0.8 - k) / 0.6) ** 2) / 2 for k in range(3)]).softmax(0).numpy()


@pytest.mark.parametrize("kind", [Flow, FlowMatching])
@pytest.mark.parametrize("names", [["kind"], ["energy", "kind"]])
def test_categories_get_their_posterior_probabilities_alone_or_jointly(kind, names):
    theta, x = particles(4000)
    space = lf.Space({name: CLASSES[name] for name in names})
    estimator = fit(kind, space, theta[:, -len(names) :], x, steps=120, finish=False, width=32)
    energy = np.linspace(0, 10, 201)
    found = [
        np.trapezoid(np.exp(estimator.log_prob(np.c_[energy, 0 * energy + k], [0.8, 5])), energy)
        if "energy" in names
        else np.exp(estimator.log_prob([k], [0.8, 5]))[0]
        for k in range(3)
    ]
    assert sum(found) == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(found, EXACT, atol=0.08)
    drawn = estimator.sample([0.8, 5], 4000)[0, :, -1]
    np.testing.assert_allclose([(drawn == k).mean() for k in range(3)], found, atol=0.03)
    assert isinstance(choose_statistic(estimator), lf.Posterior)
    with pytest.raises(lf.InputError, match="statistic=posterior"):
        lf.Waldo(estimator)


def test_waldo_takes_a_categorical_nuisance():
    estimator = fit(Flow, lf.Space(CLASSES, ["energy"]), *particles(2000), width=32)
    values = choose_statistic(estimator)(torch.tensor([[1.0, 5]]), torch.tensor([[6.2]]))
    assert values.item() == pytest.approx(4, rel=0.3)
