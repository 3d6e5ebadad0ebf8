"""The default calibrator on problems whose coverage is known in closed form."""

import math
from unittest.mock import patch

import numpy as np
import pytest
import torch
from scipy.stats import norm

import lf2i_lightning as lf
from lf2i_lightning.calibrators import bends, emulated
from lf2i_lightning.calibrators.emulated import Emulated
from lf2i_lightning.calibrators.emulated.emulation import Emulation
from lf2i_lightning.calibrators.nulls.network import QuantileNetwork
from lf2i_lightning.core.designs import with_faces
from lf2i_lightning.core.seeds import seeded
from tests.binomial import margin
from tests.problems import LINE, box, gaussian_pairs

SPACE = box(4, half=1)


@pytest.mark.parametrize("seed", range(5))
def test_widening_a_window_lowers_no_quantile(seed):
    def network(**given):
        return QuantileNetwork(2, torch.linspace(-1, 2, 7), 4, windows=1, added=[0], **given)

    shapes = [*network().trend_shapes.values(), *network().window_shapes.values()]
    with seeded(seed):
        weights, points = 0.5 * torch.randn(sum(map(math.prod, shapes))), torch.rand(500, 2)
    fit = {"weights": weights, "deviations": torch.zeros(1, len(weights))}
    rise = network(**fit, cores=[[0.1, 0.7, 3]]).bound(points) - network(**fit).bound(points)
    assert rise.min() >= 0
    assert seed or rise.max() > 0

    cores, is_central = [[0.1, 0.7, 3]], (points - 0.5).norm(dim=1) < 0.4
    wider = network(**fit, cores=cores, outskirts=[0.4, 0.6, 4]).bound(points)
    assert torch.equal(wider[is_central], network(**fit, cores=cores).bound(points)[is_central])
    assert (wider >= network(**fit).bound(points)).all()
    assert seed or not torch.equal(wider, network(**fit, cores=cores).bound(points))


def test_a_scale_over_decades_is_covered_down_to_its_lower_face():
    rng = np.random.default_rng(0)
    theta = rng.uniform(0.02, 10, (20_000, 1))
    x = np.pad(rng.normal(0, theta), [(0, 0), (0, 130)])  # too wide to emulate
    procedure = lf.calibrate(
        lambda x, theta: x[:, 0].abs(), lf.Space({"width": (0.02, 10)}), theta=theta, x=x
    )
    widths = np.geomspace(0.02, 10, 30)
    coverage = 2 * norm.cdf(procedure.critical_value(x[0], widths, 0.9) / widths) - 1
    assert coverage.min() >= 0.86
    assert coverage[widths > 0.5].mean() <= 0.9 + margin(0.9, 20_000 / 4)


@pytest.mark.parametrize("columns", [1])
def test_a_face_on_which_the_statistic_is_always_zero_is_never_rejected(columns):
    rng, space = np.random.default_rng(0), lf.Space({"mu": (0, 4), "width": (1, 2)})
    theta = space.from_unit(rng.random((3000, 2)))
    x = rng.normal(theta[:, :1], theta[:, 1:], (3000, columns))

    def deficit(x, theta):
        return (theta[:, 0] - x.mean(1)).clamp(min=0) ** 2 - x.mean(1).clamp(max=0) ** 2

    with patch("lf2i_lightning.calibrators.emulated.law._DOUBT", -np.inf):
        procedure = lf.calibrate(deficit, space, theta=theta, x=x)
    face = np.c_[np.zeros(50), np.linspace(1, 2, 50)]
    assert procedure.contains(x[:50], face, 0.683).all()
    assert (procedure.p_value(x[:50], face) > 0.9).all()


def test_a_far_tail_rests_on_real_pairs_where_the_emulator_has_none(monkeypatch):
    honest = "lf2i_lightning.calibrators.emulated.emulators.continuous.ContinuousEmulator.draw"

    def without_tails(self, points, count, seed):
        draws = torch.from_numpy(norm.ppf((np.arange(count) + 0.5) / count)).clamp(-1.9, 1.9)
        return (20 * points - 10)[:, None] + draws[:, None]

    monkeypatch.setattr(honest, without_tails)
    theta, x = gaussian_pairs(2000)
    procedure = lf.calibrate(lambda x, mu: (x - mu).abs()[:, 0], LINE, theta=theta, x=x)
    reach = procedure.critical_value([0], np.linspace(-10, 10, 21), 0.99)
    assert (2 * norm.cdf(reach) - 1).min() >= 0.99 - margin(0.99, 2000)


def test_pairs_beyond_those_that_are_regressed_still_vouch_for_the_tail(monkeypatch):
    monkeypatch.setattr("lf2i_lightning.calibrators.emulated.law._MOST_REGRESSED", 1000)
    theta, x = gaussian_pairs(5000)
    procedure = lf.calibrate(lambda x, mu: (x - mu).abs()[:, 0], LINE, theta=theta, x=x)
    coverage = 2 * norm.cdf(procedure.critical_value([0], np.linspace(-9, 9, 19), 0.997)) - 1
    assert coverage.mean() >= 0.997 - margin(0.997, 5000)


def test_a_p_value_says_when_it_is_only_a_bound(line):
    p_value = line.p_value([0.0, 9.0, np.nan], [0.0])
    assert p_value.is_bound.tolist() == [False, True, False]
    assert p_value[1:].is_bound.tolist() == [True, False]
    assert not line.supports(1 - p_value[1])
    assert type(p_value < 0.1) is np.ndarray
    assert not line.with_chi_squared(lf.Waldo(Exact(), LINE)).p_value([9.0], [0.0]).is_bound.any()


class Exact:
    def moments(self, x):
        return x, torch.ones(len(x), 1, 1)


def test_a_law_too_rough_to_fit_is_covered_by_its_measured_roughness():
    def bias(theta):
        return 0.35 * np.sin(300 * theta[:, 0]) * np.sin(200 * theta[:, 1])

    def simulate(theta, rng):
        return np.pad(rng.normal(bias(np.asarray(theta)))[:, None], [(0, 0), (0, 130)])

    procedure = lf.calibrate(lambda x, theta: x[:, 0], SPACE, simulator=simulate, budget=30_000)
    probes = SPACE.from_unit(with_faces(1000, 4, 0))
    coverage = norm.cdf(procedure.critical_value(np.zeros(131), probes, 0.9) - bias(probes))
    assert norm.cdf(norm.ppf(0.9) - bias(probes)).min() < 0.83
    assert coverage.min() >= 0.86
    assert coverage.mean() <= 0.96


def test_a_margin_for_roughness_at_estimated_nuisances_survives_saving(tmp_path):
    def simulate(theta, rng):
        return rng.normal(theta + 0.3 * np.sin(200 * np.asarray(theta)[:, :1]), 0.2)

    def statistic(x, theta):
        return x[:, 0] - theta[:, 0]

    space = lf.Space(dict.fromkeys("abcd", (-1, 1)), interest=["a"])
    options = {"simulator": simulate, "budget": 6000, "calibrator": Emulated("plug_in")}
    (procedure := lf.calibrate(statistic, space, **options)).save(tmp_path)
    assert "Roughness" in (tmp_path / "procedure.json").read_text()
    x = np.random.default_rng(0).uniform(-1, 1, (300, 4))
    loaded = lf.load(tmp_path, statistic=statistic)
    assert np.array_equal(*(each.critical_value(x, x[:, :1], 0.9) for each in (procedure, loaded)))


def test_two_holes_are_repaired_and_saved(monkeypatch, tmp_path):
    def bias(theta):
        """Along a circle and a line, which no one quadratic follows."""
        a, b = np.asarray(theta).T
        gap = np.minimum(abs(np.hypot(a + 0.3, b - 0.3) - 0.45), abs(0.8 * a - 0.6 * b - 0.5))
        return 1.5 * np.exp(-((gap / 0.03) ** 2))

    def statistic(x, theta):
        return x[:, 0] + torch.from_numpy(bias(theta))

    monkeypatch.setattr(bends, "_FAINTEST", np.inf)
    monkeypatch.setattr(emulated, "emulate", lambda *_, **__: Emulation())
    rng, space = np.random.default_rng(0), box(2, half=1)
    theta, x = rng.uniform(-1, 1, (15_000, 2)), rng.standard_normal((15_000, 1))
    lf.calibrate(statistic, space, theta=theta, x=x).save(tmp_path)
    procedure, probes = lf.load(tmp_path, statistic=statistic), theta[:4000]
    coverage = norm.cdf(procedure.critical_value(x[0], probes, 0.9) - bias(probes))
    assert coverage.min() >= 0.8
    assert coverage.mean() <= 0.93
