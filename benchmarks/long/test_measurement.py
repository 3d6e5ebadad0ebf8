"""The coverage of one measurement's limits, over many measurements."""

import numpy as np

import lf2i_lightning as lf
from tests.binomial import margin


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
