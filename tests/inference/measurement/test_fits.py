import numpy as np
import pytest
from scipy import stats

import lf2i_lightning as lf
from tests.inference.measurement.cases import Counted, Shifted, gaussian, gaussian_limit

NORMAL = lf.Space({"mu": (-5, 5), "sigma": (0.1, 5)}, ["mu"])


def normal(theta, rng):
    return rng.normal(theta[:, :1], theta[:, 1:])


def off_mean(x, mu):
    return (x.reshape(len(x), -1).mean(1) - mu[:, 0]) ** 2


@pytest.mark.parametrize("weighted", [False, True])
def test_a_limit_with_a_hundred_nuisances_far_from_nominal(weighted):
    case = Shifted(100)
    simulator, x = Counted(case.simulate), np.r_[26.0, np.full(100, 2.5)]
    options = {"log_likelihood": case.log_likelihood if weighted else None, "budget": 40_000}
    limit = lf.measure(case.statistic, case.space, x, simulator=simulator, **options).upper_limit()
    assert limit.observed == pytest.approx(2**0.5 * gaussian_limit(2**-0.5), rel=0.05)
    assert simulator.rows <= 40_000


@pytest.mark.parametrize("weighted", [False, True])
def test_toys_are_thrown_at_the_conditional_fit(weighted):
    """T ignores the control measurement, so its p-value shows where the nuisance was put."""
    case = Shifted(1)
    options = {"log_likelihood": case.log_likelihood if weighted else None, "budget": 100_000}
    found = lf.measure(
        lambda x, mu: (x[:, 0] - mu[:, 0]) ** 2,
        case.space,
        [9, 2],
        simulator=case.simulate,
        **options,
    ).p_value([4])
    assert found.sigma == pytest.approx(5 - (5 + 2) / 2, abs=0.06)


@pytest.mark.parametrize("as_row", [False, True], ids=["dataset", "row"])
def test_a_nuisance_that_sets_the_noise(as_row):
    x = np.random.default_rng(0).normal(1, 0.7, 20)
    simulator = (
        (lambda theta, rng: normal(np.repeat(theta, 20, 0), rng).reshape(-1, 20))
        if as_row
        else normal
    )
    budget = 60_000 * (1 if as_row else 20)
    sets = lf.measure(off_mean, NORMAL, x, simulator=simulator, budget=budget).confidence_set(0.9)
    exact = stats.t.interval(0.9, 19, x.mean(), stats.sem(x))
    assert sets.intervals(0)[0] == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize(
    ("bounds", "simulator", "end"),
    [((0.5, 2), normal, 3.92), ((-1, 1), lambda theta, rng: rng.normal(theta.sum(1)), 2.65)],
    ids=["noise", "shift"],
)
def test_a_nuisance_that_nothing_measures_goes_to_its_worst_value(bounds, simulator, end):
    space = lf.Space({"mu": (-20, 20), "nu": bounds}, ["mu"])
    measurement = lf.measure(off_mean, space, 0.0, simulator=simulator, budget=100_000)
    assert measurement.confidence_set(0.95).intervals(0)[0] == pytest.approx([-end, end], rel=0.05)


def test_a_categorical_nuisance_is_fitted_too():
    space = lf.Space({"mu": (0, 5), "kind": ["quiet", "loud"]}, ["mu"])

    def simulator(theta, rng):
        theta = np.asarray(theta)
        return np.c_[rng.normal(theta[:, 0], 1 + theta[:, 1]), rng.normal(10 * theta[:, 1])]

    def statistic(x, mu):
        return (x[:, 0] - mu[:, 0]) ** 2

    found = lf.measure(statistic, space, [3, 10], simulator=simulator, budget=30_000).p_value([1])
    assert found.value == pytest.approx(2 * stats.norm.sf(1), abs=4 * found.error)


def goodness(space, simulator, x, **options):
    return lf.measure(off_mean, space, x, simulator=simulator, **options).goodness_of_fit()


def test_the_goodness_of_fit_is_that_of_chi_squared_after_the_fit():
    space = lf.Space({"a": (-9, 9), "b": (-9, 9)})
    design = np.array([[1, 1, 1], [-1, 0, 1]])

    def simulator(theta, rng):
        return rng.normal(np.asarray(theta) @ design)

    found = goodness(space, simulator, [2, 4.5, 4], budget=40_000)
    assert found.value == pytest.approx(stats.chi2.sf(1.5, 1), abs=0.06)


def test_the_goodness_of_fit_rejects_wrong_models():
    assert gaussian(-4.0, budget=20_000).goodness_of_fit().value < 0.005
    rng = np.random.default_rng(0)
    two_peaks = rng.normal(rng.choice([-1, 1], 100), 0.3)
    assert goodness(NORMAL, normal, two_peaks, budget=800_000).value < 0.01
    case = Shifted(40)

    def with_a_copy(theta, rng):
        return np.c_[case.simulate(theta, rng), rng.normal(case.mean(theta)[:, :1])]

    assert goodness(case.space, with_a_copy, np.r_[9, np.zeros(40), 3], budget=10_000).value < 0.01
