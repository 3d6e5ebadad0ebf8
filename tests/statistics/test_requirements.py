import numpy as np
import pytest
import torch

import lf2i_lightning as lf
from tests.problems import LINE, gaussian_pairs, with_cut_off


@pytest.mark.parametrize(
    "estimate",
    [
        lambda x: x - x.mean(0),
        lambda x: 10 * x / x.abs().max(),
        torch.nn.BatchNorm1d(1, dtype=torch.float64),
    ],
)
def test_a_statistic_that_reads_the_rest_of_its_batch_is_refused(estimate):
    def statistic(x, theta):
        return (estimate(x) - theta).abs()[:, 0]

    with pytest.raises(lf.InputError, match="other rows"):
        lf.calibrate(statistic, LINE, simulator=lambda theta: torch.normal(theta), budget=2000)


@pytest.mark.parametrize(
    "noise",
    [torch.randn, np.random.default_rng(0).random, lambda n: np.random.default_rng(0).random(n)],
)
def test_monte_carlo_noise_is_not_taken_for_that(noise):
    def statistic(x, theta):
        return (x - theta).square()[:, 0] + torch.as_tensor(noise(len(x))) / 10

    assert with_cut_off(statistic, LINE).contains([0, 5], [0], 0.9).tolist() == [True, False]


def test_a_statistic_on_a_device_without_float64_is_given_float32():
    def statistic(x, theta):
        if x.dtype == torch.float64:  # as `x.to("mps")` does
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        return (x - theta).square()[:, 0]

    theta, x = gaussian_pairs(5)
    found = with_cut_off(statistic, LINE).statistic(x, theta)
    assert found == pytest.approx((x - theta)[:, 0] ** 2, abs=1e-4)
