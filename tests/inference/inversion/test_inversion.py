from math import gamma, pi
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2
from torch.distributions import Normal

import lf2i_lightning as lf
from lf2i_lightning.calibrators.chi_squared import ChiSquared
from lf2i_lightning.core.designs import sobol
from lf2i_lightning.estimators.mixture import MixtureDensity
from lf2i_lightning.protocols import Statistic
from tests.binomial import binomial
from tests.estimators.fitted import fit
from tests.problems import LINE, box, gaussian_pairs, with_cut_off


def balls(dimensions, sd):
    return with_cut_off(lambda x, theta: ((x - theta) / sd).square().sum(1), box(dimensions))


@pytest.mark.parametrize("sd", [1, 0.002])
@pytest.mark.parametrize(("dimensions", "size_error"), [(1, 0.01), (2, 0.02), (3, 0.04), (5, 0.15)])
def test_limits_and_size_of_a_ball(dimensions, size_error, sd):
    x = np.random.default_rng(0).uniform(-5, 5, (5, dimensions))
    procedure = balls(dimensions, sd)
    sets, radius = procedure.confidence_sets(x, 0.9), sd * chi2.ppf(0.9, dimensions) ** 0.5
    error = min(0.02 if dimensions < 4 else 0.1, 0.05 * radius)
    assert sets.lower == pytest.approx(x - radius, abs=error)
    assert sets.upper == pytest.approx(x + radius, abs=error)
    volume = pi ** (dimensions / 2) / gamma(dimensions / 2 + 1) * radius**dimensions
    assert sets.size == pytest.approx(volume, rel=size_error, abs=0)
    assert sets.estimate == pytest.approx(x, abs=0.1)
    assert (sets.pieces == 1).all()
    assert not any(sets.flags)
    assert procedure.confidence_sets(x[3], 0.9).upper[0] == pytest.approx(sets.upper[3], abs=1e-9)


@pytest.mark.parametrize("dimensions", [1, 2, 3, 4])
def test_a_set_cut_by_a_face_takes_its_limit_and_one_beyond_it_is_empty(dimensions):
    x = np.zeros((2, dimensions))
    x[:, 0] = 9.5, 14
    sets = balls(dimensions, 1).confidence_sets(x, 0.9)
    assert sets.upper[0, 0] == 10
    assert "at_edge" in sets.flags[0]
    assert "empty" in sets.flags[1]


@pytest.fixture(scope="module")
def mirrored():
    return with_cut_off(lambda x, theta: ((theta.abs() - x) / 0.01).square().sum(1), LINE)


@given(st.floats(0.03, 9.9))
def test_pieces_narrower_than_the_grid_are_all_found(mirrored, x):
    sets, reach = mirrored.confidence_sets([x], 0.9), 0.01645
    expected = [[-x - reach, -x + reach], [x - reach, x + reach]]
    assert sets.intervals(0) == pytest.approx(np.array(expected), abs=1e-3)
    assert sets.size[0] == pytest.approx(4 * reach, rel=0.02)


@pytest.mark.parametrize("dimensions", [2, 3, 4])
def test_disjoint_regions_are_counted_and_measured(dimensions):
    def nearest(x, theta):
        return 4 * torch.minimum((theta - x).square().sum(1), (theta + x).square().sum(1))

    sets = with_cut_off(nearest, box(dimensions)).confidence_sets([[4.1] * dimensions], 0.9)
    one = balls(dimensions, 0.5).confidence_sets([[4.1] * dimensions], 0.9)
    assert sets.pieces[0] == 2
    assert sets.size == pytest.approx(2 * one.size, rel=0.04 if dimensions < 4 else 0.4)
    assert sets.lower == pytest.approx(-one.upper, abs=0.1)
    assert len(sets.piece_frame()) == 2 * dimensions


def test_a_thin_ring_is_one_piece_and_agrees_with_the_grid():
    procedure = with_cut_off(lambda x, t: (((t - x).norm(dim=1) - 5) / 0.05).square(), box(2))
    sets = procedure.confidence_sets([[0.3, -1]], 0.9)
    assert sets.pieces[0] == 1
    assert sets.size[0] == pytest.approx(2 * pi * 5 * 0.1 * 2.146, rel=0.1)
    _, inside = procedure.region([0.3, -1], 0.9, resolution=401)
    assert inside.mean() * 400 == pytest.approx(sets.size[0], rel=0.1)
    with pytest.raises(ValueError, match="limit"):
        procedure.region([0, 0], 0.9, resolution=100_000)


def test_labels_over_many_decades_give_sets_that_hold_what_the_test_accepts():
    rng = np.random.default_rng(0)
    theta = np.column_stack([10 ** (14 + rng.exponential(0.5, 6000)), rng.random(6000)])
    x = np.column_stack([np.log10(theta[:, 0]), theta[:, 1]]) + rng.normal(0, 0.05, theta.shape)
    space = lf.Space.from_labels(theta[:5000], ["mass", "z"])

    def distance(x, theta):
        return (x[:, 0] - theta[:, 0].log10()).square() + (x[:, 1] - theta[:, 1]).square()

    procedure = lf.calibrate(distance, space, theta=theta[:5000], x=x[:5000])
    kept = 5000 + np.flatnonzero(space.holds(theta[5000:]))
    assert len(kept) >= 990
    accepted = procedure.contains(x[kept], theta[kept], 0.9)
    assert accepted.mean() == binomial(0.9, len(kept), procedure.pairs)
    rows = kept[accepted][:100]
    sets = procedure.confidence_sets(x[rows], 0.9)
    assert ((sets.lower <= theta[rows]) & (theta[rows] <= sets.upper)).all()
    assert np.median(sets.upper[:, 0] / sets.lower[:, 0]) < 1.8
    hull = (sets.upper - sets.lower).prod(1)
    assert np.median(sets.size / hull) == pytest.approx(pi / 4, abs=0.06)


def test_sets_keep_to_a_learned_support(cheap_calibrator):
    rng = np.random.default_rng(0)
    theta = rng.uniform(-10, 10, (12_000, 2))
    theta = theta[theta.sum(1) < 0]
    space = lf.Space.from_labels(theta, ["a", "b"])
    assert space.holds([[-5, -5], [5, 5]]).tolist() == [True, False]
    procedure = lf.calibrate(
        lambda x, t: (x - t).square().sum(1), space, theta=theta, x=rng.normal(theta)
    )
    sets = procedure.confidence_sets([[-4, -4], [0.3, 0.3]], 0.9)
    assert sets.flags == [set(), {"at_edge"}]
    assert sets.size[1] < 0.7 * sets.size[0]
    with pytest.raises(ValueError, match="labels cover"):
        procedure.p_value([0, 0], [5, 5])


def test_an_object_beyond_a_thin_tail_of_labels_is_atypical_and_one_at_a_sharp_edge_is_not(
    cheap_calibrator,
):
    rng = np.random.default_rng(0)
    theta = rng.exponential(1, (5000, 1))
    space = lf.Space.from_labels(theta, ["a"])
    procedure = lf.calibrate(
        lambda x, a: (x - a).abs(), space, theta=theta, x=rng.normal(theta, 0.2)
    )
    sets = procedure.confidence_sets([-0.1, 2, space.upper[0] + 0.2], 0.9)
    assert sets.flags == [{"at_edge"}, set(), {"at_edge", "atypical"}]


def tilted(sds):
    """A covariance whose axes follow none of the space's."""
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(len(sds),) * 2))[0]
    return turn * np.square(sds) @ turn.T


@pytest.mark.parametrize("sds", [[1, 1e-3], [1, 0.1, 1e-3], np.geomspace(1, 0.01, 12)])
def test_a_thin_slanted_ellipsoid_is_exact_in_few_evaluations(sds):
    size, covariance = len(sds), tilted(sds)
    estimator = SimpleNamespace(moments=lambda x: (x, np.tile(covariance, (len(x), 1, 1))))
    x = np.random.default_rng(0).uniform(-3, 3, (3, size))
    sets = with_cut_off(lf.Waldo(estimator, box(size)), box(size)).confidence_sets(x, 0.9)
    radius = chi2.ppf(0.9, size) ** 0.5
    assert (sets.upper - x) / np.sqrt(covariance.diagonal()) == pytest.approx(radius, rel=0.005)
    volume = pi ** (size / 2) / gamma(size / 2 + 1) * radius**size * np.prod(sds)
    assert sets.size == pytest.approx(volume, rel=0.01)
    assert sets.scores < len(x) * 700 * size


@pytest.mark.parametrize(("dimensions", "sd"), [(1, 0.01), (2, 0.1), (3, 0.2), (5, 0.4)])
def test_a_narrow_piece_on_the_slope_of_a_broad_one_is_found(dimensions, sd):
    def statistic(x, theta):
        return torch.minimum((theta - x).square().sum(1), ((theta + x) / sd).square().sum(1))

    x = np.random.default_rng(0).uniform(3, 5, (3, dimensions))
    sets = with_cut_off(statistic, box(dimensions)).confidence_sets(x, 0.9)
    assert sets.pieces.tolist() == [2, 2, 2]
    assert (-x - sets.lower) / sd == pytest.approx(chi2.ppf(0.9, dimensions) ** 0.5, rel=0.02)


@pytest.mark.parametrize("dimensions", [1, 3, 5])
def test_draws_reveal_a_mode_that_nothing_leads_to(dimensions):
    class Needle(Statistic):
        """An even mixture of two Gaussians, of sd 1 at x and of sd 1e-4 at −x."""

        has_draws, chi_squared_factor = True, 0.2

        def summarize(self, x):
            return x

        def score(self, x, theta):
            parts = [Normal(mean, sd).log_prob(theta).sum(2) for mean, sd in [(x, 1), (-x, 1e-4)]]
            return np.log(2) - torch.logaddexp(*parts)

        def likely(self, x, count):
            noise = torch.special.ndtri(torch.from_numpy(sobol(count // 2, dimensions, 0)))
            return torch.cat([x[:, None] + noise, 1e-4 * noise - x[:, None]], 1)

    theta, x = gaussian_pairs(1000, box(dimensions))
    procedure = lf.calibrate(Needle(), box(dimensions), theta=theta, x=x, calibrator=ChiSquared())
    x = np.full((1, dimensions), -5.04321)
    sets = procedure.confidence_sets(x, 0.5)
    assert sets.pieces[0] == 2
    assert sets.upper == pytest.approx(-x, abs=2e-3)


def test_a_bent_piece_is_followed_round_its_corner():
    def statistic(x, theta):
        along, across = theta[:, 0], theta[:, 1:] - theta[:, :1].square() / 4
        return ((along - x[:, 0]) / 2).square() + (4 * across - x[:, 1:]).square().sum(1)

    sets, radius = with_cut_off(statistic, box(3)).confidence_sets([[0.5, 0, 0]], 0.9), 2.5003
    assert sets.pieces[0] == 1
    assert [sets.lower[0, 0], sets.upper[0, 0]] == pytest.approx([-4.5, 5.5], abs=0.1)
    assert sets.size[0] == pytest.approx(4 / 3 * pi * radius**3 * 2 / 16, rel=0.05)


def test_size_from_draws_holds_for_a_statistic_that_is_no_density():
    space = box(4, half=3)
    estimator = fit(MixtureDensity, space, *gaussian_pairs(1000, space), steps=1, finish=False)
    procedure, x = with_cut_off(lf.PosteriorRatio(estimator), space), [[0.5, 0, -1, 2]]
    inside = procedure.contains(x, space.from_unit(sobol(2**14, 4, 0)), 0.9)
    assert procedure.confidence_sets(x, 0.9).size == pytest.approx(inside.mean() * 6**4, rel=0.1)
