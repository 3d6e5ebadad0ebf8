import numpy as np
import pytest

import lf2i_lightning as lf
from lf2i_lightning.data.simulated import Simulated
from lf2i_lightning.priors import Normal
from lf2i_lightning.simulation.decades import stretched
from lf2i_lightning.tasks.function import FunctionTask


def multiplied(theta, rng):
    return np.asarray(theta) * rng.lognormal(0, 0.1, theta.shape)


@pytest.mark.parametrize(
    ("bounds", "draw", "middle"),
    [
        ((1e-3, 1e3), multiplied, (0.9, 1.1)),
        ((1e-2, 1e2), lambda a, rng: rng.normal(0, a), (0.9, 3)),
        ((0, 1e6), lambda a, rng: rng.poisson(a), (500, 3000)),
        ((0, 1e4), lambda a, rng: [rng.random(n) for n in rng.poisson(a[:, 0] / 3)], (50, 500)),
        ((1e-3, 1e3), lambda a, rng: rng.normal(a), (499, 501)),
        ((1e-6, 5), lambda a, rng: rng.poisson(a + 3), (2.4, 2.6)),
    ],
)
def test_a_range_is_stretched_only_if_the_data_resolve_its_lower_decades(bounds, draw, middle):
    simulator = lf.Simulator(draw, arrays="numpy")
    space, rows = stretched(lf.Space({"a": bounds}), simulator, 0, None, 10_000)
    assert middle[0] < space.from_cube(np.array([0.5]))[0] < middle[1] and rows < 300


def test_only_the_default_prior_follows_a_stretched_range():
    task = FunctionTask(multiplied, {"a": (1e-3, 1e3), "b": (10, 11)})
    assert 0.9 < np.median(Simulated(task).prior.sample(20_000)[:, 0]) < 1.1
    named = Normal(parameters=["b"])
    expected = named.within(task.space).sample(100)
    np.testing.assert_array_equal(Simulated(task, named).prior.sample(100), expected)
