import numpy as np
import pytest

import lf2i_lightning as lf
from lf2i_lightning.calibrators.chi_squared import ChiSquared
from lf2i_lightning.calibrators.emulated import Emulated


def test_no_event_gives_poissons_limit_though_the_fit_would_reject_it(monkeypatch, tmp_path):
    space = lf.Space({"s": (0, 20), "b": (0.1, 100)}, interest=["s"], log=["b"])

    def simulate(theta, rng):
        sizes = rng.poisson(np.asarray(theta).sum(1))
        return lf.Events(rng.random((sizes.sum(), 1)), sizes)

    def deficit(x, theta):
        return 100 * (theta[:, 0] - x.shape[1]).clamp(min=0)

    deficit.chi_squared_factor = 1
    monkeypatch.setattr(Emulated, "upfront", 1.0)
    monkeypatch.setattr(Emulated, "fit", lambda self, problem: ChiSquared().fit(problem))
    monkeypatch.setattr("lf2i_lightning.inference.calibrate.checked", lambda first, *_: first)
    lf.calibrate(deficit, space, simulator=simulate, budget=30_000).save(tmp_path)
    procedure = lf.load(tmp_path, statistic=deficit)
    for level in (0.9, 0.95):
        exact = -np.log(1 - level) - 0.1
        assert procedure.confidence_sets([[]], level).upper[0, 0] == pytest.approx(
            exact + 0.2, abs=0.22
        )
