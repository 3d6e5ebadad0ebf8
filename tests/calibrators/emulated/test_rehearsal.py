"""The margin for roughness that labelled pairs get from an emulator's repeats."""

import numpy as np
import torch
from scipy.stats import norm

import lf2i_lightning as lf
from lf2i_lightning.calibrators.emulated import regression, rehearsal
from lf2i_lightning.core.designs import with_faces
from tests.problems import box

SPACE = box(4, half=1)
PROBES = SPACE.from_unit(with_faces(1000, 4, 0))


def ripples(theta):
    return 0.5 * np.sin(17 * theta[:, 0] + 11 * theta[:, 1]) * np.cos(13 * theta[:, 3])


def coverage_with(monkeypatch, bias):
    def statistic(x, theta):
        return (x - theta).sum(1) / 2 + torch.from_numpy(bias(theta.numpy()))

    monkeypatch.setattr(regression, "MOST_WINDOWS", 0)
    rng = np.random.default_rng(0)
    theta = rng.uniform(-1, 1, (16_000, 4))
    procedure = lf.calibrate(statistic, SPACE, theta=theta, x=rng.normal(theta))
    return norm.cdf(procedure.critical_value(PROBES[0], PROBES, 0.9) - bias(PROBES))


def test_ripples_too_fine_to_fit_are_covered(monkeypatch):
    assert norm.cdf(norm.ppf(0.9) - ripples(PROBES)).min() < 0.8
    coverage = coverage_with(monkeypatch, ripples)
    assert coverage.min() >= 0.86
    assert coverage.mean() <= 0.97


def test_ripples_that_only_the_emulator_has_widen_nothing(monkeypatch):
    def wrong(problem, at, count):
        bias = torch.from_numpy(ripples(2 * at.double().numpy() - 1))
        return torch.randn(len(at), count) + bias[:, None]

    monkeypatch.setattr(rehearsal, "emulated_values", wrong)
    assert coverage_with(monkeypatch, lambda theta: 0 * theta[:, 0]).mean() <= 0.91
