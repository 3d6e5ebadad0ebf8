"""Credible sets {θ : p(θ | x) ≥ c}, with c the 1 − level quantile of p over draws given x."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch

from lf2i_lightning.core.batching import chunks, progress
from lf2i_lightning.core.pairs import Pairs, by_size
from lf2i_lightning.core.seeds import stream
from lf2i_lightning.core.shapes import by_stratum
from lf2i_lightning.core.space import Space
from lf2i_lightning.diagnostics.posteriors import names_given, samples_of, takes_whole
from lf2i_lightning.protocols import Statistic

_VALUES_AT_ONCE = 200_000


@dataclass(frozen=True)
class CredibleSets:
    """`covered` and `size` are `(N, levels)`; `outside`, `(N,)`, is the mass beyond the bounds."""

    covered: np.ndarray
    size: np.ndarray
    outside: np.ndarray


def samples_needed(levels: Sequence[float]) -> int:
    """With the truth as one more, 99 samples split an exact posterior into hundredths."""
    return max(100, math.ceil(round(1 / (1 - max(levels)), 6))) - 1


def credible_sets(
    density: Statistic, space: Space, pairs: Pairs, levels: Sequence[float], seed: int
) -> CredibleSets:
    """`density` scores −log p(θ | x), and its estimator samples. Sets are cut to the space."""
    count, interest = samples_needed(levels), space.of_interest
    names = names_given(density.estimator, space)
    tested = [names.index(name) for name in space.interest]
    truth = pairs.theta[:, space.columns(space.interest)]
    covered, size = np.zeros((len(pairs), len(levels)), bool), np.zeros((len(pairs), len(levels)))
    outside = np.zeros(len(pairs))
    is_whole = takes_whole(density.estimator, pairs.x)
    for rows, x in (by_stratum if is_whole else by_size)(pairs.x):
        step = _VALUES_AT_ONCE // (count + abs(math.prod(x.shape[1:])) // 10)
        for part in progress(chunks(len(rows), step), "Credible sets"):
            chosen, batch = rows[part], x[np.arange(len(rows))[part]]
            batch = batch if is_whole else np.asarray(batch, np.float64)
            drawn = samples_of(density.estimator, batch, count, stream(seed, "credible", chosen[0]))
            given = space.columns(names[: drawn.shape[-1]])
            beyond = (drawn < space.lower[given]) | (drawn > space.upper[given])
            outside[chosen] = beyond.any(-1).mean(1)
            theta = np.concatenate([truth[chosen, None], drawn[..., tested]], 1)
            summary = density.summarize(cast(Any, batch) if is_whole else torch.from_numpy(batch))
            scores = density.score(summary[:, None], torch.from_numpy(theta)).double().numpy()
            inside = interest.holds(theta.reshape(-1, theta.shape[-1])).reshape(scores.shape)
            covered[chosen], size[chosen] = _highest_density(scores, inside, np.array(levels))
    return CredibleSets(covered, size, outside)


def _highest_density(
    scores: np.ndarray, inside: np.ndarray, levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From −log p at the truth (column 0) and at the samples. A set's size is E[1{θ ∈ set} / p]."""
    scores = np.nan_to_num(scores, nan=700).clip(max=700)
    truth, drawn = scores[:, :1], scores[:, 1:]
    count = drawn.shape[1]
    # Weibull's quantile gives a set the right mass on average, and Hazen's the right size.
    covered = (truth <= _cuts(drawn, levels, "weibull")) & inside[:, :1]
    members = drawn[:, None] <= _cuts(drawn, levels, "hazen")[..., None]
    weights = np.where(inside[:, 1:], np.exp(drawn), 0)
    total = np.einsum("nls,ns->nl", members, weights)
    # The sample that sets the cut is on the boundary by construction, not by chance.
    boundary = np.take_along_axis(weights, np.where(members, drawn[:, None], -np.inf).argmax(-1), 1)
    total -= boundary * (1 - np.round(levels * count + 0.5, 9) % 1)
    return covered, total / count


def _cuts(scores: np.ndarray, levels: np.ndarray, method: Any) -> np.ndarray:
    """Each row's quantiles, a hair higher: categories tie, and rounding must not part them."""
    cuts = np.quantile(scores, levels, axis=1, method=method).T
    return cuts + 1e-6 * (1 + abs(cuts))
