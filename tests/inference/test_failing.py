import numpy as np
import pytest

import lf2i_lightning as lf
from lf2i_lightning.calibrators.quantile_regression import QuantileRegression
from lf2i_lightning.core.designs import near_faces, place
from lf2i_lightning.inference.failing import without_failing

MASSES = lf.Space({"m1": (5, 50), "m2": (5, 50)})


def ordered(theta, rng):
    theta = np.asarray(theta)
    return np.where(theta[:, :1] >= theta[:, 1:], rng.normal(theta), np.nan)


def squared(x, theta):
    return (x - theta).square().sum(1)


def test_a_region_where_the_simulator_always_fails_is_in_no_set(tmp_path):
    lf.calibrate(
        squared, MASSES, simulator=ordered, budget=20_000, calibrator=QuantileRegression(100)
    ).save(tmp_path)
    procedure = lf.load(tmp_path, statistic=squared)
    assert 0.4 < procedure.notes["left_out"]["share"] < 0.5
    border = np.linspace([5, 5], [50, 50], 200)
    assert procedure.space.holds(border).all()
    x, failing = [[20.0, 30.0]], [20, 30]
    assert not procedure.contains(x, failing, 0.9) and procedure.p_value(x, failing) < 0.01
    assert "empty" in procedure.confidence_sets(x, 0.9).flags[0]


def test_a_region_where_it_fails_only_often_is_kept():
    theta, rng = place(MASSES, near_faces(20_000, 2, 0)), np.random.default_rng(0)
    succeeded = (theta[:, 0] < 30) | (rng.random(len(theta)) < 0.03)
    assert without_failing(MASSES, theta, succeeded, 0).works is None


def test_a_measurement_leaves_such_a_region_out_too():
    def first(x, m1):
        return squared(x[:, :1], m1)

    space = lf.Space({"m1": (0, 50), "m2": (5, 50)}, ["m1"])
    sets = lf.measure(first, space, [5.5, 7], simulator=ordered, budget=80_000).confidence_set(0.9)
    ((lower, upper),) = sets.intervals(0)
    assert 3.8 < lower <= 5 and upper == pytest.approx(5.5 + 1.645, abs=0.15)
