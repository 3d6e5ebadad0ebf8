import torch
from torch.distributions import Categorical, MixtureSameFamily, MultivariateNormal

from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.estimators.mixture import MixtureFactor
from lf2i_lightning.networks import gaussian


def test_the_density_and_the_draws_are_those_of_torchs_mixture():
    with seeded(0), torch.no_grad():
        factor, context = MixtureFactor(3, 2, width=8, count=4), torch.randn(2, 1, 2)
        factor.network[-1].weight.normal_(std=0.3)
        log_weights, packed = factor._components(context)
        parts = MultivariateNormal(gaussian.unpack(packed)[0], scale_tril=gaussian.cholesky(packed))
        law = MixtureSameFamily(Categorical(logits=log_weights), parts)
        draws = factor.draw(torch.randn(2, 40_000, 3), context)
        expected = law.log_prob(draws[:, :50])
        torch.testing.assert_close(factor.log_prob(draws[:, :50], context), expected)
    torch.testing.assert_close(draws.mean(1), law.mean[:, 0], atol=0.03, rtol=0)
    torch.testing.assert_close(draws.var(1), law.variance[:, 0], atol=0, rtol=0.04)
