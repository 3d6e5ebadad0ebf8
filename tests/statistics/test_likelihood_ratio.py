"""ACORE and BFF against closed forms."""

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import norm

import lf2i_lightning as lf
from lf2i_lightning import priors, storage
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.estimators import odds as odds_module
from lf2i_lightning.estimators.odds import Odds
from lf2i_lightning.networks import summit
from tests.estimators.fitted import fit


class Gaussian:
    """x ~ N(θ, sd² C), with unit variances and one correlation."""

    def __init__(self, size, sd=1.0, correlation=0.0):
        covariance = sd**2 * (correlation + (1 - correlation) * torch.eye(size).double())
        self.precision = covariance.inverse()

    def log_odds(self, theta, x):
        return -((x - theta) @ self.precision * (x - theta)).sum(1) / 2 + x.sin().sum(1)


def box(size, interest=None):
    return lf.Space({f"t{i}": (-10, 10) for i in range(size)}, interest)


def data(size, sd, n=1):
    rng = np.random.default_rng(0)
    theta = rng.uniform(-2, 2, (30, size))
    x = torch.tensor(theta[:, None] + sd * rng.standard_normal((30, n, size)))
    return torch.tensor(theta), x, x.mean(1)


@pytest.mark.parametrize(("size", "n"), [(1, 1), (1, 100), (2, 1), (2, 10), (4, 1)])
@pytest.mark.parametrize("sd", [1, 0.01])
def test_both_match_the_gaussian_however_sharp(size, n, sd):
    theta, x, mean = data(size, sd, n)
    exact = n * ((mean - theta) / sd).square().sum(1) / 2
    acore = lf.ACORE(Gaussian(size, sd), box(size))
    torch.testing.assert_close(acore(x, theta), exact, atol=1e-4, rtol=0)
    torch.testing.assert_close(acore.estimate(acore.summarize(x)), mean, atol=1e-2 * sd, rtol=0)
    evidence = size * np.log(sd * (2 * np.pi / n) ** 0.5 / 20)
    found = lf.BFF(Gaussian(size, sd), box(size))(x, theta)
    torch.testing.assert_close(found, exact + evidence, atol=0.02, rtol=0)


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("sd", [1, 0.03])
def test_correlated_nuisances_are_profiled_and_averaged(size, sd):
    theta, x, mean = data(size, sd)
    model, space = Gaussian(size, sd, correlation=0.8), box(size, ["t1"])
    exact = ((mean - theta)[:, 1] / sd).square() / 2
    torch.testing.assert_close(lf.ACORE(model, space)(x, theta[:, 1:2]), exact, atol=1e-3, rtol=0)
    exact += np.log(sd * (2 * np.pi) ** 0.5 / 20)
    torch.testing.assert_close(lf.BFF(model, space)(x, theta[:, 1:2]), exact, atol=0.02, rtol=0)


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("sd", [1, 0.05])
def test_a_peak_at_or_beyond_a_face_is_cut_there(size, sd):
    beyond = np.array([-1, 0, 1, 3.0])
    x = torch.zeros(4, size).double()
    x[:, 0] = 10 + sd * torch.tensor(beyond)
    theta = torch.eye(size).double()[:1].expand(4, -1) * 10
    acore = lf.ACORE(Gaussian(size, sd), box(size))(x, theta)
    np.testing.assert_allclose(acore, [0.5, 0, 0, 0], atol=1e-4)
    exact = beyond**2 / 2 + norm.logsf(beyond) + size * np.log(sd * (2 * np.pi) ** 0.5 / 20)
    np.testing.assert_allclose(lf.BFF(Gaussian(size, sd), box(size))(x, theta), exact, atol=0.15)


def test_bff_averages_over_its_prior_and_the_nuisances_share_of_it(tmp_path):
    theta, x, mean = data(2, 1)
    statistic = lf.BFF(Gaussian(2), box(2, ["t0"]), priors.Normal(0, 2))
    exact = norm.logpdf(mean[:, 0], 0, 5**0.5) - norm.logpdf(mean[:, 0], theta[:, 0])
    np.testing.assert_allclose(statistic(x, theta[:, :1]), exact, atol=0.02)
    storage.save(statistic, tmp_path, "bff")
    loaded = storage.load(tmp_path, "bff", {"estimator": Gaussian(2)})
    assert torch.equal(loaded(x, theta[:, :1]), statistic(x, theta[:, :1]))


def test_a_categorical_nuisance_is_enumerated():
    theta, x, mean = data(2, 1)
    space = lf.Space({"kind": ["a", "b", "c"], "t": (-10, 10)}, ["t"])
    exact = (mean - theta)[:, 1].square() / 2
    torch.testing.assert_close(lf.ACORE(Gaussian(2), space)(x, theta[:, 1:]), exact)
    exact += np.log((2 * np.pi) ** 0.5 / 20)
    torch.testing.assert_close(
        lf.BFF(Gaussian(2), space)(x, theta[:, 1:]), exact, atol=1e-4, rtol=0
    )


def test_a_likelihood_with_cliffs_and_two_modes_is_not_overshot():
    class Folded:
        def log_odds(self, theta, x):
            return ((theta.abs() - x).abs() < 2).double().log()[:, 0]

    x, theta = torch.tensor([[5.0], [5.0]]).double(), torch.tensor([[-4.0], [0.0]]).double()
    inside, outside = lf.ACORE(Folded(), box(1))(x, theta)
    assert inside == 0
    assert 1e6 < outside < np.inf
    assert lf.BFF(Folded(), box(1))(x, theta)[0].exp() == pytest.approx(0.4, abs=0.05)


def test_learned_odds_match_the_gaussian_for_any_n():
    rng = np.random.default_rng(0)
    labels = rng.uniform(-10, 10, (20_000, 1))
    odds = fit(Odds, box(1), labels, labels + rng.standard_normal(labels.shape), steps=250)
    for n in (1, 10):
        theta, x, mean = data(1, 1, n)
        exact = n * (mean - theta)[:, 0].square() / 2
        grid = -n * (mean - torch.linspace(-10, 10, 2000)).square() / 2
        evidence = torch.tensor(logsumexp(grid, 1) - np.log(2000))
        assert (lf.ACORE(odds)(x, theta) - exact).abs().mean() < 0.1
        assert (lf.BFF(odds)(x, theta) - exact - evidence).abs().mean() < 0.1


def test_a_learned_profile_stands_in_only_where_it_agrees_with_the_search(monkeypatch, tmp_path):
    monkeypatch.setattr(summit, "_STEPS", 100)
    rng, space = np.random.default_rng(0), box(2, ["t1"])
    labels = rng.uniform(-10, 10, (3500, 2))
    mixing = np.array([[1, 0.8], [0, 0.6]])
    x = labels + 0.3 * rng.standard_normal(labels.shape) @ mixing
    odds = fit(Odds, space, labels, x, steps=5, width=16, rank=4)
    x, theta = torch.tensor(x[:100]), torch.tensor(labels[:100, 1:])
    statistics = [kind(odds) for kind in (lf.ACORE, lf.BFF)]
    learned = [each(x, theta) for each in statistics]
    storage.save(statistics[0], tmp_path, "acore")
    assert torch.equal(storage.load(tmp_path, "acore")(x, theta), learned[0])
    datasets = x[:, None].repeat(1, 7, 1)
    of_unseen_size = statistics[0](datasets, theta)
    for each in odds.summits:
        each.judge(torch.ones(10, 2))
    assert torch.equal(statistics[0](datasets, theta), of_unseen_size)
    for statistic, values in zip(statistics, learned, strict=True):
        assert 0 < (values - statistic(x, theta)).abs().median() < 0.15


def test_whole_datasets_correct_what_n_would_magnify(monkeypatch):
    monkeypatch.setattr(odds_module, "_SHARPENING", 100)
    rng = np.random.default_rng(0)
    labels = rng.uniform(-10, 10, (600, 1))
    x = rng.normal(labels[:, None], 3, (600, 300, 1))
    odds = fit(Odds, box(1), labels, x, 1, shape=[1], finish=False, n=[300], width=16)

    odds.backbone.base[0] += 0.08  # a sixth of one observation's noise

    def at_truth():
        return lf.ACORE(odds)(torch.tensor(x), torch.tensor(labels)).mean()

    assert at_truth() > 2
    with seeded(0):
        odds.finish(lf.Pairs(labels, x), None)
    assert at_truth() < 0.8  # ½ for the exact likelihood
