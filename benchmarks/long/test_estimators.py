"""What the estimators learn, against exact answers."""

import numpy as np
import pytest
import torch

import lf2i_lightning as lf
from lf2i_lightning.estimators.flow import Flow
from lf2i_lightning.estimators.flow_matching import FlowMatching
from lf2i_lightning.estimators.odds import Odds
from lf2i_lightning.estimators.predictor import Predictor
from lf2i_lightning.networks.embeddings import DenseEmbedding
from lf2i_lightning.statistics.automatic import choose_statistic
from tests.estimators.fitted import fit
from tests.estimators.test_inputs import CLASSES, EXACT, LINE, datasets, particles
from tests.unbinned import RATE, log_likelihood, pairs


@pytest.mark.parametrize("kind", [Predictor, Flow, FlowMatching])
def test_one_training_serves_every_size_of_dataset_in_any_order(kind):
    options = {"shape": (1,), "n": [1, 4, 16], "width": 32}
    estimator = fit(kind, LINE, *datasets(2000, [1, 4, 16]), steps=150, **options)
    x = [np.linspace(-1, 1, n)[:, None] * 1.5 * (n > 1) + 0.5 for n in (16, 1, 4)]
    mean, variance = estimator.moments(x)
    np.testing.assert_allclose(variance[:, 0, 0] ** 0.5, [0.25, 1, 0.5], rtol=0.2)
    np.testing.assert_allclose(mean[:, 0], 0.5, atol=0.2)
    np.testing.assert_allclose(estimator.moments(x[0][None, ::-1])[0], mean[:1], atol=1e-5)


def test_odds_rank_categories_by_their_likelihood():
    estimator = fit(Odds, lf.Space(CLASSES, ["kind"]), *particles(4000), steps=100, width=32)
    statistic, labels = choose_statistic(estimator), torch.arange(3.0).double()[None, :, None]
    values = statistic.score(statistic.summarize(torch.tensor([[0.8, 5]]))[:, None], labels)[0]
    np.testing.assert_allclose(values, np.log(EXACT.max() / EXACT), atol=0.35)


@pytest.mark.parametrize("kind", [Flow, FlowMatching])
def test_a_lost_sign_gives_two_modes(kind):
    rng = np.random.default_rng(0)
    theta = rng.uniform(-2, 2, (5000, 1))
    x = abs(theta) + 0.2 * rng.standard_normal(theta.shape)
    estimator = fit(kind, lf.Space({"t": (-2, 2)}), theta, x, steps=250, finish=False)
    left, middle, right = np.exp(estimator.log_prob([-1, 0, 1], [1.0]))
    assert min(left, right) > 0.65  # exactly, 1.0
    assert middle < 0.1


def test_the_posterior_mean_is_near_the_exact_one_with_missing_marks_and_an_embedding():
    theta, x = pairs(2000)
    for dataset in x[::2]:
        dataset[:1, 1] = np.nan
    options = {"shape": (-1, 2), "missing": [1], "embedding": DenseEmbedding((2,), 4, (8,))}
    estimator, x = fit(Predictor, RATE, theta, x, steps=200, width=32, **options), pairs(100, 1)[1]
    grid = torch.linspace(0.2, 6, 200).double()[:, None]
    exact = [log_likelihood(torch.tensor(each)[None], grid).softmax(0) @ grid for each in x]
    assert (estimator.moments(x)[0] - np.array(exact)).std() < 0.25
    assert lf.Waldo(estimator).accepts_missing() == (1,)
