"""Every estimator and statistic on logarithmic, periodic, integer and constrained parameters."""

from functools import cache

import numpy as np
import pytest
import torch

import lf2i_lightning as lf
from lf2i_lightning import storage
from lf2i_lightning.diagnostics.health import estimates_of
from lf2i_lightning.estimators.compressed import CompressedMixture
from lf2i_lightning.estimators.flow import Flow
from lf2i_lightning.estimators.predictor import Predictor
from lf2i_lightning.priors import as_prior
from lf2i_lightning.statistics.acore import ACORE
from lf2i_lightning.statistics.automatic import choose_statistic
from lf2i_lightning.statistics.bff import BFF
from lf2i_lightning.statistics.waldo import Waldo
from tests.estimators.fitted import ESTIMATORS, brief_distilling, fit

TURN = 2 * np.pi
SPACE = lf.Space(
    {"k": (1, 8), "flux": (1e-3, 1e3), "phase": (0, TURN)},
    interest=["phase", "flux"],
    log=["flux"],
    periodic=["phase"],
    integer=["k"],
)
LEARNERS = [kind for kind in ESTIMATORS if kind.__name__ != "Columns"]


def simulate(theta, seed=0):
    k, flux, phase = theta.T
    noise = 0.2 * np.random.default_rng(seed).standard_normal((4, len(theta)))
    x = [k + noise[0], flux * np.exp(noise[1]), np.cos(phase) + noise[2], np.sin(phase) + noise[3]]
    return np.column_stack(x)


@cache
def fitted(kind):
    theta = as_prior(None, SPACE).sample(2000)
    options = {"width": 24, "depth": 2} if kind.trainable else {"depths": [3], "trees": 40}
    needs_moments = kind.__name__ not in ("Flow", "CompressedMixture")
    with brief_distilling():
        return fit(kind, SPACE, theta, simulate(theta), steps=120, finish=needs_moments, **options)


@pytest.mark.parametrize("kind", LEARNERS)
def test_no_statistic_has_a_seam_or_a_favourite_decade(kind):
    test = choose_statistic(fitted(kind), prefer_posterior=kind is Flow)
    truth = np.array([[3, flux, 0] for flux in (1e-2, 1e2)]).repeat(20, 0)
    x = torch.tensor(simulate(truth, seed=1))

    def at(phase, factor=1):
        theta = np.column_stack([np.full(40, phase), factor * truth[:, 1]])
        return test(x, torch.tensor(theta)).numpy()

    np.testing.assert_allclose(at(0), at(TURN), atol=1e-3)
    for wrong in (at(1.5), at(TURN - 1.5), at(0, 8), at(0, 1 / 8)):
        assert np.median((wrong - at(0)).reshape(2, 20), 1).min() > 2


def test_pulls_are_taken_on_the_estimators_own_axes():
    theta = as_prior(None, SPACE).sample(2000, seed=1)
    found = estimates_of(fitted(Predictor), SPACE, lf.Pairs(theta, simulate(theta, seed=1)))
    for estimates in found.values():
        assert abs(estimates.pulls).max() < 6 and 0.5 < estimates.pulls.std() < 1.2


def test_a_density_is_one_of_the_physical_values():
    flow, x = fitted(Flow), simulate(np.array([[3, 0.05, 0.1]]))
    grid = np.stack(np.meshgrid(np.linspace(0, TURN, 200, False), np.linspace(1e-3, 0.5, 300)), -1)
    density = np.exp(flow.log_prob(grid.reshape(-1, 2), x))
    assert density.mean() * TURN * 0.5 == pytest.approx(1, abs=0.03)
    phase, _, k = flow.sample(x, 500)[0].T
    assert set(k) <= {1, 2, 3, 4, 5} and np.cos(phase).mean() > 0.8
    assert 0.05 < (phase > np.pi).mean() < 0.95


def test_an_undeclared_range_over_decades_is_learned_on_its_logarithm(tmp_path):
    space, rng = lf.Space({"a": (1e-3, 1e3)}), np.random.default_rng(0)
    theta = 10 ** rng.uniform(-3, 3, (2000, 1))
    estimator = fit(Predictor, space, theta, theta * rng.lognormal(0, 0.1, theta.shape), steps=20)
    x = np.array([[1e-2], [1e2]])
    mean, variance = estimator.moments(x)
    np.testing.assert_allclose(mean, x, rtol=0.03)
    np.testing.assert_allclose(variance[:, 0] ** 0.5, 0.1 * x, rtol=0.15)
    storage.save(estimator, tmp_path, "estimator")
    np.testing.assert_array_equal(storage.load(tmp_path, "estimator").moments(x)[0], mean)


def test_a_compression_sees_the_lower_decades_of_an_undeclared_range():
    theta = 10 ** np.random.default_rng(0).uniform(-3, 3, (500, 1))
    unit = CompressedMixture(lf.Space({"a": (1e-3, 1e3)}), (32,)).spread_out(torch.tensor(theta))
    np.testing.assert_allclose(unit, 0.5 + np.log10(theta) / 6, atol=0.12)


def test_waldo_takes_the_short_way_round_for_a_model_of_your_own():
    class Own:
        def moments(self, x):
            return x, torch.full_like(x, 0.01)

    test = Waldo(Own(), lf.Space({"phase": (0, 6)}, periodic=["phase"]))
    x, theta = torch.tensor([[5.9], [-0.1], [0.3]]).double(), torch.full((3, 1), 0.1).double()
    np.testing.assert_allclose(test(x, theta), 4, rtol=1e-5)


@pytest.mark.parametrize("statistic", [ACORE, BFF])
def test_a_nuisance_is_removed_within_the_constraint(statistic):
    class Either:
        """The data can't tell which mass is which."""

        def log_odds(self, theta, x):
            return -(theta.sort(1, descending=True).values - x).square().sum(1) / 2

    space = lf.Space({"m1": (5, 50), "m2": (5, 50)}, ["m1"], where="m1 >= m2")
    x, theta = torch.tensor([[30.0, 10.0]] * 2).double(), torch.tensor([[30.0], [10.0]]).double()
    right, mirrored = statistic(Either(), space)(x, theta)
    assert mirrored - right == pytest.approx(200, abs=5)
