"""Waldo and the posterior statistic on objects that only offer the methods."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import lf2i_lightning as lf

SPACE = lf.Space({"a": (0, 1e-9), "b": (-5, 5), "c": (0, 1)}, ["b", "a"])
X = torch.tensor([[1.0, 4e-10, 0.3], [-2.0, 9e-10, 0.1]], dtype=torch.float64)
THETA = torch.tensor([[0.0, 5e-10], [1.0, 1e-9]], dtype=torch.float64)


def test_waldo_is_the_quadratic_form_of_the_leading_block():
    scale = np.array([1, 1e-10, 1])
    covariance = np.array([[2, 0.5, 0.3], [0.5, 1, 0.2], [0.3, 0.2, 1]]) * scale * scale[:, None]
    model = SimpleNamespace(moments=lambda x: (x.numpy(), np.stack([covariance] * len(x))))
    offsets = (X[:, :2] - THETA).numpy()
    expected = (offsets @ np.linalg.inv(covariance[:2, :2]) * offsets).sum(1)
    statistic = lf.Waldo(model, SPACE)
    np.testing.assert_allclose(statistic(X, THETA), expected)
    np.testing.assert_allclose(statistic.estimate(statistic.summarize(X)), X[:, :2])


def test_a_zero_variance_is_sharp_and_a_negative_one_has_no_value():
    model = SimpleNamespace(moments=lambda x: (x[:, 0], torch.tensor([0.0, -1.0])))
    zero, negative = lf.Waldo(model, lf.Space({"b": (-5, 5)}))(X, THETA[:, :1])
    assert 1e12 < zero < np.inf
    assert negative.isnan()


@pytest.mark.parametrize("moments", [lambda x: x, lambda x: (x, x.T), lambda x: (x[:, :1],) * 2])
def test_moments_of_the_wrong_shape_are_refused(moments):
    with pytest.raises(lf.InputError, match="mean"):
        lf.Waldo(SimpleNamespace(moments=moments), SPACE)(X, THETA)


def test_a_float32_module_gets_float32_rows_of_their_own_shape():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 1)

        def log_prob(self, theta, x):
            return -(self.layer(x).mean(1) - theta).square().sum(1)

    model, x = Model(), torch.stack([X, 2 * X], 1)
    expected = -model.log_prob(THETA.float(), x.float()).detach().double()
    torch.testing.assert_close(lf.Posterior(model, SPACE)(x, THETA), expected)


def test_a_space_is_asked_for():
    with pytest.raises(lf.InputError, match="space="):
        lf.Posterior(SimpleNamespace(log_prob=max))
