import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lf2i_lightning.training.stopping import is_overfitting

CHECKS = np.linspace(0, 1, 40)
TRAINING = list(1 / (0.1 + CHECKS))


def stops_at(validation, training=TRAINING):
    ends = range(1, len(validation) + 1)
    return next((n for n in ends if is_overfitting(validation[:n], training[:n], 10)), None)


def test_a_noisy_plateau_before_the_anneal_is_seldom_cut_off():
    rng = np.random.default_rng(0)
    plateau = np.exp(-20 * CHECKS) + 0.1 * (CHECKS < 0.85)
    stopped = [
        stops_at(list(plateau + 0.03 * (1.1 - CHECKS) * rng.exponential(size=40))) is not None
        for _ in range(200)
    ]
    assert np.mean(stopped) <= 0.01


@pytest.mark.parametrize("seed", range(5))
def test_a_loss_that_climbs_is_stopped_well_before_the_end(seed):
    noise = 0.01 * np.random.default_rng(seed).normal(size=40)
    assert 10 < stops_at(list(np.exp(-20 * CHECKS) + 2 * CHECKS**2 + noise)) <= 25


def test_a_rate_too_high_for_both_losses_is_left_to_anneal():
    both = list(np.exp(-20 * CHECKS) + 2 * CHECKS**2)
    assert stops_at(both, both) is None


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=40))
def test_a_loss_that_never_rises_is_never_stopped(losses):
    assert stops_at(sorted(losses, reverse=True)) is None
