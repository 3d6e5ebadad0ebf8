"""The search for how a hole bends."""

import torch

from lf2i_lightning.calibrators.bends import bent
from lf2i_lightning.calibrators.nulls.network import quadratics
from lf2i_lightning.calibrators.windows import best_window, window
from lf2i_lightning.core.seeds import seeded


def test_a_wave_is_followed_whole_where_a_quadratic_matches_a_part():
    with seeded(0):
        points = torch.rand(20_000, 3)
        a, b, c = (2 * points - 1).T
        depth = (-(((a + b + 0.6 * (3 * (c - b)).sin()) / 0.07) ** 2)).exp()
        residual = (1.5 * depth + torch.randn(len(depth))).clamp(-0.5, 3.5)
        quadratic = best_window(points, residual)
        (distance,) = bent(points, residual, quadratic).squares(quadratics(points.T))

    def found(distance):
        return (distance < distance.quantile(0.12))[depth > 0.5].float().mean()

    assert found(-window(points, quadratic)) < 0.8
    assert found(distance) > 0.98


def test_noise_bends_nothing():
    with seeded(0):
        points, residual = torch.rand(5000, 3), torch.randn(5000)
        quadratic = torch.randn(10)
        plain = bent(points, residual, quadratic)
    assert not plain.outer.any()
    assert torch.allclose(plain.quadratic[0, 0], 0.7 * quadratic)
