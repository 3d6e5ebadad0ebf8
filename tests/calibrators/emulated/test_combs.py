"""Fine structure along one axis."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

import lf2i_lightning as lf
from lf2i_lightning.calibrators import emulated
from lf2i_lightning.calibrators.emulated.combs import combs_in
from lf2i_lightning.calibrators.emulated.emulation import Emulation
from lf2i_lightning.core.designs import with_faces

SPACE = lf.Space({"height": (0, 1), "frequency": (0, 1)})


def bias(theta):
    """Twelve peaks, which grow with the other parameter."""
    return 1.2 * theta[:, 0] * np.sin(12 * np.pi * theta[:, 1]) ** 4


def test_peaks_along_a_scan_are_followed_and_saved(monkeypatch, tmp_path):
    def statistic(x, theta):
        return x[:, 0] + torch.from_numpy(bias(theta.numpy()))

    monkeypatch.setattr(emulated, "emulate", lambda *_, **__: Emulation())
    rng = np.random.default_rng(0)
    theta, x = rng.random((20_000, 2)), rng.standard_normal((20_000, 1))
    lf.calibrate(statistic, SPACE, theta=theta, x=x).save(tmp_path)
    procedure, probes = lf.load(tmp_path, statistic=statistic), with_faces(1024, 2, seed=1)
    coverage = norm.cdf(procedure.critical_value(x[0], probes, 0.9) - bias(probes))
    assert coverage.min() > 0.84 and coverage.mean() < 0.925


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(1, 6), st.integers(30, 5000))
def test_a_comb_is_found_on_its_own_axis_and_never_in_noise(seed, axes, count):
    generator = torch.Generator().manual_seed(seed)
    points = torch.rand(count + 3000, axes, generator=generator)
    noise = torch.randn(len(points), generator=generator)
    assert not combs_in(points[:count], noise[:count])[0]
    combs, heights = combs_in(points, noise + (70 * points[:, -1]).sin() / 2)
    assert combs == [(axes - 1, len(heights))]


@pytest.mark.parametrize("places", [[0.4], [0.0, 1.0]])
def test_one_bump_or_a_layer_on_each_face_gets_no_comb(places):
    generator = torch.Generator().manual_seed(0)
    points = torch.rand(20_000, 1, generator=generator)
    bumps = (-((points - torch.tensor(places)) / 0.015).square()).exp().sum(1)
    assert not combs_in(points, bumps + torch.randn(20_000, generator=generator))[0]
