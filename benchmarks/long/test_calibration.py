"""The default calibrator on large budgets."""

import lf2i_lightning as lf
from tests.calibrators.emulated.test_construction import in_a_hole, require_repaired
from tests.calibrators.test_calibrators import feldman_cousins, noisy
from tests.problems import LINE, shrunk, shrunk_coverage


def test_three_sigma_from_a_cheap_simulator():
    procedure = lf.calibrate(shrunk, LINE, simulator=noisy, budget=1_000_000)
    rate = (1 - shrunk_coverage(procedure, 0.9973)) / 0.0027
    assert rate.min() > 0.8
    assert rate.max() < 1.2


def test_feldman_cousins_table():
    _, stray, coverage = feldman_cousins(1_000_000)
    assert stray.max() <= 0.1
    assert coverage.min() >= 0.89


def test_a_simulator_repairs_a_hole_that_follows_no_axis(tmp_path):
    require_repaired(tmp_path, simulator=in_a_hole, budget=60_000)
