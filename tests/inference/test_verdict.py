import numpy as np
import pytest
from scipy.stats import binom

import lf2i_lightning as lf
from lf2i_lightning.calibrators.chi_squared import ChiSquared
from lf2i_lightning.inference.verdict import check_coverage, tolerance
from tests.problems import LINE, gaussian_pairs, shrunk

LEVELS = np.array([0.683, 0.9, 0.95, 0.99])


def verdicts(dimensions, loss, pairs=20_000, repeats=100):
    rng, found = np.random.default_rng(0), []
    for _ in range(repeats):
        theta = rng.random((pairs, dimensions))
        covered = rng.random((pairs, 1)) < LEVELS - loss(theta, rng)
        found.append(check_coverage(theta, covered, LEVELS, list("abcde"))[0].verdict)
    return np.array(found)


def hole(theta, rng):
    """Ten points, at the 90% level alone, in a random cube that is 5% of the space."""
    side = 0.05 ** (1 / theta.shape[1])
    corner = rng.random(theta.shape[1]) * (1 - side)
    return 0.1 * ((theta > corner) & (theta < corner + side)).all(1)[:, None] * (LEVELS == 0.9)


def test_false_alarms_are_rare_even_at_the_tolerance():
    edge = np.array([tolerance(level) for level in LEVELS])
    assert (verdicts(1, lambda theta, rng: edge) == "fail").sum() <= 2


@pytest.mark.parametrize(("dimensions", "repeats"), [(1, 100)])
def test_a_small_hole_fails(dimensions, repeats):
    assert (verdicts(dimensions, hole, repeats=repeats) == "fail").mean() >= 0.9


def test_a_shortfall_at_one_repeated_theta_is_named():
    rng = np.random.default_rng(0)
    theta = np.vstack([rng.random((4000, 2)), rng.random((10, 2)).repeat(200, 0)])
    covered = rng.random((6000, 1)) < LEVELS - 0.2 * (np.arange(6000) >= 5800)[:, None]
    where = check_coverage(theta, covered, LEVELS, ["a", "b"])[0].where
    assert where == {name: [at, at] for name, at in zip("ab", theta[-1], strict=True)}


def test_few_pairs_are_inconclusive_and_over_coverage_passes():
    assert set(verdicts(2, lambda theta, rng: 0, pairs=500, repeats=5)) == {"inconclusive"}
    assert set(verdicts(2, lambda theta, rng: -0.05, repeats=2)) == {"pass"}


def test_a_failure_says_where_and_flags_every_set_after_loading(tmp_path):
    def waldo(x, theta):
        return shrunk(x, theta)

    waldo.chi_squared_factor = 1
    theta, x = gaussian_pairs(30_000)
    lf.calibrate(waldo, LINE, theta=theta, x=x, calibrator=ChiSquared()).save(tmp_path)
    procedure = lf.load(tmp_path, statistic=waldo)
    assert procedure.verdict == "fail"
    assert min(np.abs(procedure.check.where["mu"])) > 3
    assert "mu" in procedure.check.describe()
    assert all("undercovers" in flags for flags in procedure.confidence_sets([0, 5], 0.9).flags)


def noisier_in_a_band(seed, count=20_000):
    theta, x = gaussian_pairs(count, seed=seed)
    return lf.Pairs(theta, theta + (x - theta) * np.where(abs(theta - 4) < 1, 1.5, 1))


def distance(x, theta):
    return (x - theta).abs()[:, 0]


def test_a_failed_region_is_repaired_and_checked_on_fresh_pairs(tmp_path):
    theta, x = gaussian_pairs(5000)
    pairs = {"theta": theta, "x": x, "check": noisier_in_a_band(1)}
    assert lf.calibrate(distance, LINE, **pairs).verdict == "fail"
    lf.calibrate(distance, LINE, **pairs, reserve=lambda: noisier_in_a_band(2)).save(tmp_path)
    procedure = lf.load(tmp_path, statistic=distance)
    assert (procedure.verdict, procedure.check.repaired) == ("pass", True)
    outside, inside = procedure.critical_value([0], [-4, 4], 0.9)
    assert outside == pytest.approx(1.645, rel=0.06)
    assert 1.5 * 1.6 < inside < 2 * 1.645


def test_a_fail_stands_if_the_second_check_could_not_see_the_hole_again():
    theta, x = gaussian_pairs(3000)
    pairs = {"theta": theta, "x": x, "check": noisier_in_a_band(1)}
    procedure = lf.calibrate(distance, LINE, **pairs, reserve=lambda: noisier_in_a_band(2, 150))
    assert (procedure.verdict, procedure.check.unconfirmed) == ("fail", True)
    assert "too few to tell" in procedure.check.describe()


def shapes(theta, rng):
    """A box, a ball and a slab, each with 5% of the points, placed and proportioned at random."""
    centre, dimensions = rng.random(theta.shape[1]), theta.shape[1]
    sides = 0.05 ** rng.dirichlet(np.full(dimensions, 4))
    gauges = [
        (abs(theta - sides / 2 - centre * (1 - sides)) / sides).max(1),
        np.linalg.norm(theta - centre, axis=1),
        abs((theta - centre) @ rng.normal(size=dimensions)),
    ]
    return [gauge <= np.quantile(gauge, 0.05) for gauge in gauges]


@pytest.mark.parametrize("dimensions", [1])
def test_what_a_pass_says_it_would_have_found_is_found(dimensions):
    rng, names = np.random.default_rng(dimensions), list("abcd")
    theta = rng.random((6000, dimensions))

    def check(loss):
        return check_coverage(theta, rng.random(len(theta)) < 0.9 - loss, [0.9], names)[0]

    passed = check(0)
    assert f"{100 * passed.detectable:.0f} points short at the 90% level" in passed.describe()
    holes = [hole for _ in range(6) for hole in shapes(theta, rng)]
    found = [check(passed.detectable * hole).verdict == "fail" for hole in holes]
    assert sum(found) >= binom.ppf(0.01, len(holes), 0.9)
    # Nor is the claim so modest as to be empty.
    assert not all(check(passed.detectable / 3 * hole).verdict == "fail" for hole in holes[:3])


def test_a_thin_curved_hole_is_found_through_a_learned_window():
    rng = np.random.default_rng(0)
    theta = rng.uniform(-1, 1, (20_000, 4))
    gap = abs(theta.sum(1) / 2 - theta[:, 0] * theta[:, 1] + 0.5 * theta[:, 2] ** 2)
    loss = 0.35 * (gap < np.quantile(gap, 0.04))[:, None]
    check, _ = check_coverage(theta, rng.random((20_000, 1)) < LEVELS - loss, LEVELS, list("abcd"))
    assert (check.verdict, check.window) == ("fail", "learned window")
    assert "in a learned window" in check.describe()
