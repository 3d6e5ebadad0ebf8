"""The law of the PIT given x, which turns a model's CDF into a calibrated one."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn
from torch.special import log_ndtr, ndtr, ndtri

from lf2i_lightning.core.batching import in_chunks
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.networks.fitting import descend, perceptron

_COMPONENTS = 6
# Beyond this many standard deviations, a PIT value tells only which tail it is in.
_REACH = 5.0


class Recalibration(nn.Module):
    """r̂(γ; x) = Σₖ wₖ(x) Φ((Φ⁻¹(γ) − mₖ(x)) / sₖ(x)): monotone in γ, and γ itself until fitted."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.network = perceptron(width, 64, 64, 3 * _COMPONENTS)
        #: The gain in log density over the original model, per held-out pair.
        self.gain = 0.0

    @classmethod
    def fit(cls, pit: np.ndarray, features: np.ndarray, seed: int = 0) -> "Recalibration":
        """The best on held-out pairs of a short fit, a long one, and no change at all."""
        z = ndtri(torch.tensor(pit)).clamp(-_REACH, _REACH).float()
        inputs = torch.tensor(features).float()
        with seeded(seed):
            held, used = torch.randperm(len(z)).tensor_split([len(z) // 6])
            best = cls(inputs.shape[1])
            model = deepcopy(best)

            def loss(rows: Tensor) -> Tensor:
                return -model._log_ratio(z[used[rows]], inputs[used[rows]]).mean()

            for steps in (150, min(3000, max(300, len(z) // 8))):
                descend(model.parameters(), loss, len(used), steps, decay=0.02)
                with torch.no_grad():
                    gain = model._log_ratio(z[held], inputs[held]).mean().item()
                if gain > best.gain:
                    best = deepcopy(model)
                    best.gain = gain
        return best

    def forward(self, gamma: np.ndarray, features: np.ndarray) -> np.ndarray:
        """r̂ at `gamma` `(N, G)`."""
        if not self.gain:
            return gamma

        def work(rows: slice) -> Tensor:
            mixture = self._mixture(torch.tensor(features[rows]).float())
            return _cdf(ndtri(torch.tensor(gamma[rows])), *mixture)

        with torch.no_grad():
            return in_chunks(work, len(gamma), 2**18 // gamma.shape[1]).clamp(0, 1).numpy()

    def inverse(self, levels: np.ndarray, features: np.ndarray) -> np.ndarray:
        """The γ `(N, G)` at which r̂ reaches `levels`."""
        if not self.gain:
            return levels
        with torch.no_grad():
            mixture = self._mixture(torch.tensor(features).float())
        z, target = torch.zeros(levels.shape, dtype=torch.float64), torch.tensor(levels)
        for halving in range(32):
            z += (target - _cdf(z, *mixture)).sign() * 4 / 2**halving
        return ndtr(z).numpy()

    def _mixture(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, mean, scale = self.network(inputs).chunk(3, -1)
        spread = torch.linspace(-1, 1, _COMPONENTS)  # unequal starts let the components part
        return logits.log_softmax(-1), mean + spread, 0.01 + nn.functional.softplus(scale)

    def _log_ratio(self, z: Tensor, inputs: Tensor) -> Tensor:
        """The log density of the PIT under r̂, which is 0 under the original model."""
        log_weight, mean, scale = self._mixture(inputs)
        z = z[:, None]
        standard = (z - mean) / scale
        terms = (z**2 - standard**2) / 2 - scale.log()
        if (censored := z.abs() == _REACH).any():
            tail = log_ndtr((-z.sign() * standard).clamp(min=-30)) - log_ndtr(-z.abs())
            terms = tail.where(censored, terms)
        return (log_weight + terms).logsumexp(-1)


def _cdf(z: Tensor, log_weight: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    weight = log_weight.double().softmax(-1)
    return (weight[:, None] * ndtr((z[..., None] - mean[:, None]) / scale[:, None])).sum(-1)
