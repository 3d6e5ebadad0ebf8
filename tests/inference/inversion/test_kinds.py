"""Sets of logarithmic, periodic, integer and constrained parameters, against closed forms."""

from math import pi

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2

import lf2i_lightning as lf
from lf2i_lightning.core.designs import lattice
from lf2i_lightning.inference.sets import hulls
from tests.problems import with_cut_off

REACH = {d: chi2.ppf(0.9, d) ** 0.5 for d in range(1, 5)}
CIRCLE = (0, 2 * pi)


def ball(sd):
    return lambda x, theta: ((x - theta) / sd).square().sum(1)


def on_circle(x, theta):
    """A ball of sd 0.1, whose first axis is an angle."""
    turn = (x[:, 0] - theta[:, 0] + pi) % (2 * pi) - pi
    return 100 * (turn.square() + (x - theta)[:, 1:].square().sum(1))


@pytest.mark.parametrize("dimensions", [1, 2, 3])
@pytest.mark.parametrize("sd", [0.5, 4e-4])
def test_a_logarithmic_set_has_physical_limits_and_size(dimensions, sd):
    bounds = {"a": (1e-3, 1e3), "b": (-9, 9), "c": (-9, 9)}
    space = lf.Space(dict(list(bounds.items())[:dimensions]), log=["a"])

    def statistic(x, theta):
        return ((x[:, 0] / theta[:, 0]).abs().log() / sd).square() + ball(1)(x[:, 1:], theta[:, 1:])

    x = np.array([[0.01, 1, 0], [200, -1, 2]])[:, :dimensions]
    sets, reach = with_cut_off(statistic, space).confidence_sets(x, 0.9), REACH[dimensions]
    assert np.log(sets.upper[:, 0] / x[:, 0]) == pytest.approx(sd * reach, rel=0.01)
    assert np.log(sets.lower[:, 0] / x[:, 0]) == pytest.approx(-sd * reach, rel=0.01)
    u = np.linspace(-reach, reach, 2001)
    section = [1, 2, pi][dimensions - 1] * (reach**2 - u**2).clip(0) ** ((dimensions - 1) / 2)
    assert sets.size == pytest.approx(x[:, 0] * np.trapezoid(section, np.exp(sd * u)), rel=0.02)


@pytest.mark.parametrize("dimensions", [1, 2, 3, 4])
def test_a_set_across_the_seam_is_one_piece_and_at_no_edge(dimensions):
    bounds = {"phase": CIRCLE} | {f"t{i}": (-3, 3) for i in range(1, dimensions)}
    procedure = with_cut_off(on_circle, lf.Space(bounds, periodic=["phase"]))
    x, reach = np.zeros((3, dimensions)), 0.1 * REACH[dimensions]
    x[:, 0] = 0.05, 2 * pi - 0.9 * reach, 3
    sets, error = procedure.confidence_sets(x, 0.9), 0.003 if dimensions < 4 else 0.02
    assert sets.lower[:, 0] == pytest.approx((x[:, 0] - reach) % (2 * pi), abs=error)
    assert sets.upper[:, 0] == pytest.approx((x[:, 0] + reach) % (2 * pi), abs=error)
    assert sets.widths == pytest.approx(2 * reach, abs=2 * error)
    assert sets.size == pytest.approx(sets.size[2], rel=0.03 if dimensions < 4 else 0.3)
    assert sets.pieces.tolist() == [1, 1, 1]
    assert not any("at_edge" in flags for flags in sets.flags)
    assert sets.reach(x).all()
    assert not sets.reach(x + np.eye(dimensions)[0]).any()


def test_a_whole_circle_has_the_bounds_as_its_limits():
    space = lf.Space({"phase": CIRCLE}, periodic=["phase"])
    sets = with_cut_off(lambda x, t: on_circle(x, t) / 1e3, space).confidence_sets([1.0], 0.9)
    assert sets.intervals(0).tolist() == [list(CIRCLE)]
    assert (sets.size[0], sets.flags) == (2 * pi, [set()])


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), min_size=1, max_size=5))
def test_the_hull_on_a_circle_is_the_shortest_arc_that_holds_every_piece(pieces):
    def members(lower, upper):
        return {(lower + step) % 12 for step in range((upper - lower) % 12 + 1)}

    space = lf.Space({"month": (0, 11)}, periodic=["month"], integer=["month"])
    boxes = np.array([(5, 6), *pieces], float)[..., None]
    found = hulls(space, np.array([0] + [1] * len(pieces)), boxes, 2)[1, :, 0].astype(int)
    held = set().union(*(members(*piece) for piece in pieces))
    arcs = [arc for a in range(12) for b in range(12) if held <= (arc := members(a, b))]
    assert members(*found) >= held
    assert len(members(*found)) == min(map(len, arcs))


@pytest.mark.parametrize(("top", "sd"), [(8, 0.3), (8, 1), (10**6, 0.3), (10**6, 700)])
def test_integers_are_counted_and_nothing_lies_between_them(top, sd):
    def statistic(x, k):
        assert (k == k.round()).all()
        return ball(sd)(x, k)

    space = lf.Space({"k": (1, top)}, integer=["k"])
    x, reach = np.array([top / 2 + 0.2, top + 0.1, top / 2 + 0.5]), sd * REACH[1]
    sets = with_cut_off(statistic, space).confidence_sets(x, 0.9)
    lower, upper = np.ceil(x - reach), np.floor(x + reach).clip(max=top)
    assert sets.size.tolist() == (upper - lower + 1).tolist()
    some = sets.size > 0
    assert sets.boxes[..., 0].tolist() == np.c_[lower, upper][some].tolist()
    assert sets.estimate[:2, 0].tolist() == [top / 2, top]
    assert ["at_edge" in flags for flags in sets.flags] == [False, True, False]
    assert ["empty" in flags for flags in sets.flags] == (~some).tolist()


def test_constrained_integers_agree_with_a_count_of_what_is_contained():
    def statistic(x, theta):
        return ((x - theta + 6) % 12 - 6).square().sum(1) / 2

    bounds = {"a": (0, 11), "b": (0, 11)}
    space = lf.Space(bounds, integer=["a", "b"], periodic=["a"], where="a != b")
    procedure, x = with_cut_off(statistic, space), [0.3, 5.5]
    sets, (axes, inside) = procedure.confidence_sets([x], 0.9), procedure.region(x, 0.9)
    assert [axis.tolist() for axis in axes] == [list(range(12))] * 2
    assert sets.size[0] == inside.sum()
    assert sets.boxes.tolist() == [[[10, 3], [3, 8]]]
    assert procedure.confidence_sets([[5, 5]], 0.9).pieces[0] == 2


@pytest.mark.parametrize("continuous", [1, 2])
def test_an_integer_beside_continuous_parameters(continuous):
    bounds = {"k": (1, 8)} | {f"t{i}": (-9, 9) for i in range(continuous)}
    procedure = with_cut_off(ball(1), lf.Space(bounds, integer=["k"]))
    sets = procedure.confidence_sets([[4.3] + [0] * continuous], 0.9)
    room = (REACH[continuous + 1] ** 2 - (np.arange(1, 9) - 4.3) ** 2).clip(0)
    assert sets.size[0] == pytest.approx([2 * room**0.5, pi * room][continuous - 1].sum(), rel=0.01)
    assert sets.pieces[0] == 1
    assert [sets.lower[0, 0], sets.upper[0, 0]] == (np.flatnonzero(room)[[0, -1]] + 1).tolist()
    assert sets.upper[0, 1:] == pytest.approx(room.max() ** 0.5, rel=0.01)


@pytest.mark.parametrize("dimensions", [2, 3, 4])
def test_nothing_is_outside_a_constraint_and_the_statistic_is_not_asked_there(dimensions):
    def statistic(x, theta):
        assert (theta[:, 0] >= theta[:, 1]).all()
        return ball(1)(x, theta)

    space = lf.Space({f"m{i + 1}": (5, 50) for i in range(dimensions)}, where="m1 >= m2")
    x, reach = np.full((2, dimensions), 20.0), REACH[dimensions]
    x[0, 0] = 30
    sets, error = with_cut_off(statistic, space).confidence_sets(x, 0.9), 0.04 * dimensions
    assert sets.flags == [set(), {"at_edge"}]
    assert sets.lower[1, :2] == pytest.approx([20 - reach / 2**0.5, 20 - reach], abs=error)
    assert sets.upper[1, :2] == pytest.approx([20 + reach, 20 + reach / 2**0.5], abs=error)
    assert sets.size[1] == pytest.approx(sets.size[0] / 2, rel=0.02 * dimensions)
    assert space.holds(sets.estimate).all()


def test_a_ring_cut_by_a_constraint_agrees_with_the_grid():
    space = lf.Space({"a": (-10, 10), "b": (-10, 10)}, where="a + 2 * b >= 1")
    procedure = with_cut_off(lambda x, t: (((t - x).norm(dim=1) - 5) / 0.1).square(), space)
    sets, (axes, inside) = (
        procedure.confidence_sets([[0, 0]], 0.9),
        procedure.region([0, 0], 0.9, 501),
    )
    points = lattice(axes)[inside.ravel()]
    assert sets.boxes[0] == pytest.approx(np.stack([points.min(0), points.max(0)]), abs=0.06)
    assert sets.size[0] == pytest.approx(inside.sum() * 0.04**2, rel=0.04)


def test_an_interval_stops_at_a_constraint_and_goes_on_beyond_it():
    space = lf.Space({"mu": (-10, 10)}, where="abs(mu) >= 0.33")
    sets = with_cut_off(ball(1), space).confidence_sets([0.0], 0.9)
    assert sets.intervals(0) == pytest.approx(np.array([[-REACH[1], -0.33], [0.33, REACH[1]]]))
    assert space.holds(sets.boxes.reshape(-1, 1)).all()
    assert sets.flags == [{"at_edge"}]
