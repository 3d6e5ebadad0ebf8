"""Measurements of logarithmic, periodic, integer and constrained parameters, against exact ones."""

import numpy as np
import pytest
import torch
from scipy.stats import chi2, norm

import lf2i_lightning as lf
from tests.inference.measurement.cases import gaussian_limit, noisy, squared

Z, TURN = norm.isf(0.05), 2 * np.pi
MASSES = {"m1": (5, 50), "m2": (5, 50)}


def measured(space, x, statistic=squared, simulator=noisy, budget=60_000, **options):
    """Neither the statistic nor the simulator may be given a θ that is not in the space."""

    def strict(theta, rng):
        assert space.holds(theta).all()
        return simulator(np.asarray(theta), rng)

    return lf.measure(statistic, space, x, simulator=strict, budget=budget, **options)


def arc(x, theta):
    return ((x - theta + np.pi) % TURN - np.pi).square().sum(1)


def blurred(theta, rng):
    return rng.normal(theta, 0.1)


@pytest.mark.parametrize("declared", [["a"], []])
def test_an_interval_is_as_precise_in_the_lowest_of_six_decades(declared):
    sets = measured(
        lf.Space({"a": (1e-3, 1e3)}, log=declared),
        [0.01],
        lambda x, a: squared(x.log(), a.log()),
        lambda a, rng: a * rng.lognormal(0, 0.1, a.shape),
    ).confidence_set(0.9)
    np.testing.assert_allclose(sets.intervals(0), [0.01 * np.exp([-0.1 * Z, 0.1 * Z])], rtol=0.008)


def test_an_interval_across_the_seam_is_one_piece():
    measurement = measured(lf.Space({"t": (0, TURN)}, periodic=["t"]), [0.05], arc, blurred)
    sets = measurement.confidence_set(0.9)
    ends = [[TURN + 0.05 - 0.1 * Z, 0.05 + 0.1 * Z]]
    np.testing.assert_allclose(sets.intervals(0), ends, atol=0.008)
    assert sets.size == pytest.approx(0.2 * Z, abs=0.012) and sets.flags == [set()]
    with pytest.raises(lf.InputError, match="periodic"):
        measurement.upper_limit()


def test_a_far_tail_is_reached_across_the_seam():
    found = measured(
        lf.Space({"t": (0, TURN)}, periodic=["t"]),
        [TURN - 0.45],
        arc,
        blurred,
        log_likelihood=lambda x, t: -arc(x, t) / 0.02,
    ).p_value([0.05])
    assert found.value == pytest.approx(2 * norm.sf(5), rel=0.1)


@pytest.mark.parametrize(("upper", "log"), [(8, []), (100_000, ["k"])])
def test_an_integer_gets_whole_limits(upper, log):
    space = lf.Space({"k": (1, upper)}, integer=["k"], log=log)
    measurement = measured(space, [5.2])
    sets = measurement.confidence_set(0.9)
    assert (sets.intervals(0).tolist(), sets.size, sets.flags) == ([[4, 6]], 3, [set()])
    limit = measurement.upper_limit(0.95, background=1)
    assert (limit.observed, limit.error) == (1 + int(gaussian_limit(4.2)), 0)
    exact = [1 + int(gaussian_limit(x)) for x in range(-2, 3)]
    assert (abs(limit.expected - exact) <= limit.expected_error).all()
    assert limit.expected_error[1:].max() <= 1  # the budget is short for −2σ


def test_a_region_ends_at_the_constraint():
    sets = measured(lf.Space(MASSES, where="m1 >= m2"), [20, 20]).confidence_set(0.9)
    assert sets.size == pytest.approx(np.pi * chi2.isf(0.1, 2) / 2, rel=0.05)
    assert sets.flags == [{"at_edge"}]


def test_a_region_of_an_angle_and_an_integer():
    space = lf.Space({"t": (0, TURN), "k": (1, 8)}, periodic=["t"], integer=["k"])
    sets = measured(
        space,
        [0, 4],
        lambda x, theta: 100 * arc(x[:, :1], theta[:, :1]) + squared(x[:, 1:], theta[:, 1:]),
        lambda theta, rng: rng.normal(theta, [0.1, 1]),
    ).confidence_set(0.9)
    halves = 0.1 * np.sqrt(chi2.isf(0.1, 2) - np.arange(-2, 3) ** 2)
    np.testing.assert_allclose(sets.boxes, [[[TURN - halves[2], 2], [halves[2], 6]]], atol=0.012)
    assert sets.size == pytest.approx(2 * halves.sum(), rel=0.06)


def test_an_interval_stops_where_no_nuisance_completes_it():
    space = lf.Space({"a": (0, 20), "b": (5, 20)}, ["a"], where="a >= b")
    sets = measured(space, [5.5, 5.5], lambda x, a: squared(x[:, :1], a)).confidence_set(0.9)
    np.testing.assert_allclose(sets.intervals(0), [[5, 5.5 + Z]], atol=0.1)
    assert sets.flags == [{"at_edge"}]


@pytest.mark.parametrize("weighted", [False, True])
def test_toys_are_thrown_at_the_best_nuisance_of_every_kind(weighted):
    bounds = {"mu": (0, 9), "below": (0, 9), "t": (0, TURN), "k": (1, 1000), "f": (1e-3, 1e3)}
    space = lf.Space(bounds, ["mu"], log=["f"], periodic=["t"], integer=["k"], where="below <= mu")

    def mean(theta):
        mu, below, t, k, f = np.asarray(theta).T
        return np.column_stack([mu, below, 10 * np.cos(t), 10 * np.sin(t), 2 * k, 10 * np.log(f)])

    def log_likelihood(x, theta):
        return -squared(x, torch.tensor(mean(theta))) / 2

    measurement = measured(
        space,
        mean([[5, 4.5, TURN - 0.02, 321, 0.01]])[0],
        lambda x, mu: squared(x[:, :1], mu),
        lambda theta, rng: rng.normal(mean(theta)),
        log_likelihood=log_likelihood if weighted else None,
    )
    fit = measurement._ask("a test")[1](np.array([3.0]), 10_000)
    np.testing.assert_allclose(fit, [3, 3, TURN - 0.02, 321, 0.01], rtol=0.02, atol=1e-9)
    assert fit[3] == 321
    assert measurement.p_value([3]).value == pytest.approx(2 * norm.sf(2), rel=0.15)
    assert measurement.goodness_of_fit().value > 0.5
