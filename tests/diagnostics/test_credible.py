import numpy as np
import pytest
import torch
from scipy.stats import beta, chi2, norm

from lf2i_lightning.core.pairs import Pairs, StoredRows
from lf2i_lightning.core.space import Space
from lf2i_lightning.diagnostics.credible import credible_sets, samples_needed
from lf2i_lightning.estimators.mixture import MixtureDensity
from lf2i_lightning.statistics.posterior import Posterior
from tests.binomial import binomial
from tests.diagnostics.cases import GaussianPosterior, gaussian_pairs
from tests.estimators.fitted import fit

LEVELS = [0.683, 0.9, 0.99]


def sets_of(estimator, pairs, levels=LEVELS):
    return credible_sets(Posterior(estimator), estimator.space, pairs, levels, seed=0)


def pairs_at(theta, count=6000):
    theta = np.tile(np.array(theta, dtype=float), (count, 1))
    return Pairs(theta, theta + np.random.default_rng(1).normal(size=theta.shape))


@pytest.mark.parametrize("width", [1.0, 1.5, 0.6])
def test_exact_wide_and_narrow_posteriors_cover_as_the_closed_form_says(width):
    found = sets_of(GaussianPosterior(Space({"t": (-20, 20)}), width=width), pairs_at([0]))
    half = width * norm.isf((1 - np.array(LEVELS)) / 2)
    for level, coverage in zip(LEVELS, found.covered.mean(0), strict=True):
        # The mass inside a cut that is set by 99 draws has a beta law.
        mass = beta(100 * level, 100 * (1 - level))
        exact = mass.expect(lambda u: 2 * norm.cdf(width * norm.ppf((1 + u) / 2)) - 1)
        assert coverage == binomial(exact, 6000)
    assert found.size.mean(0)[:2] == pytest.approx(2 * half[:2], rel=0.015)
    assert found.size.mean(0)[2] == pytest.approx(2 * half[2], rel=0.05)


@pytest.mark.parametrize("theta", [0, 4, 8])
def test_coverage_falls_away_from_the_prior(theta):
    found = sets_of(GaussianPosterior(Space({"t": (-20, 20)}), 2), pairs_at([theta]), [0.9])
    limits = (theta + np.array([-1, 1]) * 1.645 * np.sqrt(0.8)) / 0.8
    assert found.covered.mean() == binomial(np.diff(norm.cdf(limits - theta))[0], 6000)


def test_nuisances_are_marginalised_and_the_size_is_an_area():
    space = Space({"nu": (-9, 9), "a": (-9, 9), "b": (-9, 9)}, interest=["b", "a"])
    found = sets_of(GaussianPosterior(space), pairs_at([3, 0, -2], 2500), [0.9])
    assert found.covered.mean() == binomial(0.9, 2500)
    assert found.size.mean() == pytest.approx(np.pi * chi2.ppf(0.9, 2), rel=0.025)


def test_sets_are_cut_to_the_space_and_the_mass_beyond_it_is_counted():
    pairs = Pairs(np.ones((2000, 1)), np.zeros((2000, 1)))
    found = sets_of(GaussianPosterior(Space({"t": (0, 9)})), pairs, [0.9])
    assert found.outside.mean() == pytest.approx(0.5, abs=0.01)
    assert found.size.mean() == pytest.approx(1.645, rel=0.03)


def test_a_set_of_labels_holds_whole_labels():
    class Labels:
        space, masses = Space({"kind": ["a", "b", "c"]}), np.array([0.6, 0.395, 0.005])

        def log_prob(self, theta, x):
            return np.log(self.masses[torch.as_tensor(theta)[:, 0].long().numpy()])

        def sample(self, x, count, seed=0):
            return np.random.default_rng(seed).choice(3, (len(x), count, 1), p=self.masses) * 1.0

    pairs = Pairs(np.arange(300.0)[:, None] % 3, np.zeros((300, 1)))
    found = sets_of(Labels(), pairs, [0.9])
    assert (found.covered[:, 0] == (pairs.theta[:, 0] < 2)).all()
    assert found.size.mean() == pytest.approx(2, abs=0.05)


def test_rows_on_disk_give_the_same_sets():
    estimator = GaussianPosterior(Space({"t": (-5, 5)}))
    pairs = gaussian_pairs(estimator.space, 200)
    stored = Pairs(pairs.theta, StoredRows(pairs.x, np.arange(200)))
    assert (sets_of(estimator, stored).size == sets_of(estimator, pairs).size).all()


def test_a_far_tail_gets_enough_samples():
    assert [samples_needed([level]) for level in (0.683, 0.99, 0.9973)] == [99, 99, 370]


def test_draws_beyond_a_constraint_leave_the_size_within_the_space():
    space, rng = (
        Space({"a": (0, 1), "b": (0, 1)}, where="(a < 0.2) | (b > 0.9)"),
        np.random.default_rng(0),
    )
    theta = rng.uniform([0.15, 0], [0.2, 0.5], (1000, 2))
    x = rng.normal(theta, 0.02)
    estimator = fit(MixtureDensity, space, theta, x, steps=3, finish=False)
    assert not space.holds(estimator.sample_in_box(x[:100], 50).reshape(-1, 2)).all()
    assert sets_of(estimator, Pairs(theta, x), [0.99]).size.max() < 0.3
