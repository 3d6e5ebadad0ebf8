"""`atypical` on wide x."""

import numpy as np
import pytest

import lf2i_lightning as lf
from lf2i_lightning.calibrators.chi_squared import ChiSquared
from lf2i_lightning.inference.novelty import FALSE_ALARMS
from tests.binomial import binomial

SPACE = lf.Space({"slope": (0, 1)})


class Slope:
    """A model that, like a network, gives an ordinary answer for any x."""

    def moments(self, x):
        half = x.shape[1] // 2
        estimate = (x[:, half:].mean(1) / x[:, :half].mean(1)).log().clip(0, 1)
        return estimate, 0 * estimate + 0.01


def spectra(slope, width, rng):
    """Of any brightness and with an absorption line. One in fifty is very noisy."""
    place = np.linspace(-1, 1, width)
    flux = np.exp(slope * place) * (1 - 0.5 * np.exp(-((place / 0.05) ** 2)))
    noise = np.where(rng.random(slope.shape) < 0.02, 0.3, 0.02)
    return rng.lognormal(0, 0.3, slope.shape) * rng.normal(flux, noise)


@pytest.mark.parametrize("width", [100, 800])
def test_foreign_spectra_are_flagged_and_usual_ones_at_the_stated_rate(width, tmp_path):
    rng, model = np.random.default_rng(0), Slope()
    theta = rng.random((5000, 1))
    pairs = {"theta": theta, "x": spectra(theta, width, rng)}
    lf.calibrate(lf.Waldo(model, SPACE), SPACE, **pairs, calibrator=ChiSquared()).save(tmp_path)
    procedure = lf.load(tmp_path, estimator=model)

    def flagged(x):
        return np.mean(["atypical" in flags for flags in procedure.confidence_sets(x, 0.9).flags])

    usual = spectra(rng.random((6000, 1)), width, rng)
    assert flagged(usual) == binomial(FALSE_ALARMS, 6000, 3300)
    spiked = usual[:100].copy()
    spiked[:, width // 3] *= 3
    no_line = usual[:100] / (1 - 0.5 * np.exp(-((np.linspace(-1, 1, width) / 0.05) ** 2)))
    steep = spectra(np.full((100, 1), 3.0), width, rng)
    found = list(map(flagged, (spiked, no_line, steep, 30 * usual[:100])))
    assert min(found) > 0.9, found


def test_another_statistic_can_be_compared_on_large_datasets():
    class Mean:
        def moments(self, x):
            return x.mean(1), x.var(1) / x.shape[1]

    def pull(x, theta):
        return (x.mean(1) - theta).square()[:, 0] * x.shape[1]

    def simulate(theta, rng):
        return rng.normal(theta)

    pull.chi_squared_factor, calibrator = 1, ChiSquared()
    procedure = lf.calibrate(
        pull, SPACE, simulator=simulate, budget=1200 * 600, n=600, calibrator=calibrator
    )
    x = simulate(np.full((3, 600, 1), 0.5), np.random.default_rng(0))
    sets = procedure.with_chi_squared(lf.Waldo(Mean(), SPACE)).confidence_sets(x, 0.9)
    assert sets.size == pytest.approx(2 * 1.645 / 600**0.5, rel=0.1)
