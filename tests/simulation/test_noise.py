"""Noise that is shared between rows or calls is refused, and no other."""

import numpy as np
import pytest
import torch

import lf2i_lightning as lf
from lf2i_lightning.data.simulated import Simulated
from lf2i_lightning.simulation.simulator import require_fresh_noise
from lf2i_lightning.tasks.function import FunctionTask

BOUNDS = {"a": (0.1, 3)}
SHARED = {
    "added": lambda t, rng: t + rng.normal(),
    "torch": lambda t: t + torch.randn(1).item(),
    "of either sign": lambda t, rng: (t - 1.5) * rng.normal(),
    "one column": lambda t, rng: np.hstack([rng.normal(t), t + rng.normal(), 0 * t]),
    "a vector": lambda t, rng: t + rng.normal(size=300),
    "counts": lambda t, rng: t.round() + rng.poisson(2),
    "a nuisance": lambda t, rng: rng.poisson(100 * t * rng.lognormal(0, 0.4)),
}
SOUND = {
    "normal": lambda t, rng: rng.normal(t),
    "rare counts": lambda t, rng: rng.poisson(0.03 * t),
    "coins": lambda t, rng: 0.5 + (rng.random(t.shape) < t / 3),
    "wide": lambda t, rng: rng.poisson(t, (len(t), 500)),
    "constant column": lambda t, rng: np.hstack([rng.normal(t), t]),
    "failing": lambda t, rng: np.where(
        rng.random(t.shape) < 0.3, np.nan, rng.standard_cauchy(t.shape)
    ),
}


def calibrate(function, **options):
    simulator = lf.Simulator(function, arrays="numpy")
    lf.calibrate(
        lambda x, a: x.flatten(1).mean(1), lf.Space(BOUNDS), simulator=simulator, **options
    )


@pytest.mark.parametrize("name", SHARED)
def test_one_draw_for_a_whole_batch_is_refused(name):
    with pytest.raises(lf.InputError, match="share the same noise"):
        Simulated(FunctionTask(SHARED[name], BOUNDS, arrays="numpy"))
    with pytest.raises(lf.InputError, match="share the same noise"):
        calibrate(SHARED[name], budget=30_000)


@pytest.mark.parametrize("options", [{"budget": 500}, {"budget": 3000, "n": 3}])
def test_small_budgets_and_datasets_are_tested_too(options):
    with pytest.raises(lf.InputError, match="share the same noise"):
        calibrate(SHARED["added"], **options)
    with pytest.raises(lf.InputError, match="fixed seed"):
        calibrate(lambda t: np.random.default_rng(0).normal(t), **options)


def test_a_fixed_seed_in_one_column_is_refused():
    with pytest.raises(lf.InputError, match=r"column 1 of x.*fixed seed"):
        calibrate(lambda t, rng: np.hstack([rng.normal(t), np.random.default_rng(0).normal(t)]))


@pytest.mark.parametrize("name", SOUND)
def test_independent_rows_pass_within_a_small_share_of_the_budget(name):
    simulator, spent = lf.Simulator(SOUND[name], arrays="numpy"), []
    theta = np.random.default_rng(0).uniform(0.1, 3, (128, 1))
    for seed in range(25):
        first = simulator(theta[:8], seed)
        spent.append(require_fresh_noise(simulator, theta, first, seed, budget=10_000))
    assert np.mean(spent) < 400
