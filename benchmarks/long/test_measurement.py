"""One measurement's limits, regions and errors, on many toys or over many repeats."""

import numpy as np
import pytest
from scipy.special import xlogy
from scipy.stats import chi2, norm, poisson

import lf2i_lightning as lf
from lf2i_lightning.core.designs import lattice
from tests.binomial import margin
from tests.inference.measurement.cases import gaussian, squared
from tests.inference.measurement.test_fits import goodness
from tests.inference.measurement.test_limits import BAND


def test_limits_cover_on_off_far_from_nominal():
    space = lf.Space({"mu": (0, 12), "nu": (0.6, 1.4)}, ["mu"])

    def simulate(theta, rng):
        return rng.poisson(np.asarray(theta) @ [[15, 0], [70, 70]])

    def statistic(x, mu):
        return (x[:, 0] - x[:, 1] - 15 * mu[:, 0]) ** 2 / x.sum(1)

    x = simulate(np.tile([4, 0.62], (600, 1)), np.random.default_rng(0))
    low = x[(x[:, 0] - x[:, 1] - 60) / np.sqrt(x.sum(1)) < -1.3]  # no others come near exclusion
    tests = [lf.measure(statistic, space, row, simulator=simulate, budget=4000) for row in low]
    missed = sum(each.hypotest([4]).cls[0] <= 0.05 for each in tests)
    assert abs(missed / len(x) - 0.05) <= margin(0.05, len(x))


def test_default_settings_give_the_gaussian_limit_and_band():
    limit = gaussian(-1.0).upper_limit(0.95)
    assert limit.observed == pytest.approx(1.412, rel=0.02)
    assert limit.expected == pytest.approx([1.052, 1.412, 1.96, 2.727, 3.656], rel=0.02)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_errors_are_the_scatter_between_seeds(weighted):
    limits = [
        gaussian(1.0, weighted=weighted, budget=20_000, seed=i).upper_limit() for i in range(8)
    ]
    pulls = [
        (np.r_[each.observed, each.expected[2:]] - [BAND[3], *BAND[2:]])
        / np.r_[each.error, each.expected_error[2:]]
        for each in limits
    ]
    assert 0.55 < np.sqrt(np.mean(np.square(pulls))) < 1.5


def test_the_global_significance_of_independent_bins():
    def mean(theta):
        theta = np.asarray(theta)
        return theta[:, :1] * (theta[:, 1:].round() == np.arange(5))

    measurement = lf.measure(
        lambda x, theta: squared(x.numpy(), mean(theta)),
        lf.Space({"mu": (0, 10), "mass": (0, 4)}),
        [0.3, -1, 0, 4, 1],
        simulator=lambda theta, rng: rng.normal(mean(theta)),
        log_likelihood=lambda x, theta: -squared(x.numpy(), mean(theta)) / 2,
        budget=16_000,
    )
    found = measurement.global_significance([0], scan="mass", points=5)
    assert found.at == 3
    assert found.local.value == pytest.approx(norm.sf(4), rel=0.15)
    assert found.value == pytest.approx(5 * norm.sf(4), rel=0.15)


def test_the_goodness_of_fit_holds_its_size_where_there_are_many_modes():
    space, rng = lf.Space({"frequency": (1, 12), "height": (2, 6)}), np.random.default_rng(0)

    def simulator(theta, rng):
        theta = np.asarray(theta)
        return rng.normal(theta[:, 1:] * np.sin(theta[:, :1] * np.linspace(0.3, 3, 10)))

    x = simulator(space.from_unit(rng.random((30, 2))), rng)
    values = np.array([goodness(space, simulator, row, budget=6000).value for row in x])
    assert (values < 0.1).mean() <= 0.1 + margin(0.1, len(x))


def test_a_small_region_on_a_face_follows_a_changing_critical_value():
    def noise(theta):
        return 1 + np.asarray(theta)[:, :1] / 20

    space = lf.Space({"a": (-10, 200), "b": (0, 200)})
    options = {"simulator": lambda theta, rng: rng.normal(theta, noise(theta)), "budget": 300_000}
    sets = lf.measure(squared, space, [0, 0], **options).confidence_set(0.9)
    reach = chi2.ppf(0.9, 2) ** 0.5
    assert sets.lower[0] == pytest.approx([-reach / (1 + reach / 20), 0], abs=0.06)
    assert sets.upper[0, 0] == pytest.approx(reach / (1 - reach / 20), abs=0.06)
    assert sets.flags == [{"at_edge"}]


def test_a_region_from_two_empty_counts_keeps_the_band_where_toys_tie_with_them():
    def deviance(x, theta):
        x, theta = np.asarray(x), np.asarray(theta)
        return 2 * (xlogy(x, x / theta) - x + theta).sum(1)

    space, axis = lf.Space({"a": (0.05, 10), "b": (0.05, 10)}), np.linspace(0.075, 3.025, 60)
    options = {"simulator": lambda theta, rng: rng.poisson(theta), "budget": 300_000}
    sets = lf.measure(deviance, space, [0, 0], **options).confidence_set(0.9)
    grid, counts = lattice([axis, axis]), lattice([np.arange(16)] * 2)
    exact = np.array(
        [
            poisson.pmf(counts, at).prod(1) @ (deviance(counts, at) >= 2 * at.sum() - 1e-9)
            for at in grid
        ]
    )
    assert sets.size[0] == pytest.approx((exact > 0.1).sum() * 0.05**2, rel=0.08)
    assert sets.upper[0] == pytest.approx(grid[exact > 0.1].max(0), rel=0.08)
