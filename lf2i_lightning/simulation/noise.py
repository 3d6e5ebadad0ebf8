"""Refusals of a simulator whose noise is not drawn afresh for every row of every call."""

import math
from collections.abc import Callable
from itertools import count

import numpy as np

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.seeds import stream

Draw = Callable[[np.ndarray, int], np.ndarray]

#: A sound simulator is refused for shared noise with at most this probability.
_FALSE_REFUSAL = 1e-8
#: How often a pairing is met, with independent rows and under the alternative that is tested.
_INDEPENDENT, _SHARED = 1 / 3, 0.6
#: The likelihood ratio below which a column is cleared at first.
_CLEARED = 0.1
_POINTS = 4
_FIXED_SEED = (
    "The simulator gives the same {} at every call, so its noise is not fresh: "
    "remove any fixed seed inside it, and draw from its rng argument."
)
REPEATED_BY_WORKERS = (
    "The simulator keeps a random state that can't be seeded, so every worker "
    "would repeat the same noise: draw from its rng argument, or use one worker."
)
_SHARED_NOISE = (
    "The rows of a batch share the same noise in {}, so they are not independent: "
    "draw a value for each row, as in rng.normal(size=len(theta)), or set task.batched=false "
    "(in Python, batched=False)."
)


def require_other_calls(simulator: Draw, theta: np.ndarray, first: np.ndarray, seed: int) -> int:
    """Refuse a simulator whose output ignores the seed. Returns the rows that it took to tell."""

    def repeats(x: np.ndarray) -> bool:
        return np.array_equal(x, simulator(theta[: len(x)], seed + 1), equal_nan=True)

    # Few outcomes repeat by chance. So may a few rows of counts, but not of fractions.
    if len(np.unique(np.nan_to_num(first), axis=0)) < len(first) // 2:
        return 0
    if not repeats(first):
        return len(first)
    fractions = np.unique(first[np.isfinite(first) & (first != first.round())])
    if len(fractions) < len(first) and not repeats(simulator(theta, seed)):
        return len(first) + 2 * len(theta)
    raise InputError(_FIXED_SEED.format("x"))


def require_independent_rows(simulator: Draw, theta: np.ndarray, seed: int, budget: float) -> int:
    """Wald's sequential test on each column of x, which is exact for any law, ties included.

    Two calls each simulate a θ twice. If the four values are independent, and part into a lower
    and an upper pair, each pairing has probability 1/3. Noise that is shared within a call pairs
    them by call, and a fixed seed by row. By Ville's inequality the likelihood ratio ever reaches
    1/α with probability α at most. The bar that clears a column rises with the share of the
    `budget` that has been spent. Returns the rows simulated.
    """
    rounds = np.clip(budget / 50, 32, 512) / (4 * _POINTS)
    gain, loss = np.log([_SHARED / _INDEPENDENT, (1 - _SHARED) / (1 - _INDEPENDENT)])
    evidence = np.zeros(())
    for number in count():
        twice = theta.take(number * _POINTS + np.arange(_POINTS).repeat(2), 0, mode="wrap")
        calls = [simulator(twice, stream(seed, "rows", number, call)) for call in range(2)]
        x = np.nan_to_num(np.stack(calls), nan=np.inf).reshape(2, _POINTS, 2, -1)
        pairings = np.stack([x, x.swapaxes(0, 2)], -2)
        low, high = pairings.min(2).max(0), pairings.max(2).min(0)
        apart, parted = high < low, high != low
        evidence = evidence + np.where(apart, gain, loss * parted).sum(0)
        rows = 4 * _POINTS * (number + 1)
        if evidence.max() > math.log(evidence.size / _FALSE_REFUSAL):
            by_row, column = divmod(int(evidence.argmax()), x.shape[-1])
            cause = _FIXED_SEED if by_row else _SHARED_NOISE
            raise InputError(cause.format(f"column {column} of x"))
        # Slower than the evidence grows where all the noise is shared.
        rise = min(math.log(evidence.size / _CLEARED) / rounds, 0.6 * _POINTS * gain)
        evidence[evidence < math.log(_CLEARED) + rise * (number + 1)] = -np.inf
        if evidence.max() == -np.inf:
            break
    return rows
