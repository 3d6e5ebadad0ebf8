"""The Bayes frequentist factor (Dalmasso et al., arXiv:2107.03920)."""

from typing import Any

import torch
from torch import Tensor

from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.profiles import LearnedReduction
from lf2i_lightning.networks.quadrature import nothing_fixed
from lf2i_lightning.priors import Uniform, as_prior
from lf2i_lightning.statistics.likelihood_ratio import LikelihoodRatio

#: The log prior where there is none: at such a θ, the nuisances are averaged uniformly.
_NO_MASS = -1e7


class BFF(LikelihoodRatio):
    """T = log ∫ exp ℓ dπ − log ∫ exp ℓ(θ, ν) dπ(ν | θ), with nuisances ν averaged (h-BFF).

    The `prior` π is by default uniform. A summary is the first term, and what ℓ reads of x.
    """

    integrates = True

    def __init__(self, estimator: Any, space: Space | None = None, prior: Any = None) -> None:
        super().__init__(estimator, space)
        truncated = as_prior(prior, self.space)
        # A flat prior cancels, which spares an integral at every θ.
        flat = isinstance(truncated.prior, Uniform) and not truncated.prior.bounds
        self.prior = None if prior is None or (flat and self.space.support is None) else truncated

    def learned(self, number: int, size: float | None) -> LearnedReduction | None:
        return super().learned(number, size) if self.prior is None else None

    def reduce_all(self, data: Tensor) -> Tensor:
        if self.prior is None:
            return self.reduced(0, data, nothing_fixed())[..., None]
        return self.all_parameters.log_mean(self._weighted, data, nothing_fixed())[..., None]

    def reduce_nuisances(self, data: Tensor, theta: Tensor) -> Tensor:
        if self.prior is None:
            return self.reduced(1, data, theta)
        marginal = self.nuisances.log_mean(self._log_prior, nothing_fixed(), theta)
        return self.nuisances.log_mean(self._weighted, data, theta) - marginal

    def _weighted(self, data: Tensor, theta: Tensor) -> Tensor:
        return self.log_likelihood(data, theta) + self._log_prior(data, theta)

    def _log_prior(self, _: Tensor, theta: Tensor) -> Tensor:
        assert self.prior is not None
        values = torch.from_numpy(self.prior.log_prob(theta.flatten(0, 2).numpy()))
        values = values.clamp(min=_NO_MASS).reshape(theta.shape[:3])
        return values + self.all_parameters.log_volume(theta)
