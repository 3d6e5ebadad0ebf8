import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lf2i_lightning as lf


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
