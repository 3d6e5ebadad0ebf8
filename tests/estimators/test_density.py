"""Densities, draws and moments describe one law, and it is the posterior."""

import numpy as np
import pytest
import torch

import lf2i_lightning as lf
from lf2i_lightning.estimators.flow import Flow
from lf2i_lightning.estimators.flow_matching import FlowMatching
from lf2i_lightning.estimators.predictor import Predictor
from lf2i_lightning.tasks.on_off import OnOff
from tests.estimators.fitted import fit

COUNTS = [93, 81]


def on_off(kind):
    task, rng = OnOff(), np.random.default_rng(0)
    theta = task.space.from_unit(rng.random((30_000, 2)))
    return fit(kind, task.space, theta, task.draw(theta, rng), steps=450)


@pytest.fixture(scope="module", params=[Flow, FlowMatching])
def density(request):
    return on_off(request.param)


def assert_exact_moments(estimator):
    mean, covariance = estimator.moments(COUNTS)
    assert mean[0, 0] == pytest.approx(1.093, abs=0.05)
    assert covariance[0, 0, 0] ** 0.5 == pytest.approx(0.686, rel=0.05)
    assert mean[0, 1] == pytest.approx(1.137, abs=0.015)
    assert covariance[0, 0, 1] < 0


def test_a_density_has_the_exact_moments_of_on_off(density):
    assert_exact_moments(density)


def test_the_predictor_has_the_exact_moments_of_on_off():
    assert_exact_moments(on_off(Predictor))


def test_the_marginal_density_is_normalised_and_is_that_of_the_draws(density):
    mu = np.linspace(0, 5, 501)
    values = np.exp(density.log_prob(mu, COUNTS))
    assert np.trapezoid(values, mu) == pytest.approx(1, abs=0.02)
    draws = density.sample(COUNTS, 20_000)[0]
    assert density.space.holds(draws).all()
    for edge in (30, 100, 200):
        below = np.trapezoid(values[: edge + 1], mu[: edge + 1])
        assert (draws[:, 0] < mu[edge]).mean() == pytest.approx(below, abs=0.02)
    np.testing.assert_allclose(np.cov(draws.T), density.moments(COUNTS)[1][0], rtol=0.1)
    assert (density.log_prob([-0.1, 5.1], COUNTS) == -np.inf).all()


def test_draws_follow_their_seed(density):
    first, again, other = (density.sample([COUNTS] * 2, 5, seed) for seed in (1, 1, 2))
    assert first.shape == (2, 5, 2)
    assert (first == again).all()
    assert (first != other).all()
    assert (first[0] != first[1]).all()


def test_the_posterior_statistic_refuses_parameters_that_the_density_leaves_out(density):
    with pytest.raises(lf.InputError, match=r"interest=\['mu', 'nu'\]"):
        lf.Posterior(density, lf.Space(density.space.bounds))


def test_waldo_tests_other_parameters_with_the_same_estimator(density):
    mean, covariance = density.moments(COUNTS)
    x, offset = torch.tensor([COUNTS]).double(), mean[0] - [2, 1]
    joint = lf.Waldo(density, lf.Space(density.space.bounds, ["nu", "mu"]))
    expected = offset @ np.linalg.solve(covariance[0], offset)
    assert joint(x, torch.tensor([[1.0, 2]])).item() == pytest.approx(expected, rel=1e-6)
    alone = lf.Waldo(density)(x, torch.tensor([[2.0]]))
    assert alone.item() == pytest.approx(offset[0] ** 2 / covariance[0, 0, 0], rel=1e-5)


def test_beyond_a_narrow_prior_the_moments_follow_the_closed_form():
    rng = np.random.default_rng(0)
    theta = rng.normal(0, 1, (8000, 1))
    x = theta + 0.5 * rng.standard_normal(theta.shape)
    mean, variance = fit(Flow, lf.Space({"t": (-10, 10)}), theta, x).moments([-10.0, 10.0])
    np.testing.assert_allclose(mean[:, 0], [-8, 8], atol=0.3)
    np.testing.assert_allclose(variance[:, 0, 0] ** 0.5, 0.2**0.5, rtol=0.3)
