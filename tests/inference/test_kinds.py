"""Calibration with every kind of parameter at once, beside categories and conditions."""

import numpy as np
import pytest
import torch

import lf2i_lightning as lf
from lf2i_lightning.calibrators.monte_carlo import MonteCarlo
from lf2i_lightning.calibrators.quantile_regression import QuantileRegression
from tests.binomial import binomial

SPACE = lf.Space(
    {"k": (1, 200), "kind": ["a", "b", "c"], "j": (1, 50), "t": (0, 1)},
    interest=["k", "kind"],
    log=["k"],
    periodic=["t"],
    integer=["k", "j"],
    where="j <= k and kind != 'c' and (kind == 'a' or k >= 10)",
)


def simulate(theta, rng):
    """A noisy log k, and that noise's level."""
    assert SPACE.holds(theta).all()
    noise = rng.uniform(0.1, 0.3, len(theta))
    return np.column_stack([rng.normal(np.log(np.asarray(theta)[:, 0]), noise), noise])


def distance(x, theta):
    assert (theta % 1 == 0).all()
    return ((x[:, 0] - theta[:, 0].log()) / x[:, 1]).abs()


def test_kinds_combine_and_nothing_is_asked_outside_the_space(tmp_path):
    options = {"budget": 20_000, "conditions": [1], "calibrator": QuantileRegression(60)}
    lf.calibrate(distance, SPACE, simulator=simulate, **options).save(tmp_path)
    procedure = lf.load(tmp_path, statistic=distance)
    sets = procedure.confidence_sets([[np.log(10.35), 0.12]], 0.9)
    assert sets.intervals(0).tolist() == [[[9, 0], [12, 0]], [[10, 1], [12, 1]]]
    assert sets.size == 7
    with pytest.raises(lf.InputError, match="outside"):
        procedure.contains([[0, 0.1]], [5, "b"], 0.9)


def test_per_point_monte_carlo_covers_each_integer():
    def error(x, k):
        return (x - k)[:, 0].abs()

    def noisy(k):
        return k + k * torch.randn(k.shape) / 10

    space = lf.Space({"k": (1, 4)}, integer=["k"])
    procedure = lf.calibrate(error, space, simulator=noisy, budget=80_000, calibrator=MonteCarlo())
    for k in range(1, 5):
        x = np.random.default_rng(k).normal(k, k / 10, (2000, 1))
        assert procedure.contains(x, [k], 0.9).mean() == binomial(0.9, 2000, 3000, among=4)
