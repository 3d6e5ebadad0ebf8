"""The law of a test statistic under several hypotheses, from one pool of toys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from lf2i_lightning.inference.measurement.results import Histogram

# Values that are equal but for rounding are ties, and ties count as beyond.
_ROUNDING = 1e-10
_BINS = 50


@dataclass(frozen=True, eq=False)
class Distributions:
    """Toy i has the statistic `values[i]`, and was thrown under hypothesis `source[i]`.

    With log likelihoods `(hypotheses, toys)`, every toy serves every hypothesis j, with the weight
    L_j / Σ_k n_k L_k (Berns, arXiv:2303.11290). Without, it serves only its own.
    """

    observed: float
    values: np.ndarray
    source: np.ndarray
    hypotheses: int
    log_likelihoods: np.ndarray | None = None

    @classmethod
    def join(cls, parts: Sequence["Distributions"]) -> "Distributions":
        """Pools that were thrown under the same hypotheses."""
        logs = [part.log_likelihoods for part in parts if part.log_likelihoods is not None]
        return cls(
            parts[0].observed,
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.source for part in parts]),
            parts[0].hypotheses,
            np.concatenate(logs, 1) if logs else None,
        )

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.source, minlength=self.hypotheses)

    @cached_property
    def raw_weights(self) -> np.ndarray:
        """`(hypotheses, toys)`. Each row's sum has the expectation 1."""
        if (logs := self.log_likelihoods) is None:
            own = self.source == np.arange(self.hypotheses)[:, None]
            return own / self.counts.clip(1)[:, None]
        return np.exp(logs - logsumexp(logs, 0, self.counts[:, None]))

    @cached_property
    def weights(self) -> np.ndarray:
        return self.raw_weights / self.raw_weights.sum(1, keepdims=True).clip(1e-300)

    def beyond(self, threshold: float | None = None) -> np.ndarray:
        """Which toys are at least as extreme as `threshold`, by default the observed value."""
        threshold = self.observed if threshold is None else threshold
        slack = _ROUNDING * abs(threshold) if np.isfinite(threshold) else 0
        return self.values >= threshold - slack

    def tail(self, hypothesis: int, beyond: np.ndarray) -> tuple[float, np.ndarray]:
        """The probability of the toys `beyond`, and each toy's term in its error."""
        weights = self.weights[hypothesis]
        probability = min(float(weights @ beyond), 1.0)
        return probability, weights * (beyond - probability)

    def error(self, terms: np.ndarray) -> float:
        """The standard error of a sum over the toys, whose number from each source is fixed."""
        sums = np.bincount(self.source, terms, self.hypotheses)
        return float(np.sqrt(max(terms @ terms - (sums**2 / self.counts.clip(1)).sum(), 0)))

    def effective_count(self, hypothesis: int, beyond: np.ndarray) -> float:
        weights = self.weights[hypothesis][beyond]
        weights = weights / weights.max(initial=1e-300)
        return float(weights.sum() ** 2 / max(weights @ weights, 1))

    def thresholds(self, hypothesis: int, probabilities: np.ndarray) -> np.ndarray:
        """For each probability, the largest value whose tail holds at least that much."""
        toys = np.flatnonzero(self.weights[hypothesis])
        order = toys[np.argsort(-self.values[toys])]
        places = np.searchsorted(self.weights[hypothesis][order].cumsum(), probabilities)
        return self.values[order[places.clip(max=len(order) - 1)]]

    def next_above(self, threshold: float) -> float:
        """The least finite value that is more than a tie with `threshold`; if none is, itself."""
        above = self.values[np.isfinite(self.values) & (self.values > threshold)]
        above = above[~np.isclose(above, threshold, _ROUNDING, 0)]
        return float(above.min()) if len(above) else threshold

    def histogram(self, names: Mapping[str, int], quantity: str) -> Histogram:
        """The outer bins also hold what lies beyond them, −inf included."""
        finite = self.values[np.isfinite(self.values)][:: 1 + len(self.values) // 20_000]
        ends = np.quantile(finite, [0.001, 0.999]) if len(finite) else np.zeros(2)
        if np.isfinite(self.observed):
            ends = np.array([min(ends[0], self.observed), max(ends[1], self.observed)])
        span = ends[0], ends[1] + (0.02 * np.ptp(ends) or 1)
        values = self.values.clip(*span)
        probabilities = {
            name: np.histogram(values, _BINS, span, weights=self.weights[hypothesis])[0]
            for name, hypothesis in names.items()
        }
        return Histogram(np.linspace(*span, _BINS + 1), probabilities, self.observed, quantity)
