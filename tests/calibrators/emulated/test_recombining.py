"""New pairs from the independent parts of neighbouring ones."""

import numpy as np
import torch
from scipy.stats import chi2

import lf2i_lightning as lf
from lf2i_lightning.calibrators import emulated
from lf2i_lightning.calibrators.emulated.emulation import Emulation
from lf2i_lightning.calibrators.emulated.emulators import parts

SPACE, WIDTH = lf.Space({"scale": (1, 3)}), 16


def test_columns_that_are_tied_in_value_or_in_size_stay_together():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((500, 12, 6)) * rng.uniform(0.1, 10, (500, 1, 1))
    x[..., 1] += 0.3 * x[..., 0]
    x[..., 3:5] *= rng.exponential(size=(500, 12, 1))
    found = parts.parts_of(torch.from_numpy(x).flatten(0, 1), torch.arange(6000).view(500, 12))
    assert found.tolist() == [0, 0, 1, 2, 2, 3]


def power(x, theta):
    return x.square().sum(1)


def calibrated(monkeypatch, noise):
    """With no emulator. Also gives whether recombined pairs served."""
    laws = []
    monkeypatch.setattr(emulated, "rehearsed", laws.append)
    monkeypatch.setattr(emulated, "emulate", lambda *_, **__: Emulation())
    theta = np.random.default_rng(1).uniform(1, 3, (len(noise), 1))
    procedure = lf.calibrate(power, SPACE, theta=theta, x=theta * noise)
    probes = np.linspace(1, 3, 41)[:, None]
    critical = procedure.critical_value(noise[0], probes, 0.9) / probes[:, 0] ** 2
    return critical, laws[0].guess is not None


def test_independent_columns_are_recombined_and_cover(monkeypatch):
    noise = np.random.default_rng(0).standard_normal((10_000, WIDTH))
    critical, served = calibrated(monkeypatch, noise)
    assert served
    assert abs(chi2.cdf(critical, WIDTH) - 0.9).max() < 0.02


def test_a_tie_that_no_two_columns_show_is_caught_by_the_real_pairs(monkeypatch):
    """One row in eight has louder noise, which the test of any two columns is made to miss."""
    monkeypatch.setattr(parts, "_TIED", np.inf)
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((10_000, WIDTH)) * (1 + (rng.random((10_000, 1)) < 1 / 8))
    critical, served = calibrated(monkeypatch, noise)
    assert not served
    assert (7 * chi2.cdf(critical, WIDTH) + chi2.cdf(critical / 4, WIDTH)).min() / 8 > 0.88
