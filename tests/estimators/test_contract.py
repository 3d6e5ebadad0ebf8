"""What every estimator, and every statistic on it, must do. New ones are found unaided."""

from functools import cache

import numpy as np
import pytest
import torch

import lf2i_lightning as lf
from lf2i_lightning import storage
from lf2i_lightning.core.pairs import StoredRows
from tests.estimators.fitted import (
    ESTIMATORS,
    NOISE,
    SPACE,
    STATISTICS,
    brief_distilling,
    fit,
    pairs,
)

THETA, X = pairs(200, seed=1)


@cache
def fitted(kind):
    with brief_distilling():
        return fit(kind, SPACE, *pairs(1500))


def suits(kind, statistic):
    try:
        statistic(kind(SPACE, X.shape[1:]))
    except lf.InputError:
        return False
    return True


PAIRINGS = [(kind, test) for kind in ESTIMATORS for test in STATISTICS if suits(kind, test)]
each_estimator = pytest.mark.parametrize("kind", ESTIMATORS)
each_pairing = pytest.mark.parametrize(("kind", "test"), PAIRINGS)


def answers(estimator, x, theta=THETA):
    """Everything that the estimator offers, one row for each observation."""
    found = []
    if hasattr(estimator, "moments"):
        mean, covariance = estimator.moments(x)
        found += [mean, covariance.reshape(len(mean), -1)]
    if hasattr(estimator, "log_prob"):
        found.append(estimator.log_prob(theta[: len(x), 1:], x))
    if hasattr(estimator, "log_odds"):
        found.append(estimator.log_odds(theta[: len(x)], x))
    return np.column_stack(found)


def test_everything_is_found_and_paired():
    assert {"Flow", "FlowMatching", "Predictor", "Odds"} <= {kind.__name__ for kind in ESTIMATORS}
    assert {lf.Waldo, lf.Posterior, lf.ACORE, lf.BFF} <= set(STATISTICS)
    assert {part for pairing in PAIRINGS for part in pairing} == {*ESTIMATORS, *STATISTICS}


@pytest.mark.parametrize("kind", [kind for kind in ESTIMATORS if hasattr(kind, "moments")])
def test_moments_put_the_parameter_of_interest_first_and_describe_its_errors(kind):
    mean, covariance = fitted(kind).moments(X)
    assert covariance.shape == (*mean.shape, mean.shape[1])
    assert (np.linalg.eigvalsh(covariance) > 0).all()
    error = mean[:, 0] - THETA[:, 1]
    assert error.std() < 1.2 * NOISE
    assert 0.75 < (error / covariance[:, 0, 0] ** 0.5).std() < 1.3


@each_estimator
def test_any_container_gives_the_same_answers(kind):
    estimator, x = fitted(kind), X[:20].round(3).astype(np.float32)
    expected = answers(estimator, x.astype(float))
    for given in (x, x.tolist(), torch.tensor(x), x.astype(">f8"), StoredRows(x, np.arange(20))):
        np.testing.assert_array_equal(answers(estimator, given), expected)


@each_estimator
def test_the_wrong_columns_are_refused(kind):
    with pytest.raises(lf.InputError, match="shape"):
        answers(fitted(kind), X[:, :1])


@each_pairing
def test_a_row_scores_the_same_twice_alone_and_beside_a_bad_row(kind, test):
    statistic, x, theta = test(fitted(kind)), torch.tensor(X), torch.tensor(THETA[:, 1:])
    values = statistic(x, theta)
    assert values.shape == (200,)
    assert torch.equal(statistic(x, theta), values)
    torch.testing.assert_close(statistic(x[7:8], theta[7:8]), values[7:8], rtol=1e-4, atol=1e-4)
    assert statistic(x[:0], theta[:0]).shape == (0,)
    x[0, 0] = torch.nan
    beside = statistic(x, theta)
    assert beside[0].isnan()
    torch.testing.assert_close(beside[1:], values[1:], rtol=1e-4, atol=1e-4)


@each_pairing
def test_grids_agree_with_pairs(kind, test):
    statistic, theta = test(fitted(kind)), torch.linspace(-3, 3, 5).double()[:, None]
    x = torch.tensor(X[:4])
    summary = statistic.summarize(x)
    expected = statistic(x.repeat_interleave(5, 0), theta.repeat(4, 1)).reshape(4, 5)
    by_row = statistic.score(summary[:, None], theta[None])
    by_node = statistic.score(summary.expand(5, -1, -1), theta[:, None]).T
    for grid in (by_row, by_node):
        torch.testing.assert_close(grid, expected, rtol=1e-4, atol=1e-4)


@each_pairing
def test_a_false_value_scores_higher(kind, test):
    statistic, x, theta = test(fitted(kind)), torch.tensor(X), torch.tensor(THETA[:, 1:])
    assert (statistic(x, theta - 2 * theta.sign()) > statistic(x, theta)).float().mean() > 0.95


@each_pairing
def test_any_finite_observation_scores_on_the_faces(kind, test):
    x = torch.tensor([[size, 1.0, -size] for size in (0, 1e3, -1e9, 1e30)]).double()
    statistic = test(fitted(kind))
    faces = torch.tensor([[[-3.0], [3.0]]]).double()
    assert statistic.score(statistic.summarize(x)[:, None], faces).isfinite().all()


@each_pairing
def test_a_saved_statistic_gives_identical_values(kind, test, tmp_path):
    statistic, x, theta = test(fitted(kind)), torch.tensor(X), torch.tensor(THETA[:, 1:])
    storage.save(statistic, tmp_path, "statistic")
    assert torch.equal(storage.load(tmp_path, "statistic")(x, theta), statistic(x, theta))


@pytest.mark.parametrize("test", STATISTICS)
def test_an_estimator_that_lacks_what_is_needed_is_refused_with_one_that_has_it(test):
    for lacking in (None, object()):
        with pytest.raises(lf.InputError, match="use estimator="):
            test(lacking, SPACE)
