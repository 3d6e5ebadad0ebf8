"""The default calibrator on large budgets."""

import numpy as np
import pytest
from scipy.stats import norm

import lf2i_lightning as lf
from benchmarks import calibration_cases as cases
from benchmarks import exact_coverage
from benchmarks import learned_spaces as learned
from benchmarks.coverage import ours, tuning
from lf2i_lightning.calibrators.emulated import Emulated
from lf2i_lightning.core.designs import lattice, with_faces
from lf2i_lightning.core.pairs import Pairs
from lf2i_lightning.inference.check import check
from tests.binomial import binomial, margin
from tests.calibrators import test_calibrators as quick
from tests.calibrators.emulated import test_construction as construction
from tests.calibrators.test_calibrators import feldman_cousins, noisy
from tests.problems import LINE, box, shrunk, shrunk_coverage


def test_three_sigma_from_a_cheap_simulator():
    procedure = lf.calibrate(shrunk, LINE, simulator=noisy, budget=1_000_000)
    rate = (1 - shrunk_coverage(procedure, 0.9973)) / 0.0027
    assert rate.min() > 0.8
    assert rate.max() < 1.2


def test_feldman_cousins_table():
    _, stray, coverage = feldman_cousins(1_000_000)
    assert stray.max() <= 0.1
    assert coverage.min() >= 0.89


def test_on_off_holds_at_every_nuisance_value_and_averaging_does_not():
    theta, x = cases.CASES["on_off_mu"].pairs(30_000, 0)
    space = lf.Space(cases.ON_OFF, interest=["mu"])
    procedure = lf.calibrate(cases.on_off_waldo, space, theta=theta, x=x)
    coverage, length = exact_coverage.on_off(procedure)
    assert coverage.min() >= 0.89
    assert length.mean() <= 2.30

    pooled = Emulated(nuisances="average")
    procedure = lf.calibrate(cases.on_off_waldo, space, theta=theta, x=x, calibrator=pooled)
    assert exact_coverage.on_off(procedure)[0].min() < 0.8
    # The hole is a corner, which the 5,000 pairs held back see only by luck.
    assert check(procedure, Pairs(*cases.CASES["on_off_mu"].pairs(30_000, 1))).verdict == "fail"


def figures_of(name, seed, simulator):
    (problem,) = (each for each in tuning.PROBLEMS if each.name == name)
    return ours.figures(problem, ours.calibrate(problem, seed, simulator))


@pytest.mark.parametrize("name", ["onoff", "templates"])
def test_the_worst_case_over_nuisances_is_not_far_too_wide(name):
    figures = figures_of(name, 0, simulator=True)
    assert figures.least[1] >= 0.88
    assert figures.mean[1] <= 0.93


@pytest.mark.parametrize("name", ["ripple", "wave"])
def test_a_thin_hole_that_the_trend_blurs_is_found_whole(name):
    figures = figures_of(name, 1, simulator=False)
    assert figures.least[1] >= 0.85
    assert figures.mean[1] <= 0.93


def test_only_the_part_of_the_space_that_is_rough_is_widened():
    def bias(theta):
        return 0.6 * np.sin(400 * theta[:, 1]) * (theta[:, 0] - 0.6).clip(0) / 0.4

    def simulate(theta, rng):
        return np.pad(rng.normal(bias(np.asarray(theta)))[:, None], [(0, 0), (0, 130)])

    space = box(2, half=1)
    procedure = lf.calibrate(lambda x, theta: x[:, 0], space, simulator=simulate, budget=100_000)
    probes = space.from_unit(with_faces(2000, 2, 0))
    coverage = norm.cdf(procedure.critical_value(np.zeros(131), probes, 0.9) - bias(probes))
    assert norm.cdf(norm.ppf(0.9) - bias(probes)).min() < 0.76
    assert coverage.min() >= 0.88
    assert coverage[probes[:, 0] < 0.3].mean() <= 0.915


def test_a_face_on_which_the_statistic_is_always_zero_with_wider_x():
    construction.test_a_face_on_which_the_statistic_is_always_zero_is_never_rejected(6)


@pytest.mark.parametrize("rule", ["maximum", "plug_in"])
def test_five_nuisances(rule):
    quick.test_five_nuisances(rule)


def test_validity_does_not_rest_on_an_emulator_that_is_far_off(monkeypatch):
    quick.test_validity_does_not_rest_on_the_emulator(monkeypatch, 3.0, 0.1)


def test_conditions_hold_where_they_are_rare():
    rng = np.random.default_rng(0)
    theta = rng.uniform(-10, 10, 20_000)
    sigma = np.where(
        rng.random(20_000) < 0.8, rng.normal(1, 0.05, 20_000), rng.uniform(1, 4, 20_000)
    )
    procedure = lf.calibrate(
        lambda x, theta: (x[:, 0] - theta[:, 0]).abs(),
        LINE,
        theta=theta,
        x={"value": theta + sigma * rng.standard_normal(20_000), "sigma": sigma},
        conditions=["sigma"],
    )
    probes = lattice([np.array([-10.0, 0, 10]), np.array([1, 2.4, 3.6])])
    reach = procedure.critical_value(probes, probes[:, :1], 0.9)
    coverage = 2 * norm.cdf(reach / probes[:, 1]) - 1
    assert coverage.min() > 0.9 - margin(0.9, 20_000 / 9, among=9)
    # A corner of the rare fifth rests on a ninth of its pairs, and gets a margin for that.
    assert coverage == binomial(0.9, 4000 / 9)
    assert "atypical" in procedure.confidence_sets([[0, 5.0]], 0.9).flags[0]


@pytest.mark.parametrize("name", ["arc_3", "arc_wide_x"])
def test_coverage_holds_where_the_labels_thin_out(name):
    (dense, *thinner, thinnest, size), _ = learned.measure(learned.CASES[name], 12_000, seed=5)
    assert dense == binomial(0.9, 12_000 / 3)
    assert np.dot([*thinner, thinnest], [0.7, 0.2, 0.1]) > 0.9 - margin(0.9, 1200)
    assert min(thinner) > 0.87
    assert thinnest > 0.9 - margin(0.9, 2 * 120)
    assert size < 1.1
