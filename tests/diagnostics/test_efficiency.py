import numpy as np

import lf2i_lightning as lf
from lf2i_lightning.diagnostics.efficiency import remedies
from lf2i_lightning.diagnostics.health import estimates_of
from lf2i_lightning.estimators.predictor import Predictor

SPACE, RNG = lf.Space({"a": (-9, 9)}), np.random.default_rng(0)
THETA = RNG.normal(0, 1, (1500, 1))
NOISE = RNG.normal(0, 1, (1500, 40))


def found(x, moments, losses=None):
    estimator = Predictor(SPACE, x.shape[1:])
    estimator.moments = lambda x: tuple(np.broadcast_arrays(*moments(x.numpy())))
    pairs = lf.Pairs(THETA, x)
    estimates = estimates_of(estimator, SPACE, pairs)
    return remedies(lf.Waldo(estimator), SPACE, pairs, estimates, losses or {})


def from_first(count):
    """The exact posterior, given only so many columns of θ + noise."""
    return lambda x: (x[:, :count].sum(1, keepdims=True) / (count + 1), 1 / (count + 1))


def test_an_exact_posterior_needs_no_remedy():
    for count in (3, 40):
        assert found(THETA + NOISE[:, :count], from_first(count)) == []


def test_a_column_left_unread_is_priced():
    (remedy,) = found(THETA + NOISE[:, :3], from_first(1))
    assert "at least 1.4 times as long" in remedy  # √(4 / 2)


def test_the_unlearned_memory_of_a_series_is_found():
    x = NOISE.copy()
    for step in range(1, 40):
        x[:, step] += np.tanh(THETA[:, 0] / 2) * x[:, step - 1]
    (remedy,) = found(x, lambda x: (0 * x[:, :1], 1.0))
    assert "x tells more of a" in remedy and "compressed_mixture" in remedy


def test_two_modes_under_waldo_are_named():
    (remedy,) = found(abs(THETA) + 0.02 * NOISE[:, :1], lambda x: (0 * x, x**2 + 4e-4))
    assert "far from normal" in remedy


def test_overfitting_asks_for_more_pairs():
    losses = {"train_loss": [(1, 2.0), (2, 0.4)], "val_loss": [(1, 2.0), (2, 1.0)]}
    (remedy,) = found(THETA + NOISE[:, :1], from_first(1), losses)
    assert "about 1.3 times as long: train on more pairs" in remedy
