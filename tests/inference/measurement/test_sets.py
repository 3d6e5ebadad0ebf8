import numpy as np
import pytest

import lf2i_lightning as lf
from tests.inference.measurement.cases import Counted, counting, gaussian, noisy, squared


def test_a_gaussian_interval():
    sets = gaussian(5.0).confidence_set(0.9)
    assert isinstance(sets, lf.ConfidenceSets)
    assert sets.intervals(0) == pytest.approx(np.array([[3.355, 6.645]]), abs=0.02)
    assert 0 < sets.upper_error[0, 0] < 0.01
    assert sets.frame()["estimate"][0] == pytest.approx(5, abs=1e-3)
    assert sets.flags == [set()]


@pytest.mark.parametrize(("n", "lower", "upper"), [(0, 0, 0.953), (8, 1.506, 10.991)])
def test_the_intervals_of_feldman_and_cousins(n, lower, upper):
    sets = counting(n, budget=1_500_000).confidence_set(0.9)
    assert [sets.lower[0, 0], sets.upper[0, 0]] == pytest.approx([lower, upper], rel=0.02)
    assert ("at_edge" in sets.flags[0]) == (lower == 0)


def test_two_narrow_pieces_are_both_found():
    options = {"simulator": lambda mu, rng: rng.normal(abs(mu)), "budget": 100_000}
    measurement = gaussian(
        70.0, (-200, 300), statistic=lambda x, mu: squared(x, mu.abs()), **options
    )
    exact = np.array([[-71, -69], [69, 71]])
    assert measurement.confidence_set(0.683).intervals(0) == pytest.approx(exact, abs=0.1)


def test_a_set_may_be_empty():
    sets = gaussian(-4.0, budget=30_000).confidence_set(0.9)
    assert sets.flags == [{"empty"}]
    assert np.isnan(sets.lower).all()


def test_a_ring_is_an_outline_and_a_hole():
    space, simulator = lf.Space({"a": (-20, 20), "b": (-10, 10)}), Counted(noisy)

    def radius(theta):
        return np.linalg.norm(theta, axis=1, keepdims=True)

    simulator.draw = lambda theta, rng: rng.normal(radius(theta))
    statistic = lambda x, theta: squared(x.numpy(), radius(theta))  # noqa: E731
    sets = lf.measure(statistic, space, [6], simulator=simulator, budget=200_000).confidence_set(
        0.9
    )
    outer, hole = (radius(polygon).mean() for polygon in sets.polygons)
    assert [hole, outer] == pytest.approx([6 - 1.645, 6 + 1.645], abs=0.05)
    assert sets.size[0] == pytest.approx(4 * np.pi * 6 * 1.645, rel=0.03)
    assert simulator.rows <= 200_000


def test_a_level_beyond_the_budget_is_refused():
    with pytest.raises(lf.InputError, match="too small for a confidence set"):
        gaussian(5.0, budget=50_000).confidence_set(0.9999)
