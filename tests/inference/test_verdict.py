import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lf2i_lightning as lf
from lf2i_lightning.calibrators.chi_squared import ChiSquared, ChiSquaredNull
from lf2i_lightning.calibrators.nulls.combined import Raised
from lf2i_lightning.inference.verdict import check_coverage, tolerance
from tests.problems import LINE, gaussian_pairs, shrunk

LEVELS = np.array([0.683, 0.9, 0.95, 0.99])


def verdicts(dimensions, loss, pairs=20_000, repeats=100):
    rng, found = np.random.default_rng(0), []
    for _ in range(repeats):
        theta = rng.random((pairs, dimensions))
        covered = rng.random((pairs, 1)) < LEVELS - loss(theta, rng)
        found.append(check_coverage(theta, covered, LEVELS, list("abcde")).verdict)
    return np.array(found)


def hole(theta, rng):
    """Ten points, at the 90% level alone, in a random cube that is 5% of the space."""
    side = 0.05 ** (1 / theta.shape[1])
    corner = rng.random(theta.shape[1]) * (1 - side)
    return 0.1 * ((theta > corner) & (theta < corner + side)).all(1)[:, None] * (LEVELS == 0.9)


def test_an_exact_procedure_passes():
    assert (verdicts(2, lambda theta, rng: 0) == "pass").sum() >= 99


def test_false_alarms_are_rare_even_at_the_tolerance():
    edge = np.array([tolerance(level) for level in LEVELS])
    assert (verdicts(1, lambda theta, rng: edge) == "fail").sum() <= 2


@pytest.mark.parametrize(("dimensions", "repeats"), [(1, 100), (2, 100), (3, 10), (5, 10)])
def test_a_small_hole_fails(dimensions, repeats):
    assert (verdicts(dimensions, hole, repeats=repeats) == "fail").mean() >= 0.9


def test_a_shortfall_at_one_repeated_theta_fails_among_many_that_hold():
    rng = np.random.default_rng(0)
    theta = np.vstack([rng.random((12_000, 5)), rng.random((20, 5)).repeat(400, 0)])
    loss = 0.13 * (np.arange(20_000) >= 19_600)[:, None] * (LEVELS == 0.9)

    def check(loss):
        return check_coverage(theta, rng.random((20_000, 1)) < LEVELS - loss, LEVELS, list("abcde"))

    assert check(0).verdict == "pass"
    there = {name: [at, at] for name, at in zip("abcde", theta[-1], strict=True)}
    assert sum(check(loss).where == there for _ in range(10)) >= 8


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


def test_a_failed_region_is_mended_and_checked_on_fresh_pairs(tmp_path):
    def noisier_in_a_band(seed):
        theta, x = gaussian_pairs(20_000, seed=seed)
        return lf.Pairs(theta, theta + (x - theta) * np.where(abs(theta - 4) < 1, 1.5, 1))

    def distance(x, theta):
        return (x - theta).abs()[:, 0]

    theta, x = gaussian_pairs(5000)
    pairs = {"theta": theta, "x": x, "check": noisier_in_a_band(1)}
    assert lf.calibrate(distance, LINE, **pairs).verdict == "fail"
    lf.calibrate(distance, LINE, **pairs, reserve=lambda: noisier_in_a_band(2)).save(tmp_path)
    procedure = lf.load(tmp_path, statistic=distance)
    assert (procedure.verdict, procedure.check.repaired) == ("pass", True)
    outside, inside = procedure.critical_value([0], [-4, 4], 0.9)
    assert outside == pytest.approx(1.645, rel=0.06)
    assert 1.5 * 1.6 < inside < 2 * 1.645


@given(z=st.floats(-2, 3), place=st.floats(0, 1), ceiling=st.floats(0.1, 12))
def test_a_mended_threshold_keeps_under_its_ceiling_and_agrees_with_the_p_value(z, place, ceiling):
    knots, plain = torch.tensor([0.5, 1.3], dtype=torch.float64), ChiSquaredNull(1, 1.0)
    ceilings = torch.tensor([ceiling, ceiling + 2], dtype=torch.float64)
    null = Raised(plain, [0.4], [0.6], knots, knots + torch.tensor([1.5, 1.0]), ceilings)
    z, at = torch.tensor([z], dtype=torch.float64), ([torch.tensor([place])], torch.zeros(1, 0))
    before, after = plain.critical_value(z, *at), null.critical_value(z, *at)
    assert after >= before
    assert z > 1.3 or after <= before.maximum(ceilings[-1])
    assert null.normal_score(after * (1 - 1e-6), *at) <= z < null.normal_score(after * 1.001, *at)
