"""Calibration and measurement on datasets whose size is part of the data."""

import numpy as np
import pytest
import torch
from scipy.stats import poisson

import lf2i_lightning as lf
from lf2i_lightning.calibrators.chi_squared import ChiSquared
from tests.unbinned import RATE, log_likelihood, marked, pairs, score


@pytest.fixture(scope="module")
def procedure():
    return lf.calibrate(score, RATE, simulator=marked, budget=3000, calibrator=ChiSquared())


def test_every_method_takes_a_list_and_a_saved_run_agrees(procedure, tmp_path):
    x = [np.zeros((0, 2)), *pairs(3, 2, 4.0)[1], np.full((2, 2), np.nan), np.ones((90, 2))]
    expected = [score(torch.tensor(each)[None], torch.tensor([[2.0]])).item() for each in x]
    procedure.save(tmp_path)
    loaded = lf.load(tmp_path, statistic=score)
    np.testing.assert_allclose(loaded.statistic(x, [2.0]), expected, 1e-6)
    np.testing.assert_array_equal(loaded.p_value(x, [2.0]), procedure.p_value(x, [2.0]))
    sets = loaded.confidence_sets(x, 0.9)
    assert [flags & {"invalid", "atypical"} for flags in sets.flags] == [
        *[set()] * 4,
        {"invalid"},
        {"atypical"},
    ]
    (axis,), inside = loaded.region(x[:1], 0.9)
    assert axis[inside].max() == pytest.approx(sets.upper[0, 0], abs=0.01)
    assert loaded.confidence_sets(x[1], 0.9).upper[0] == pytest.approx(sets.upper[1], abs=1e-3)
    with pytest.raises(lf.InputError, match="does not reproduce"):
        lf.load(tmp_path, statistic=lambda x, theta: score(x[:, :5], theta))


def test_given_pairs_need_extended_and_teach_nothing_of_an_empty_dataset_unless_they_hold_one():
    theta, x = pairs(400)
    theta, x = theta[[len(each) > 0 for each in x]], list(filter(len, x))
    given = {"theta": theta, "x": x, "calibrator": ChiSquared()}
    sets = lf.calibrate(score, RATE, **given, extended=True).confidence_sets([[], x[0]], 0.9)
    assert ["atypical" in flags for flags in sets.flags] == [True, False]
    pair = [each[:2] for each in x if len(each) > 1]
    conditioned = lf.calibrate(score, RATE, **given | {"theta": theta[: len(pair)], "x": pair})
    assert conditioned.shapes == [(2, 2)]


def counts(x, theta):
    return (x.shape[1] - theta[:, 0]) ** 2 / theta[:, 0]


counts.chi_squared_factor = 1.0


def seldom_more(theta, rng):
    return [rng.random(2 + (rate > 5.9)) for rate in theta[:, 0]]


def seldom_any(theta, rng):
    return [rng.random((n, 2)) if n else [] for n in rng.poisson(0.003, len(theta))]


@pytest.mark.parametrize(("simulator", "shape"), [(seldom_more, (-1,)), (seldom_any, (-1, 2))])
def test_sizes_that_seldom_vary_are_found_out(simulator, shape):
    found = lf.calibrate(counts, RATE, simulator=simulator, budget=3000, calibrator=ChiSquared())
    assert found.shapes == [shape]
    measurement = lf.measure(
        counts, RATE, np.ones((2, *shape[1:])), simulator=simulator, budget=9000
    )
    assert (measurement.p_value([6]).value > 0.99) == (simulator is seldom_any)
    assert measurement.experiment.x.shape == (1, *shape)


@pytest.mark.parametrize("likelihood", [None, log_likelihood])
def test_a_measurement_of_no_events_has_the_exact_tail(procedure, likelihood):
    options = {"simulator": marked, "log_likelihood": likelihood, "budget": 8000}
    found = lf.measure(counts, RATE, [], **options).p_value([3.0])
    assert found.value == pytest.approx(poisson.pmf(0, 3) + poisson.sf(5, 3), abs=4 * found.error)
    own = procedure.measure(np.zeros((0, 2)), **options).p_value([3.0])
    assert own.value == lf.measure(score, RATE, [], **options).p_value([3.0]).value


def test_goodness_of_fit_sees_events_of_the_wrong_kind():
    x = pairs(1, 0, 5.0)[1][0]
    fair, odd = (
        lf.measure(score, RATE, each, simulator=marked, budget=10_000).goodness_of_fit().value
        for each in (x, x + np.array([0, 8]))
    )
    assert fair > 0.05 > 0.01 > odd


@pytest.mark.parametrize(
    ("options", "message"), [({"n": 3}, "leave out n"), ({"conditions": [0]}, "no conditions")]
)
def test_what_needs_a_given_size_is_refused(options, message):
    with pytest.raises(lf.InputError, match=message):
        lf.calibrate(score, RATE, simulator=marked, budget=3000, **options)
