import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lf2i_lightning as lf
from lf2i_lightning.core.designs import place, sobol, with_faces


@pytest.mark.parametrize("bound", [(1, 1), (2, 1), (0, np.inf), (0, 1, 2), "ab", 3, ["a", "a"]])
def test_bad_bounds_are_refused(bound):
    with pytest.raises(ValueError, match=r"bounds of mu"):
        lf.Space({"mu": bound})


@pytest.mark.parametrize("interest", [[], ["nu"], ["mu", "mu"]])
def test_interest_must_name_parameters(interest):
    with pytest.raises(ValueError, match="interest"):
        lf.Space({"mu": (0, 1)}, interest)


def test_too_many_parameters_are_refused():
    with pytest.raises(ValueError, match="limit of 2,000"):
        lf.Space({str(i): (0, 1) for i in range(2001)})


def test_calibration_refuses_many_parameters_before_it_simulates():
    space = lf.Space({str(i): (0, 1) for i in range(21)})
    with pytest.raises(ValueError, match=r"limit of 20: .* lf\.measure"):
        lf.calibrate(pytest.fail, space, simulator=pytest.fail)


@given(st.floats(-1e9, 1e9), st.floats(1e-2, 1e3))
def test_faces_are_inside_even_after_float32_and_no_more(lower, relative):
    upper = lower + relative * max(abs(lower), 1e-9)
    space = lf.Space({"a": (lower, upper)})
    assert space.from_unit(np.array([[0.0], [1.0]])).ravel().tolist() == [lower, upper]
    assert space.holds(np.float32([lower, upper])).all()
    assert not space.holds([lower - (upper - lower) / 1000, np.nan]).any()


def test_categories_are_given_by_label_or_index():
    space = lf.Space({"kind": ["p", "Fe"], "energy": (1, 9)})
    assert space.as_theta([["Fe", 2], [0, 3]]).tolist() == [[1, 2], [0, 3]]
    assert not space.holds([0.5, 2])[0]
    with pytest.raises(ValueError, match="He"):
        space.as_theta({"kind": ["He"], "energy": [2]})


@pytest.mark.parametrize("dimensions", [1, 2, 3, 6])
def test_a_learned_space_leaves_out_under_one_new_label_in_a_hundred(dimensions):
    labels = np.random.default_rng(0).standard_t(4, (14_000, dimensions))
    space = lf.Space.from_labels(labels[:4000], list("abcdef"[:dimensions]))
    assert space.holds(labels[4000:]).mean() >= 0.99


ALL_KINDS = lf.Space(
    {"flux": (1e-3, 1e3), "phase": (0, 6), "k": (1, 8), "m1": (5, 50), "m2": (5, 50)},
    log=["flux", "k"],
    periodic=["phase"],
    integer=["k"],
    where="m1 >= m2",
)


def test_each_kind_decides_what_a_space_holds():
    rows = [[1, 7, 2, 9, 9], [1, 1, 2.5, 9, 8], [1, 1, 2, 8, 9], [9e-4, 1, 2, 9, 8]]
    assert ALL_KINDS.holds(rows).tolist() == [True, False, False, False]
    assert ALL_KINDS.as_theta(rows)[0].tolist() == [1, 1, 2, 9, 9]


def test_a_design_fills_a_space_of_every_kind_up_to_its_border():
    theta = place(ALL_KINDS, with_faces(4096, 5, seed=0))
    assert ALL_KINDS.holds(theta).all()
    assert np.allclose(ALL_KINDS.from_cube(ALL_KINDS.to_cube(theta)), theta)
    assert set(theta[:, 2]) == set(range(1, 9))
    assert 0.45 < (theta[:, 0] < 1).mean() < 0.55
    assert 0.1 < (theta[:, 3] - theta[:, 4] < 1e-2).mean() < 0.45


def test_the_volume_element_gives_physical_sizes_and_counts_integers():
    sizes = ALL_KINDS.slopes(sobol(4096, 5, 0)).mean(0)
    assert np.allclose(sizes, [1e3, 6, 8, 45, 45], rtol=0.01)


def test_a_constraint_that_ties_in_a_nuisance_keeps_the_values_that_some_nuisance_allows():
    bounds = {"a": (0, 2), "b": (0.5, 1), "kind": ["x", "y"]}
    space = lf.Space(bounds, ["a"], where="a + b <= 1.5 and (kind == 'x' or a < 0.2)")
    assert space.holds([[0], [1], [1.01]]).tolist() == [True, True, False]
    moved = space.nearest(np.array([[0.9, 1, 0], [0.9, 0.5, 1]]), free=["a"])
    assert np.allclose(moved, [[0.5, 1, 0], [0.2, 0.5, 1]], atol=1e-4)


def test_the_nearest_point_is_near_at_a_tip_and_in_a_projection():
    wedge = lf.Space({"a": (0, 50), "b": (5, 50)}, where="a >= b")
    assert np.allclose(wedge.nearest(np.array([[4.9, 5], [19, 21]])), [[5, 5], [20, 20]], atol=0.6)
    disc = lf.Space({"a": (-2, 2), "b": (-2, 2)}, ["a"], where="a**2 + b**2 <= 1").of_interest
    assert np.allclose(
        disc.nearest(np.array([[-2], [0.3], [1.5]])).ravel(), [-1, 0.3, 1], atol=1e-3
    )


def test_rounding_breaks_no_closed_border_and_opens_no_strict_one():
    bounds = {"a": (0, 1), "b": (0, 1)}
    assert lf.Space(bounds, where="a + b <= 0.3").holds([0.1, 0.2]).all()
    assert not lf.Space(bounds, where="a > b").holds([0.1, 0.1]).any()


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ({"log": ["a"]}, "above 0"),
        ({"log": ["c"]}, "log must name"),
        ({"integer": "kind"}, "integer must name"),
        ({"integer": ["b"]}, "must be whole"),
        ({"log": ["b"], "periodic": ["b"]}, "both"),
        ({"where": "a > 5"}, "no part"),
        ({"where": "a == b"}, "no part"),
        ({"where": "a > c"}, r"names \['c'\]"),
        ({"where": "a + b"}, "not true or false"),
        ({"where": "kind == 'z'"}, "none of kind's labels"),
        ({"where": len}, "as text"),
    ],
)
def test_a_contradictory_declaration_is_refused_in_one_line(declared, cause):
    with pytest.raises(ValueError, match=cause) as error:
        lf.Space({"a": (0, 1), "b": (0.5, 2), "kind": ["x", "y"]}, **declared)
    assert "\n" not in str(error.value)


def test_a_thin_constraint_leaves_no_hole_among_the_values_of_interest():
    where = " & ".join(f"(abs(a - {name}) < 0.05)" for name in "bcd")
    space = lf.Space(dict.fromkeys("abcd", (0, 1)), interest=["a"], where=where)
    assert space.holds(np.linspace(0, 1, 1001)[:, None]).all()


def test_a_learned_space_runs_on_across_the_seam_of_an_angle():
    theta = np.random.default_rng(0).uniform([0, 0], [1, 20], (300, 2))
    space = lf.Space.from_labels(theta, ["a", "b"], declared={"b": (0, 360)}, periodic=["b"])
    assert space.holds([[0.5, 0], [0.5, 359.9], [0.5, 330]]).tolist() == [True, True, False]
