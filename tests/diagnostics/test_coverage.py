import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lf2i_lightning.core.axes import Axis
from lf2i_lightning.core.space import Space
from lf2i_lightning.diagnostics.coverage import LocalCoverage
from lf2i_lightning.diagnostics.coverage_map import coverage_map
from lf2i_lightning.diagnostics.layout import Layout, fixed_points
from lf2i_lightning.diagnostics.tally import Tally
from lf2i_lightning.diagnostics.variables import Variable
from tests.binomial import binomial, margin

SQUARE = Space({"a": (0, 1), "b": (0, 1)})
CORNERS = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])


def local_coverage(truth, seed=0, count=6000, repeats=1000):
    rng = np.random.default_rng(seed)
    theta = np.concatenate([rng.random((count, 2)), np.repeat(CORNERS, repeats, 0)])
    covered = rng.random(len(theta)) < truth(*theta.T)
    return LocalCoverage(Layout(SQUARE, theta), covered, 0.9)


@pytest.mark.parametrize(("truth", "low"), [(0.9, False), (0.97, False), (0.8, True)])
def test_exact_conservative_and_overconfident_sets_are_told_apart(truth, low):
    local = local_coverage(lambda a, b: truth, count=8000)
    assert local.overall.coverage == binomial(truth, 8000)
    assert local.worst.tally.coverage <= local.overall.coverage
    assert local.worst.beyond_chance is low


def test_bands_hold_the_true_coverage_95_times_in_100():
    held = []
    for seed in range(70):
        lower, upper = local_coverage(lambda a, b: 0.9, seed, 2000, 0).curve("a").band()
        held.append((lower <= 0.9) & (upper >= 0.9))
    assert np.mean(held) == binomial(0.95, np.size(held))


def test_the_worst_of_exact_sets_is_what_chance_is_said_to_give():
    worsts = [local_coverage(lambda a, b: 0.9, seed).worst for seed in range(40)]
    typical = np.median([worst.tally.coverage for worst in worsts])
    assert typical == pytest.approx(worsts[0].by_chance, abs=0.01)
    assert sum(worst.beyond_chance for worst in worsts) <= 1


def test_a_failure_at_one_corner_is_found_and_kept_out_of_the_average():
    local = local_coverage(lambda a, b: np.where((a == 0) & (b == 1), 0.5, 0.9))
    assert local.overall.count == 6000
    assert local.overall.coverage == binomial(0.9, 6000)
    assert local.worst.where == "a = 0, b = 1"
    assert local.worst.tally.coverage == binomial(0.5, 1000)


def test_a_hole_that_both_curves_average_away_is_found():
    local = local_coverage(lambda a, b: np.where((a < 0.5) == (b < 0.5), 0.99, 0.81), 0, 20_000, 0)
    assert local.curve("a").coverage == binomial(0.9, 2000, among=10)
    assert local.worst.beyond_chance
    assert local.worst.tally.coverage < 0.81 + margin(0.81, 10_000)
    mapped = coverage_map(local, "a", "b").tally
    for cell, truth in {(10, 10): 0.99, (10, 30): 0.81, (30, 10): 0.81}.items():
        assert mapped.coverage[cell] == binomial(truth, mapped.count[cell])


def test_a_map_has_honest_errors():
    tallies = [coverage_map(local_coverage(lambda a, b: 0.9, s), "a", "b").tally for s in range(30)]
    pulls = [(tally.coverage - 0.9) / tally.error for tally in tallies]
    assert np.std(pulls) == pytest.approx(1, abs=0.12)


def test_a_map_is_blank_away_from_the_pairs():
    theta = np.random.default_rng(0).random((4000, 2))
    theta = theta[theta.sum(1) < 1]
    local = LocalCoverage(Layout(SQUARE, theta), np.ones(len(theta), bool), 0.9)
    mapped = coverage_map(local, "a", "b").tally.coverage
    assert mapped[5, 5] == pytest.approx(1)
    assert np.isnan(mapped[26, 26])


def test_conditions_and_categories_are_variables_too():
    rng = np.random.default_rng(0)
    space = Space({"kind": ["gamma", "hadron"]})
    theta, noise = rng.integers(2, size=(4000, 1)).astype(float), rng.lognormal(size=4000)
    covered = rng.random(4000) < np.where((theta[:, 0] == 1) & (noise > 2.3), 0.5, 0.9)
    local = LocalCoverage(Layout(space, theta, {"noise": noise}), covered, 0.9)
    assert local.layout.spread.all()
    assert local.curve("noise").count.min() >= 399
    assert local.worst.where.startswith("kind = hadron, 2.")


def test_rows_that_were_not_scored_are_left_out():
    theta = np.random.default_rng(0).random((1000, 2))
    scored = np.arange(1000) < 300
    local = LocalCoverage(Layout(SQUARE, theta), scored, 0.9, scored)
    assert (local.overall.count, local.overall.coverage, local.worst.tally.coverage) == (300, 1, 1)


@pytest.mark.parametrize("decimals", [1, 2, 3, 4])
def test_rounded_labels_are_not_fixed_points(decimals):
    theta = np.random.default_rng(0).beta(4, 4, (5000, 1)).round(decimals)
    assert len(fixed_points(Space({"z": (0, 1)}), theta)[0]) == 0


def test_equal_bins_are_the_tenths_of_the_declared_range():
    values = np.random.default_rng(0).uniform(100, 2000, 3000)
    assert Variable.numeric("E", values, Axis("E", 100, 2000)).edges == pytest.approx(
        range(100, 2001, 190)
    )


def test_a_large_offset_leaves_the_bins_distinct_in_text():
    variable = Variable.numeric("t", 1e9 + np.linspace(0, 1, 1000))
    assert variable.describe(3) == "1000000000.3 ≤ t ≤ 1000000000.4"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.floats(-1e9, 1e9, width=32) | st.just(np.nan), min_size=1, max_size=150))
def test_every_known_value_falls_in_a_bin_that_holds_it(values):
    values = np.array(values)
    variable, known = Variable.numeric("v", values), ~np.isnan(values)
    bins = variable.bins[known]
    assert (variable.bins[~known] == -1).all()
    assert (variable.edges[bins] <= values[known]).all()
    assert (values[known] <= variable.edges[bins + 1]).all()
    assert all(variable.describe(index) for index in range(len(variable)))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 500), st.integers(1, 500))
def test_a_band_holds_its_rate_and_has_width(misses, count):
    tally = Tally(max(count - misses, 0), count)
    lower, upper = tally.band()
    assert 0 <= lower <= tally.coverage <= upper <= 1
    assert tally.error > 0


def test_bins_are_even_on_the_declared_axis_and_never_split_an_integer():
    bounds = {"flux": (1e-3, 1e7), "k": (1, 100), "few": (1, 8)}
    space = Space(bounds, log=["flux"], integer=["k", "few"])
    variables = Layout(space, space.from_unit(np.random.default_rng(0).random((4000, 3)))).variables
    assert variables["flux"].edges == pytest.approx(np.geomspace(1e-3, 1e7, 11))
    assert variables["flux"].logarithmic
    assert variables["k"].describe(1) == "11 ≤ k ≤ 20"
    assert variables["few"].centres.tolist() == list(range(1, 9))
