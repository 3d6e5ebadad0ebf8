import numpy as np
import pytest

from lf2i_lightning.core.space import Space
from lf2i_lightning.diagnostics.health import Health, estimates_of, loss_findings
from tests.diagnostics.cases import GaussianMoments, gaussian_pairs

SPACE = Space({"nu": (0, 1), "mu": (-5, 5)}, interest=["mu"])
FALLING = 1 + np.exp(-np.arange(20) / 3)


def findings(count=2000, outside=None, **flaws):
    estimates = estimates_of(GaussianMoments(SPACE, **flaws), SPACE, gaussian_pairs(SPACE, count))
    return Health(estimates, True, outside, {}).findings()


def test_an_exact_estimator_is_healthy():
    assert findings(outside=0.001) == []


@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        ({"width": 0.7}, "mu is too narrow"),
        ({"width": 1.4}, "mu is too wide"),
        ({"shift": -0.3}, "mu is biased by -0."),
        ({"outside": 0.2}, "20.0% of the posterior's mass is outside"),
    ],
)
def test_each_flaw_is_named(flaw, words):
    assert words in findings(**flaw)[0]


def test_a_few_pairs_raise_no_alarm_by_chance():
    assert findings(count=30) == []


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (FALLING + np.random.default_rng(0).normal(0, 0.01, 20), None),
        (FALLING + 0.6 * (np.arange(20) == 15), "unstable"),
        (FALLING + 0.03 * np.arange(20), "unstable"),
        (np.r_[FALLING, np.nan], "not finite"),
        (FALLING[:1], None),
    ],
)
def test_an_unstable_loss_is_told_from_a_noisy_one(values, words):
    found = loss_findings({"train_loss": [], "val_loss": list(enumerate(values))})
    assert [words in finding for finding in found] == ([True] if words else [])
