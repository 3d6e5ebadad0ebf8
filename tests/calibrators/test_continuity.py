"""Tied values of T, where no table of steps follows them."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom, expon

import lf2i_lightning as lf
from lf2i_lightning.calibrators.continuity import lift_of_ties
from lf2i_lightning.calibrators.emulated import Emulated
from lf2i_lightning.core.designs import with_faces
from tests.problems import box


def step(theta):
    return 1.2 + 0.4 * np.sin(3 * np.asarray(theta)[:, 0] + np.asarray(theta)[:, -1])


def statistic(x, theta):
    """An exponential draw; but for an empty x, a value that moves with θ."""
    return torch.where(x[:, 0] > 0, x[:, 0], torch.from_numpy(step(theta)))


def simulate(theta, rng, empty=0.4):
    draws = rng.exponential(size=len(theta)) * (rng.random(len(theta)) > empty)
    return np.pad(draws[:, None], [(0, 0), (0, 130)])  # too wide to emulate


@pytest.mark.parametrize(("source", "excess"), [("pairs", 0.08), ("simulator", 0.15)])
def test_a_tied_value_that_moves_is_covered_along_too_many_axes_for_a_lattice(source, excess):
    rng, space = np.random.default_rng(0), box(4, half=1)
    theta = rng.uniform(-1, 1, (3900, 4))
    data = {"theta": theta, "x": simulate(theta, rng)}
    data = data if source == "pairs" else {"simulator": simulate, "budget": 3900}
    probes = space.from_unit(with_faces(500, 4, seed=1))
    critical = lf.calibrate(statistic, space, **data).critical_value(np.ones(131), probes, 0.683)
    coverage = 0.6 * expon.cdf(critical) + 0.4 * (critical >= step(probes))
    exact = 0.6 * expon.cdf(step(probes)) + 0.4
    assert exact.min() > 0.683
    assert coverage.min() >= 0.683
    assert (coverage - exact).mean() < excess


def problem_of(statistic, x):
    theta = np.random.default_rng(0).uniform(-1, 1, (len(x), 2))
    with (
        patch.object(Emulated, "fit", side_effect=StopIteration) as fit,
        pytest.raises(StopIteration),
    ):
        lf.calibrate(statistic, box(2, half=1), theta=theta, x=x)
    return fit.call_args.args[0]


@settings(max_examples=10)
@given(st.integers(0, 100), st.floats(0.2, 0.6), st.sampled_from([0, 1e9]))
def test_only_tied_values_are_lifted(seed, empty, offset):
    def shifted(x, theta):
        return statistic(x, theta) + offset

    rng = np.random.default_rng(seed)
    assert lift_of_ties(problem_of(shifted, simulate(range(500), rng, 0))) is None
    problem = problem_of(shifted, simulate(range(500), rng, empty))
    lift, is_empty = lift_of_ties(problem)(problem.sample), problem.sample.summaries.x[:, 0] == 0
    assert (lift >= 0).all()
    # It takes two matches among 15 neighbours, which near pairs share.
    expected = binom.sf(1, 15, float(is_empty.double().mean()))
    assert float((lift[is_empty] > 0).double().mean()) == pytest.approx(expected, abs=0.1)
    assert (lift[~is_empty] > 0).double().mean() < 0.01


def test_the_least_value_of_a_one_sided_statistic_is_not_lifted():
    x = np.random.default_rng(0).standard_normal((500, 1))
    assert lift_of_ties(problem_of(lambda x, theta: (x - theta)[:, 0].relu(), x)) is None
