from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from scipy.stats import norm

import lf2i_lightning as lf
from benchmarks import exact_coverage
from lf2i_lightning.app.building import build
from lf2i_lightning.calibrators.emulated import Emulated
from lf2i_lightning.calibrators.emulated.emulators.continuous import ContinuousEmulator
from lf2i_lightning.calibrators.monte_carlo import MonteCarlo
from lf2i_lightning.core.designs import with_faces
from tests.binomial import binomial, margin
from tests.problems import LINE, box, gaussian_pairs, shrunk, shrunk_coverage

CONFIGS = sorted((Path(__file__).parents[2] / "conf" / "calibrator").glob("*.yaml"))
CONFIGS = [path for path in CONFIGS if path.stem != "none"]


def noisy(theta):
    return theta + torch.randn_like(theta)


def test_coverage_is_flat_up_to_the_faces(line):
    for level in (0.683, 0.9, 0.95):
        assert abs(shrunk_coverage(line, level) - level).max() < 0.015
    assert line.verdict == "pass"


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_every_calibrator_covers_a_pivot_and_survives_saving(path, tmp_path):
    def pivot(x, theta):
        return (x - theta).square().sum(1)

    pivot.chi_squared_factor = 1
    calibrator = build(OmegaConf.to_container(OmegaConf.load(path)))
    procedure = lf.calibrate(pivot, LINE, simulator=noisy, budget=60_000, calibrator=calibrator)
    theta = np.linspace(-10, 10, 41)
    coverage = 2 * norm.cdf(procedure.critical_value(theta, theta, 0.9) ** 0.5) - 1
    assert abs(coverage - 0.9).max() < 0.025

    procedure.save(tmp_path)
    x = theta + np.linspace(-3, 3, 41)
    p_value = lf.load(tmp_path, statistic=pivot).p_value(x, theta)
    assert np.array_equal(p_value, procedure.p_value(x, theta))
    assert np.array_equal(p_value > 0.1, procedure.contains(x, theta, 0.9))


@pytest.mark.parametrize(("shift", "stretch"), [(0.3, 0.8)])
def test_validity_does_not_rest_on_the_emulator(monkeypatch, shift, stretch):
    honest = ContinuousEmulator.draw

    def wrong(self, points, count, seed):
        draws = honest(self, points, count, seed)
        centre = draws.mean(1, keepdim=True)
        return centre + shift * points[:, None] + stretch * (draws - centre)

    monkeypatch.setattr(ContinuousEmulator, "draw", wrong)
    theta, x = gaussian_pairs(30_000)
    error = shrunk_coverage(lf.calibrate(shrunk, LINE, theta=theta, x=x), 0.9) - 0.9
    assert abs(error).mean() < 0.015
    assert error.min() > -0.04


def test_a_simulator_keeps_to_its_budget_and_visits_the_corners():
    asked = []

    def simulator(theta):
        asked.append(theta.numpy().copy())
        return noisy(theta)

    lf.calibrate(shrunk, box(2), simulator=simulator, budget=8000)
    asked = np.concatenate(asked)
    assert 7000 < len(asked) <= 8000
    assert {(-10, -10), (-10, 10), (10, -10), (10, 10)} <= set(map(tuple, asked))


@pytest.mark.parametrize("rule", ["pivot"])
def test_five_nuisances(rule):
    space = lf.Space({"mu": (-3, 3)} | {f"nu{i}": (-2, 2) for i in range(5)}, interest=["mu"])

    def simulate(theta, rng):
        x = theta + rng.standard_normal(theta.shape) * [1, 0.2, 0.2, 0.2, 0.2, 0.2]
        x[:, 0] += 0.2 * theta[:, 1:].sum(1)
        return x

    rng = np.random.default_rng(0)
    theta = space.from_unit(rng.random((12_000, 6)))
    procedure = lf.calibrate(
        lambda x, mu: (x[:, 0] - mu[:, 0]).square(),
        space,
        theta=theta,
        x=simulate(theta, rng),
        calibrator=Emulated(rule),
    )
    extremes = np.array([[0, 1, 1, 1, 1, 1], [1, 0, 0, 0, 0, 0], [0.5] * 6])
    probes = space.from_unit(np.vstack([extremes, with_faces(16, 6, 5)])).repeat(4000, 0)
    x = simulate(probes, rng)
    coverage = procedure.contains(x, probes[:, :1], 0.9).reshape(-1, 4000).mean(1)
    if rule != "plug_in":  # which promises nothing
        assert coverage.min() > 0.9 - margin(0.9, 4000, 12_000 / 5, among=len(coverage))
    assert coverage.mean() > 0.9 - margin(0.9, 12_000 / 5)
    size = procedure.confidence_sets(x[::100], 0.9).size.mean()
    assert size > 4.2 if rule == "maximum" else size < 3.8


def feldman_cousins(budget):
    procedure = lf.calibrate(
        exact_coverage.likelihood_ratio,
        lf.Space({"mu": (0, 20)}),
        simulator=lambda theta: torch.poisson(theta + 3),
        budget=budget,
    )
    return exact_coverage.feldman_cousins(procedure)


def test_feldman_cousins_ties_are_covered_on_a_small_budget():
    _, _, coverage = feldman_cousins(40_000)
    assert coverage.min() >= 0.9 - margin(0.9, 40_000 / 10)
    assert coverage.mean() <= 0.94


def test_the_enumeration_gives_the_published_limits():
    upper = [0.95, 1.88, 3.04, 4.42, 5.60, 6.98, 8.46, 9.53, 10.99, 12.30, 13.50]
    assert exact_coverage.exact_limits(0.9)[:, 1] == pytest.approx(upper, abs=0.011)


def test_sparse_regions_turn_conservative_and_unvisited_ones_reject_nothing():
    rng = np.random.default_rng(0)
    theta = np.r_[rng.uniform(-10, 0, 5000), rng.uniform(0, 5, 40)][:, None]
    procedure = lf.calibrate(shrunk, LINE, theta=theta, x=theta + rng.normal(size=theta.shape))
    dense, sparse, unvisited = shrunk_coverage(procedure, 0.9, np.array([-5.0, 3, 9]))
    assert dense == pytest.approx(0.9, abs=0.02)
    assert sparse > 0.92
    assert unvisited == 1
    assert procedure.verdict == "inconclusive"


def test_each_category_is_covered_whatever_the_balance():
    rng, space = np.random.default_rng(0), lf.Space({"kind": ["common", "rare"]})
    labels = np.where(rng.random(20_000) < 0.1, "rare", "common")
    x = rng.normal(labels == "rare", 1 + (labels == "rare"))[:, None]
    procedure = lf.calibrate(lambda x, kind: (x - kind).abs()[:, 0], space, theta=labels, x=x)
    reach = procedure.critical_value([0], ["common", "rare"], 0.9)
    assert 2 * norm.cdf(reach / [1, 2]) - 1 == pytest.approx([0.9, 0.9], abs=0.02)
    sets = procedure.confidence_sets([0.0, 3.0, 9.0], 0.9)
    assert sets.labels["kind"].tolist() == [[True, True], [False, True], [False, False]]
    assert sets.size.tolist() == [2, 1, 0]


def test_a_categorical_nuisance_takes_its_worst_case():
    space = lf.Space({"mu": (-3, 3), "noise": ["low", "high"]}, interest=["mu"])
    procedure = lf.calibrate(
        lambda x, mu: (x - mu).abs()[:, 0],
        space,
        simulator=lambda theta: theta[:, :1] + (1 + theta[:, 1:]) * torch.randn(len(theta), 1),
        budget=20_000,
    )
    assert procedure.critical_value([0], [-3, 0, 3], 0.9) == pytest.approx(2 * 1.645, rel=0.06)


def test_dataset_sizes_are_calibrated_apart_and_others_refused():
    procedure = lf.calibrate(
        lambda x, theta: (x.mean(1) - theta).abs()[:, 0],
        LINE,
        simulator=noisy,
        budget=50_000,
        n=[1, 9],
    )
    sets = procedure.confidence_sets([np.zeros((9, 1)), np.zeros((1, 1))], 0.9)
    assert sets.size == pytest.approx([3.29 / 3, 3.29], rel=0.08)
    with pytest.raises(ValueError, match="dataset size"):
        procedure.confidence_sets(np.zeros((2, 4, 1)), 0.9)


def test_monte_carlo_refuses_labelled_pairs():
    theta, x = gaussian_pairs(500)
    with pytest.raises(ValueError, match="needs a simulator"):
        lf.calibrate(shrunk, LINE, theta=theta, x=x, calibrator=MonteCarlo())


def test_a_learned_space_survives_saving_and_agrees_with_the_p_value(tmp_path):
    rng = np.random.default_rng(0)
    theta = rng.standard_normal((3000, 2))
    x = np.pad(rng.normal(theta, 0.3), [(0, 0), (0, 130)])  # too wide to emulate
    space = lf.Space.from_labels(theta, ["a", "b"])

    def pulled(x, theta):
        return (x[:, :2] / 2 - theta).square().sum(1)

    procedure = lf.calibrate(pulled, space, theta=theta, x=x)
    assert procedure.nulls[(132,), ()].tables[0].surface.density is not None
    procedure.save(tmp_path)
    x, theta = x[space.holds(theta)], theta[space.holds(theta)]
    p_value = lf.load(tmp_path, statistic=pulled).p_value(x, theta)
    assert np.array_equal(p_value, procedure.p_value(x, theta))
    assert np.array_equal(p_value > 0.1, procedure.contains(x, theta, 0.9))


def test_labels_on_a_grid_calibrate():
    rng = np.random.default_rng(0)
    theta = rng.integers(-4, 5, (3000, 2)).astype(float)
    space = lf.Space.from_labels(theta, ["a", "b"])
    procedure = lf.calibrate(shrunk, space, theta=theta, x=rng.normal(theta))
    assert procedure.contains(rng.normal(theta), theta, 0.9).mean() == binomial(0.9, 3000, 3000)
