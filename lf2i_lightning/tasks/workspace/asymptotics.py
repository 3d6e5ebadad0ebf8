"""CLs from the large-sample law of q̃_μ (Cowan et al., arXiv:1007.1727), as pyhf gives it."""

import numpy as np
from scipy.special import log_ndtr

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.levels import BAND
from lf2i_lightning.tasks.workspace.likelihood import Likelihood

_MOST_DOUBLINGS = 40


class Asymptotics:
    def __init__(self, likelihood: Likelihood, data: np.ndarray) -> None:
        self._profiler, self._data = likelihood.profiler, data[None]
        self._asimov = likelihood.asimov(likelihood.fit(self._data, 0))

    def upper_limits(self, level: float) -> np.ndarray:
        """The observed limit, and then the expected ones from −2σ to +2σ."""
        target, reach = np.log1p(-level), 1.0
        for _ in range(_MOST_DOUBLINGS):
            excluded = (self._log_cls(np.array([reach / 2, reach])) < target).all(1)
            if excluded[1] and not excluded[0]:
                break
            reach = reach / 2 if excluded[0] else 2 * reach
        else:
            raise InputError(
                "No signal strength can be excluded with this workspace: its signal is empty, or "
                "a free background can take the signal's place."
            )
        low, high = np.full(1 + len(BAND), 0.0), np.full(1 + len(BAND), reach)
        while (high - low > 1e-4 * high).any():
            middle = (low + high) / 2
            excluded = self._log_cls(middle).diagonal() < target
            low, high = np.where(excluded, low, middle), np.where(excluded, middle, high)
        return (low + high) / 2

    def significance(self) -> float:
        """√q₀."""
        return float(np.sqrt(self._ratio(self._data, np.zeros(1))[0][0]))

    def _ratio(self, x: np.ndarray, mu: np.ndarray) -> tuple[np.ndarray, float]:
        """−2 log of the profile likelihood ratio at each μ, and μ̂."""
        best, least = self._profiler.fit(x)
        losses = self._profiler.fit(x.repeat(len(mu), 0), mu)[1]
        return 2 * (losses - least).clip(0), best[0, self._profiler.poi]

    def _log_cls(self, mu: np.ndarray) -> np.ndarray:
        """`(len(mu), 6)`."""
        ratio, estimate = self._ratio(self._data, mu)
        q, asimov = ratio * (mu > estimate), self._ratio(self._asimov, mu)[0].clip(1e-20)
        shift = np.sqrt(asimov)
        observed = np.where(q <= asimov, shift - np.sqrt(q), (asimov - q) / (2 * shift))
        pulls = np.column_stack([observed, np.tile(BAND, (len(mu), 1))])
        return log_ndtr(pulls - shift[:, None]) - log_ndtr(pulls)
