"""Where thresholds are raised over the fit, and where they need not be."""

import numpy as np
import torch
from scipy.stats import chi2

import lf2i_lightning as lf
from lf2i_lightning.calibrators.emulated import choosing
from lf2i_lightning.calibrators.emulated.emulators.transport import TransportEmulator
from lf2i_lightning.calibrators.emulated.regression import Regression, knots_for
from lf2i_lightning.core.designs import near_faces
from lf2i_lightning.core.seeds import seeded
from tests.binomial import binomial
from tests.problems import box


def test_the_error_is_small_on_a_face_that_holds_many_pairs():
    with seeded(0):
        points = torch.from_numpy(near_faces(20_000, 1, 0)).float()[torch.randperm(20_000)]
        layer = (-points.minimum(1 - points)[:, 0] / 0.003).exp()
        y = 1.5 * layer + (1 - 0.8 * layer) * torch.randn(len(points))
        network = Regression(points, y, knots_for(len(y)), -np.inf, layered=1).surface()
    on_face = int((points == 0).sum())
    assert network.predict(torch.tensor([[0.0], [1.0]]))[2].max() < 3 / on_face**0.5


def test_a_guess_that_errs_on_too_few_pairs_to_show_is_held_up_to_the_pairs_own_law(monkeypatch):
    honest = TransportEmulator.draw

    def too_quiet_in_a_spot(self, points, count, seed):
        gap = (points - torch.tensor([0.5, 1.0])) / torch.tensor([0.1, 0.01])
        loudness = 1 - 0.15 * (-gap.norm(dim=1)).exp()
        return honest(self, points, count, seed) * loudness[:, None, None]

    monkeypatch.setattr(TransportEmulator, "draw", too_quiet_in_a_spot)
    monkeypatch.setattr(choosing, "_stands", lambda *_: True)
    rng = np.random.default_rng(0)
    theta, x = rng.uniform(-1, 1, (24_000, 2)), rng.standard_normal((24_000, 3))
    procedure = lf.calibrate(lambda x, theta: x.square().sum(1), box(2, half=1), theta=theta, x=x)
    spot, *elsewhere = chi2.cdf(procedure.critical_value(x[0], [[0, 1], *theta[:200]], 0.683), 3)
    assert chi2.cdf(chi2.ppf(0.683, 3) * 0.85**2, 3) < 0.55
    assert spot > 0.63
    assert np.mean(elsewhere) == binomial(0.683, 18_000)
