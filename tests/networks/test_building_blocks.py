"""The mathematics under the estimators."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.networks import gaussian
from lf2i_lightning.networks.factors import log_normal
from lf2i_lightning.networks.scaling import Scaler
from lf2i_lightning.networks.soft_clip import SoftClip
from lf2i_lightning.networks.tiling import tiled
from lf2i_lightning.networks.velocity import FlowMatchingFactor


@given(st.integers(1, 6), st.integers(0, 100))
def test_a_packed_gaussian_has_torchs_density_and_marginals(size, seed):
    rng = np.random.default_rng(seed)
    root, (mean, value) = (
        torch.tensor(rng.normal(size=(3, size, size + 2))),
        torch.tensor(rng.normal(size=(2, 3, size))),
    )
    covariance = root @ root.mT
    packed = gaussian.pack(mean, covariance)
    factor = gaussian.cholesky(packed)
    torch.testing.assert_close(factor @ factor.mT, covariance)
    for k in range(1, size + 1):
        law = torch.distributions.MultivariateNormal(mean[:, :k], covariance[:, :k, :k])
        found = gaussian.negative_log_prob(gaussian.leading(packed, k), value[:, :k])
        torch.testing.assert_close(found + k * np.log(2 * np.pi) / 2, -law.log_prob(value[:, :k]))


@given(st.floats(0.002, 0.998))
def test_the_soft_clip_inverts_with_the_right_slope(unit):
    clip, unit = SoftClip(1), torch.tensor([unit], dtype=torch.float64, requires_grad=True)
    z, log_slope = clip.inverse(unit)
    torch.testing.assert_close(clip(z), unit)
    torch.testing.assert_close(log_slope.exp(), torch.autograd.grad(z, unit)[0])


def test_the_soft_clip_resolves_labels_that_crowd_a_face():
    clip = SoftClip(1)
    clip.fit(torch.logspace(-7, 0, 1000).double()[:, None], torch.tensor([0.1]), None)
    z = clip.inverse(torch.tensor([[0.0], [1e-6], [1e-5]]).double())[0][:, 0]
    assert z.isfinite().all()
    assert (z.diff() > 0.05).all()


@pytest.mark.parametrize("depth", [1, 3])
def test_the_fields_density_is_the_change_of_variables_of_its_draws(depth):
    with seeded(0):
        field = FlowMatchingFactor(2, 3, 16, depth, steps=40).double()
        torch.nn.init.normal_(field.output.weight, std=0.15)
        noise, context = torch.randn(2).double(), torch.randn(3).double()
    jacobian = torch.autograd.functional.jacobian(lambda e: field.draw(e, context), noise)
    assert abs(jacobian.logdet()) > 0.05
    found = field.log_prob(field.draw(noise, context), context)
    assert found.item() == pytest.approx((log_normal(noise) - jacobian.logdet()).item(), abs=5e-3)


def test_a_rare_flag_is_scaled_and_a_constant_is_dropped():
    x = torch.zeros(1000, 2).double()
    x[:3, 0], x[:, 1] = 1e-9, 5
    scaler = Scaler(2, ())
    scaler.fit(x)
    assert scaler(torch.tensor([[1e-9, 6]]).double())[0].tolist() == pytest.approx([8, 0])


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 30), st.tuples(*[st.booleans()] * 4))
def test_tiles_give_what_one_pass_gives(rows, columns, size, full):
    shape = [
        length if whole else 1 for length, whole in zip([rows, columns] * 2, full, strict=True)
    ]
    first, second = (torch.arange(a * b).reshape(a, b, 1) for a, b in (shape[:2], shape[2:]))

    def function(a, b):
        assert (a + b).numel() <= max(size, 1)
        return (100 * a + b)[..., 0]

    assert torch.equal(tiled(function, first, second, size), (100 * first + second)[..., 0])
