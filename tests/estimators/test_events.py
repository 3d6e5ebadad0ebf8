"""Every estimator on datasets whose size is part of the data."""

import numpy as np
import pytest
import torch

import lf2i_lightning as lf
from lf2i_lightning import storage
from lf2i_lightning.core.events import as_events
from lf2i_lightning.estimators.adapters.columns import Columns
from lf2i_lightning.statistics.automatic import choose_statistic
from lf2i_lightning.statistics.summaries import observe, score_rows
from tests.estimators.fitted import ESTIMATORS, fit
from tests.unbinned import RATE, log_likelihood, pairs

QUICK = {"BoostedMoments": {"depths": [2], "trees": 20}}


def values(statistic, x, rate):
    summaries = observe(statistic, as_events(x))
    return score_rows(statistic, summaries.summary, torch.full((len(x), 1), rate).double()).numpy()


@pytest.mark.parametrize("kind", [kind for kind in ESTIMATORS if kind is not Columns])
def test_the_count_is_seen_and_the_order_is_not(kind, tmp_path):
    options = QUICK.get(kind.__name__, {"width": 16})
    estimator = fit(kind, RATE, *pairs(200), steps=30, shape=(-1, 2), **options)
    storage.save(choose_statistic(estimator), tmp_path, "statistic")
    statistic, many = storage.load(tmp_path, "statistic"), pairs(1, 3, 6.0)[1][0].repeat(2, 0)
    x = [np.zeros((0, 2)), many, many[::-1]]
    low, high = values(statistic, x, 0.5), values(statistic, x, 5.0)
    assert low[0] < high[0]
    assert low[1] > high[1]
    assert low[1] == pytest.approx(low[2], rel=1e-3)
    np.testing.assert_allclose(values(choose_statistic(estimator), x[1:2], 0.5), low[1], 1e-3)


def test_a_model_of_ones_own_gets_whole_datasets():
    class Exact:
        def log_odds(self, theta, x):
            return log_likelihood(x, theta)

    found = values(lf.ACORE(Exact(), RATE), [np.zeros((0, 2)), np.full((3, 2), 3.0)], 3.0)
    np.testing.assert_allclose(found, [2.8, 0], atol=0.01)
