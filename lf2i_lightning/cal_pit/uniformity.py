"""Tests that PIT values are uniform at every x."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from lf2i_lightning.core.batching import chunks

GAMMA = np.linspace(0.05, 0.95, 19)
_REPLICATES = 499
_MOST_CENTRES = 64


class PPCurves(NamedTuple):
    """`share[i, g]` estimates P(PIT ≤ `gamma[g]` | xᵢ).

    Were the model right, the whole of curve i would stay within `margin[i]` of the diagonal 95%
    of the time.
    """

    gamma: np.ndarray
    share: np.ndarray
    margin: np.ndarray


class UniformityTests:
    """r̂(γ; x), a ridge regression of 1{PIT ≤ γ} on features of x, against the diagonal r = γ.

    If the model is right, the PIT values are uniform whatever x is. Refitting on uniform draws
    therefore gives the exact null distribution, and for a linear fit each refit is one product.
    `features` is `(N, width)`, scaled to order one.
    """

    def __init__(self, pit: np.ndarray, features: np.ndarray, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        count = min(_MOST_CENTRES, 2 + int(math.sqrt(len(pit)) / 3))
        self._centres = np.unique(rng.choice(features, count, replace=False), axis=0)
        distances = np.sort(cdist(self._centres, self._centres), 1)
        self._widths = distances[:, min(3, len(distances) - 1)].clip(min=1e-6)
        basis = self._basis(features)
        gram = basis.T @ basis
        smoother = np.linalg.solve(gram + np.eye(len(gram)), basis.T).astype(np.float32)
        gamma = GAMMA.astype(np.float32)

        def fit(values: np.ndarray) -> np.ndarray:
            return smoother @ ((values[:, None] <= gamma) - gamma)

        # The first fit is the data's.
        self._fits = np.stack([fit(pit), *(fit(rng.random(len(pit))) for _ in range(_REPLICATES))])
        squares = (gram @ self._fits * self._fits).sum((1, 2)) / (len(pit) * len(GAMMA))
        #: The root mean square of r̂ − γ, and the p-value of the hypothesis that r = γ at all x.
        self.deviation, self.p_value = math.sqrt(squares[0]), float(_p_values(squares))

    def local_p_values(self, features: np.ndarray) -> np.ndarray:
        """For each row, the p-value of the hypothesis that r = γ about that x."""
        return np.concatenate(
            [
                _p_values(np.square(self._basis(features[rows]) @ self._fits).mean(2))
                for rows in chunks(len(features), 256)
            ]
        )

    def curves(self, features: np.ndarray) -> PPCurves:
        shares, margins = [], []
        for rows in chunks(len(features), 256):
            deviations = self._basis(features[rows]) @ self._fits
            shares.append(np.sort(GAMMA + deviations[0], 1).clip(0, 1))
            margins.append(np.quantile(abs(deviations[1:]).max(2), 0.95, axis=0))
        return PPCurves(GAMMA, np.concatenate(shares), np.concatenate(margins))

    def _basis(self, features: np.ndarray) -> np.ndarray:
        """Bumps for local faults; a constant and slopes for broad ones, which matter in wide x."""
        bumps = np.exp(-np.square(cdist(features, self._centres) / self._widths))
        return np.column_stack([np.ones(len(features)), np.tanh(features / 3), bumps])


def _p_values(statistics: np.ndarray) -> np.ndarray:
    return (statistics >= statistics[0]).mean(0)
