"""What goes wrong for users of similar tools, case by case."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import poisson

import lf2i_lightning as lf
from lf2i_lightning.calibrators.quantile_regression import QuantileRegression
from lf2i_lightning.core.designs import lattice
from lf2i_lightning.statistics.function import Function
from tests.binomial import NEARBY, binomial, margin
from tests.problems import LINE, gaussian_pairs, shrunk, shrunk_coverage


@given(st.floats(-12, 12), st.floats(0.3, 0.99), st.floats(0.001, 0.009))
def test_each_level_has_its_own_set_nested_in_the_next(line, x, level, step):
    inner, outer = (line.confidence_sets([x], each) for each in (level, level + step))
    assert inner.size[0] < outer.size[0] or outer.size[0] == 0
    if inner.size[0]:
        assert outer.lower[0, 0] <= inner.lower[0, 0] <= inner.upper[0, 0] <= outer.upper[0, 0]


def test_five_sigma_from_few_pairs_is_refused_with_the_budget_it_takes(line):
    with pytest.raises(ValueError, match=r"budget of about 2\d,\d{3},\d{3}"):
        line.confidence_sets([0], 1 - 5.7e-7)
    assert line.p_value([10], [-10])[0] > 1 / 30_000
    with pytest.raises(ValueError, match="budget"):
        lf.calibrate(shrunk, LINE, simulator=pytest.fail, budget=5000, levels=[1 - 5.7e-7])


@pytest.mark.parametrize("level", [0, 1, 90, -0.1, np.nan, "most"])
def test_a_level_outside_zero_and_one_is_refused(line, level):
    with pytest.raises(ValueError, match="between 0 and 1"):
        line.contains([0], [0], level)


def test_counts_near_one_cover_at_least_as_claimed():
    rng, space = np.random.default_rng(0), lf.Space({"rate": (0.2, 3)})
    theta = rng.uniform(0.2, 3, (55_000, 1))
    procedure = lf.calibrate(
        lambda x, rate: ((x - rate).abs() / rate.sqrt())[:, 0].float().sqrt(),
        space,
        theta=theta,
        x=rng.poisson(theta),
    )
    grid = lattice([np.linspace(0.2, 3, 701), np.arange(25)])
    inside = procedure.contains(grid[:, 1:], grid[:, :1], 0.9)
    coverage = (inside * poisson.pmf(grid[:, 1], grid[:, 0])).reshape(701, -1).sum(1)
    assert coverage.min() > 0.9 - margin(0.9, NEARBY * procedure.pairs)
    assert coverage.mean() < 0.95


def test_theta_outside_the_space_raises(line):
    for ask in (line.p_value, lambda x, theta: line.contains(x, theta, 0.9)):
        with pytest.raises(ValueError, match="outside"):
            ask([0, 0], [0, 10.01])


def test_nan_and_inf_are_invalid_and_spare_the_other_rows(line):
    sets, alone = line.confidence_sets([np.nan, 1, np.inf], 0.9), line.confidence_sets([1], 0.9)
    assert sets.flags == [{"invalid"}, set(), {"invalid"}]
    assert np.isnan(sets.lower[[0, 2]]).all()
    assert np.isnan(sets.size[[0, 2]]).all()
    assert sets.upper[1] == alone.upper[0]
    assert np.isnan(line.p_value([np.nan], [0])[0])
    assert not line.contains([np.nan], [0], 0.9)[0]
    assert line.confidence_sets([np.nan], 0.9).flags == [{"invalid"}]


def test_an_observation_unlike_any_seen_is_atypical_and_its_set_may_be_empty(line):
    sets = line.confidence_sets([130, 9.9, 0], 0.9)
    assert sets.flags == [{"atypical", "empty"}, {"at_edge"}, set()]
    assert np.isnan(sets.lower[0, 0])
    assert (sets.size[0], sets.pieces[0], sets.upper[1, 0]) == (0, 0, 10)
    usual = line.confidence_sets(gaussian_pairs(5000, seed=9)[1], 0.9)
    assert sum("atypical" in flags for flags in usual.flags) <= 5


def test_failed_simulations_are_counted_and_coverage_is_given_success(caplog):
    def simulator(theta):
        x = theta + torch.randn_like(theta)
        return x.masked_fill((theta > 5) & (torch.rand_like(theta) < 0.5), torch.nan)

    procedure = lf.calibrate(shrunk, LINE, simulator=simulator, budget=30_000)
    assert procedure.notes["simulations"]
    assert "fail" in caplog.text
    assert shrunk_coverage(procedure, 0.9) == binomial(0.9, NEARBY * procedure.pairs, among=5)


@pytest.fixture(scope="module")
def small():
    theta, x = gaussian_pairs(2000)
    return theta, x, lf.calibrate(shrunk, LINE, theta=theta, x=x).confidence_sets([-9, 0, 4], 0.9)


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_do_not_matter(small, scale, offset):
    theta, x, expected = small
    procedure = lf.calibrate(
        lambda x, theta: shrunk((x - offset) / scale, (theta - offset) / scale),
        lf.Space({"mu": (offset - 10 * scale, offset + 10 * scale)}),
        theta=theta * scale + offset,
        x=x * scale + offset,
    )
    sets = procedure.confidence_sets(np.array([-9, 0, 4]) * scale + offset, 0.9)
    assert (sets.upper - offset) / scale == pytest.approx(expected.upper, abs=0.01)


def test_a_constant_column_and_a_data_frame_change_nothing(small):
    theta, x, expected = small
    procedure = lf.calibrate(
        lambda x, theta: shrunk(x[:, :1], theta),
        LINE,
        theta=pd.DataFrame({"mu": theta[:, 0]}),
        x=pd.DataFrame({"x": x[:, 0], "always": 7}),
    )
    sets = procedure.confidence_sets(pd.DataFrame({"always": 7, "id": "a", "x": [-9, 0, 4]}), 0.9)
    assert sets.upper == pytest.approx(expected.upper, abs=0.03)
    with pytest.raises(ValueError, match="always"):
        procedure.confidence_sets(pd.DataFrame({"x": [0]}), 0.9)


def test_heavy_outliers_do_not_ruin_calibration():
    theta, x = gaussian_pairs(10_000)
    x[::500] *= 1e8
    procedure = lf.calibrate(shrunk, LINE, theta=theta, x=x)
    assert shrunk_coverage(procedure, 0.9) == binomial(0.9, NEARBY * procedure.pairs, among=5)


def test_the_same_seed_and_any_batch_give_the_same_answer(small):
    theta, x, expected = small
    procedure = lf.calibrate(shrunk, LINE, theta=torch.tensor(theta), x=x.tolist())
    batch = np.r_[np.linspace(-9, 9, 5000), -9, 0, 4]
    assert np.array_equal(procedure.confidence_sets(batch, 0.9).upper[-3:], expected.upper)


def test_many_observations_never_meet_the_whole_grid_at_once(line):
    largest = 0

    def watched(x, theta):
        nonlocal largest
        largest = max(largest, len(x))
        return shrunk(x, theta)

    procedure = replace(line, test_statistic=Function(watched, (1,)))
    assert len(procedure.confidence_sets(np.zeros(40_000), 0.9)) == 40_000
    assert largest < 200_000


def test_a_float32_module_is_given_float32(cheap_calibrator):
    network = torch.nn.Linear(1, 1)
    theta, x = gaussian_pairs(500)
    procedure = lf.calibrate(lambda x, t: (network(x) - t).abs()[:, 0], LINE, theta=theta, x=x)
    assert np.isfinite(procedure.p_value(x, theta)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.zeros((499, 1))}, "499"),
        ({"theta": np.zeros((500, 2))}, r"shape \(N, 1\)"),
        ({"theta": np.full((500, 1), 11)}, "outside"),
        ({"theta": np.full((500, 1), np.nan)}, "outside"),
        ({"x": np.full((500, 1), np.nan)}, "NaN"),
        ({"x": [["a"]] * 500}, "numbers"),
        ({"simulator": print}, "either"),
        ({"conditions": ["noise"]}, "conditions"),
        ({"statistic": lambda x, theta: x.sum()}, "one value per row"),
        ({"statistic": lambda x, theta: x[:, 0].log()}, "not finite"),
        ({"theta": np.zeros((5, 1)), "x": np.zeros((5, 1))}, "budget"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    theta, x = gaussian_pairs(500)
    with pytest.raises(ValueError, match=message):
        lf.calibrate(**{"statistic": shrunk, "space": LINE, "theta": theta, "x": x} | change)


def test_a_flux_far_below_a_range_of_decades_is_atypical():
    rng, space = np.random.default_rng(0), lf.Space({"mass": (1, 1e4)}, log=["mass"])

    def pull(x, theta):
        return (x / theta).log().mean(1).square() * 2 / 0.3**2

    theta = space.from_unit(rng.random((4000, 1)))
    x = 1e-17 * theta * rng.lognormal(0, 0.3, (4000, 2))
    procedure = lf.calibrate(
        lambda x, theta: pull(1e17 * x, theta),
        space,
        theta=theta,
        x=x,
        calibrator=QuantileRegression(50),
    )
    rows = 1e-17 * np.array([[1.2, 0.9], [900, 1100], [0.01, 0.01], [2, 60]])
    flags = procedure.confidence_sets(rows, 0.9).flags
    assert ["atypical" in each for each in flags] == [False, False, True, True]
