"""The default calibrator on harder problems whose coverage is known in closed form."""

import numpy as np
import pytest
import torch
from scipy.stats import chi2, ncx2

import lf2i_lightning as lf
from lf2i_lightning.core.designs import with_faces
from tests.binomial import margin
from tests.calibrators.emulated.test_construction import SPACE


def noise(theta):
    """60% higher along a thin saddle that fills about 5% of the space."""
    gap = theta.sum(1) / 2 + 0.5 * (theta[:, 0] ** 2 - theta[:, 1] ** 2)
    return 1 + 0.6 * np.exp(-((gap / 0.05) ** 2))


def in_a_hole(theta, rng):
    return rng.normal(theta, noise(np.asarray(theta))[:, None])


def squared_distance(x, theta):
    return (x - theta).square().sum(1)


def test_a_hole_that_follows_no_axis_is_repaired(tmp_path):
    rng = np.random.default_rng(0)
    theta = rng.uniform(-1, 1, (40_000, 4))
    require_repaired(tmp_path, theta=theta, x=in_a_hole(theta, rng))


def test_a_simulator_repairs_a_hole_that_follows_no_axis(tmp_path):
    require_repaired(tmp_path, simulator=in_a_hole, budget=60_000)


def require_repaired(tmp_path, **data):
    lf.calibrate(squared_distance, SPACE, **data).save(tmp_path)
    procedure = lf.load(tmp_path, statistic=squared_distance)
    probes = SPACE.from_unit(with_faces(4096, 4, seed=7))
    coverage = chi2.cdf(procedure.critical_value(probes[0], probes, 0.9) / noise(probes) ** 2, 4)
    assert chi2.cdf(chi2.ppf(0.9, 4) / noise(probes).max() ** 2, 4) < 0.5
    assert coverage.min() >= 0.85
    assert coverage.mean() <= 0.93
    x = in_a_hole(probes, np.random.default_rng(1))
    assert np.array_equal(procedure.p_value(x, probes) > 0.1, procedure.contains(x, probes, 0.9))


def test_a_corner_in_which_the_statistic_rises_steeply_is_covered():
    """The estimate saturates in 0.3% of the space, and is 4σ off at the corner itself."""
    rng, space = np.random.default_rng(0), lf.Space({"a": (1, 6), "b": (1, 3)})

    def bias(theta):
        return 4 * (theta.prod(1) - 17).clip(0)

    theta = space.from_unit(rng.random((20_000, 2)))
    x = np.pad(rng.normal(bias(theta))[:, None], [(0, 0), (0, 130)])  # too wide to emulate
    procedure = lf.calibrate(lambda x, theta: x[:, 0].square(), space, theta=theta, x=x)
    probes = space.from_unit(np.r_[with_faces(200, 2, 0), 1 - 0.04 * with_faces(50, 2, 1)])
    coverage = ncx2.cdf(procedure.critical_value(x[0], probes, 0.9), 1, bias(probes) ** 2)
    assert coverage.min() >= 0.85
    assert coverage[:200].mean() <= 0.9 + margin(0.9, 20_000 / 10)


def test_ties_at_small_counts_keep_no_emulator_that_fails_at_large_ones():
    rng, space = np.random.default_rng(0), lf.Space({"a": (0, 12)})

    def pearson(x, a):
        return (x.sum(1) - 2 * a[:, 0].exp()).square() / (2 * a[:, 0].exp())

    theta = rng.uniform(0, 12, (12_000, 1))
    x = rng.poisson(np.exp(theta), (len(theta), 2))
    procedure = lf.calibrate(pearson, space, theta=theta, x=x)
    coverage = chi2.cdf(procedure.critical_value(x[0], np.linspace(4, 12, 17), 0.9), 1)
    assert coverage.min() >= 0.9 - margin(0.9, 12_000 / 6, among=17)
    assert coverage.mean() <= 0.9 + margin(0.9, 12_000 / 3)


@pytest.mark.parametrize("count", [1, 3])
def test_a_one_sided_statistic_with_nuisances_is_covered_and_not_far_more(count):
    space = lf.Space({"mu": (0, 5)} | {f"nu{i}": (-2, 2) for i in range(count)}, interest=["mu"])

    def simulate(theta, rng):
        x = rng.normal(theta, [1, *[0.3] * count])
        x[:, 0] += 0.3 * theta[:, 1:].sum(1)
        return x

    def deficit(x, mu):
        """Like q̃: 0 half of the time, and always at μ = 0."""
        estimate = x[:, 0] - 0.25 * x[:, 1:].sum(1)
        return (mu[:, 0] - estimate).clamp(min=0) ** 2 - estimate.clamp(max=0) ** 2

    procedure = lf.calibrate(deficit, space, simulator=simulate, budget=60_000)
    probes = space.from_unit(with_faces(32, 1 + count, seed=3))
    probes[:, 0] = np.geomspace(0.003, 5, 32)
    theta = probes.repeat(4000, 0)
    x = simulate(theta, np.random.default_rng(1))
    coverage = procedure.contains(x, theta[:, :1], 0.9).reshape(32, -1).mean(1)
    assert coverage.min() >= 0.9 - margin(0.9, 4000, 60_000 / 10, among=32)
    assert coverage[probes[:, 0] > 0.1].mean() <= 0.93
    assert procedure.contains(x[:100], [0.0], 0.9).all()


def test_a_one_sided_statistic_of_many_counts_is_covered_at_each_theta():
    background, shape = np.linspace(30, 5, 6), np.array([0, 1, 3, 3, 1, 0]) / 8

    def statistic(x, theta):
        estimate = ((x.numpy() - background) * shape).sum(1) / (shape @ shape)
        return torch.from_numpy((theta[:, 0].numpy() - estimate).clip(0) ** 2)

    rng = np.random.default_rng(0)
    theta = rng.uniform(0, 60, (15_000, 1))
    x = rng.poisson(background + theta * shape)
    procedure = lf.calibrate(statistic, lf.Space({"s": (0, 60)}), theta=theta, x=x)
    for signal in (0.0, 5.0, 30.0, 60.0):
        at = np.full((20_000, 1), signal)
        x = procedure.observe(rng.poisson(background + at * shape))
        for level in (0.683, 0.9):
            assert procedure.contains(x, at, level).mean() == pytest.approx(level, abs=0.025)
