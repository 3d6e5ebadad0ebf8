import pytest
import torch

from lf2i_lightning.estimators.truncated import TruncatedFactor


@pytest.mark.parametrize("log_scale", [-3.0, -6.0, -9.0, -12.0])
def test_a_component_far_beyond_a_face_has_a_finite_gradient(log_scale):
    factor = TruncatedFactor(1, 2, 4, 1)
    factor.limits = [[0], [1]]
    centre = torch.linspace(-30, 30, 200)[:, None].requires_grad_()
    context = torch.tensor([[-1.0, 1.0]])
    factor.log_mass(context, 0, centre, torch.tensor(log_scale)).sum().backward()
    assert centre.grad.isfinite().all()
