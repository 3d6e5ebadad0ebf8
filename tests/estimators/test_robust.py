"""A posterior that wrong labels don't stretch."""

import numpy as np
import pytest

import lf2i_lightning as lf
from lf2i_lightning.estimators.robust import RobustMixture
from tests.estimators.fitted import fit

SPACE = lf.Space({"a": (-3, 3)})


def test_wrong_labels_give_the_posterior_no_long_tail():
    rng = np.random.default_rng(0)
    theta = rng.uniform(-3, 3, (4000, 1))
    x = rng.normal(theta, 0.1)
    theta[:200] = rng.uniform(-3, 3, (200, 1))

    def fall(outliers):
        """Of the log density, from the true value to 10 σ off."""
        options = {"width": 16, "depth": 1, "outliers": outliers, "finish": False}
        estimator = fit(RobustMixture, SPACE, theta, x, steps=300, **options)
        return -np.diff(estimator.log_prob([[0.0], [1.0]], [[0.0], [0.0]]))[0]

    assert fall(1e-30) < 9 and fall(0.1) > 14


@pytest.mark.parametrize("outliers", [0, 1.0, -0.1, "few", np.nan])
def test_outliers_are_a_share(outliers):
    with pytest.raises(lf.InputError, match="outliers must be a share"):
        RobustMixture(SPACE, (1,), outliers=outliers)
