"""Correct a nearly pivotal score on real pairs, with as much freedom in θ as they support.

The scores should be standard normal everywhere. Their departure is expanded in polynomials that
are orthonormal under that law: a shift, a change of width, a skew and so on. Each coefficient is
a Gaussian process over the cube, whose amplitude and length are those of greatest evidence, and
is zero unless the evidence is clear. The quantiles move by a Newton step, until nothing is left.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import norm
from torch import Tensor

from lf2i_lightning.calibrators.emulated.smoothing import Smoother, cells, means
from lf2i_lightning.calibrators.nulls.quantiles import TOP

_CELLS = 3000
_ROUNDS = 6
_TAIL_PAIRS = 15


@dataclass(frozen=True)
class Correction:
    """At each node, the score's `quantiles` at the normal scores `knots`, and their `error`."""

    knots: np.ndarray
    quantiles: np.ndarray
    error: np.ndarray

    @property
    def shift(self) -> np.ndarray:
        """How far each node's usual critical values moved, in z."""
        usual = (self.knots > 0.2) & (self.knots < 2.1)
        return np.sqrt(np.mean((self.quantiles - self.knots)[:, usual] ** 2, 1))


def correct(points: Tensor, scores: Tensor, nodes: Tensor, trust: float) -> Correction:
    """A pooled departure is kept once it exceeds `trust` standard errors."""
    edges = _edges(len(scores))
    polynomials, share = _orthonormal(edges)
    steps = -np.cumsum(share[:, None] * polynomials, 0)[:-1].T / norm.pdf(edges)

    cell = cells(points.numpy(), max(4, len(points) // _CELLS))
    centres = means(points.numpy(), cell, np.ones(len(cell)))
    counts = np.bincount(cell)
    keys = np.sort(cell * 4 * TOP + scores.numpy())
    offsets, before = np.arange(len(counts))[:, None] * 4 * TOP, np.cumsum(counts) - counts
    sites = np.concatenate([centres, nodes.numpy()])
    smoother = Smoother(sites, counts)
    # A rare bin's polynomial is far from Gaussian in a small cell, and would fake evidence.
    local = share @ polynomials**4 < 6 * smoother.typical_count

    knots = np.r_[-TOP, edges, TOP]
    quantiles, variance = np.tile(knots, (len(sites), 1)), np.zeros((len(sites), len(edges)))
    for _ in range(_ROUNDS):
        limits = quantiles[: len(counts), 1:-1].clip(-1.5 * TOP, 1.5 * TOP)
        below = np.searchsorted(keys, offsets + limits, "right") - before[:, None]
        binned = np.diff(below, axis=1, prepend=0, append=counts[:, None])
        moments = binned @ polynomials / counts[:, None]
        pooled = counts @ moments / counts.sum()
        noise = np.sqrt(np.maximum(binned.sum(0) @ polynomials**2 / counts.sum() - pooled**2, 1))
        significance = (pooled / noise) ** 2 * counts.sum()
        needed = trust**2 + 2 * np.log1p(np.arange(len(pooled)) // 2)
        kept = pooled * (significance > needed) * (1 - 1 / np.maximum(significance, 1))
        departure = np.tile(kept, (len(sites), 1))
        for j in np.flatnonzero(local):
            residual = (moments[:, j] - pooled[j]) / noise[j]
            if trend := smoother.smooth(residual, needed=2.5 + 1.5 * np.log1p(j)):
                mean, spread = trend
                departure[:, j] += noise[j] * mean
                variance = np.maximum(variance, np.outer(spread, steps[j] ** 2))
        if not departure.any():
            break
        move = (departure @ steps).clip(-1, 1)
        quantiles = read_at(knots, quantiles, knots + np.pad(move, [(0, 0), (1, 1)], "edge"))
    error = np.pad(np.sqrt(variance), [(0, 0), (1, 1)], "edge")
    return Correction(knots, quantiles[len(counts) :], error[len(counts) :])


def read_at(knots: np.ndarray, quantiles: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Each row of `quantiles`, read at its row of `target` and kept in order."""
    target = np.broadcast_to(target, (len(quantiles), target.shape[-1]))
    cell = np.searchsorted(knots[1:-1], target)
    low, high = (np.take_along_axis(quantiles, cell + side, 1) for side in (0, 1))
    return np.sort(low + (high - low) * (target - knots[cell]) / np.diff(knots)[cell], 1)


def _edges(count: int) -> np.ndarray:
    """Bins of z, as far into the tails and as narrow as `count` scores can fill."""
    top = max(norm.isf(min(_TAIL_PAIRS / count, 0.5)), 0.5)
    return np.r_[
        [-1.5, -1, -0.5], np.arange(0, min(top, 4.5) + 1e-9, 0.25 if count > 2000 else 0.5)
    ]


def _orthonormal(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Polynomials `(bins, bins − 1)` in a bin's mean z, of rising degree, and each bin's share."""
    bounds = np.r_[-np.inf, edges, np.inf]
    share = np.diff(norm.cdf(bounds))
    centre = -np.diff(norm.pdf(bounds)) / share
    scaled = np.interp(centre, centre[[0, -1]], [-1, 1])
    basis = np.polynomial.legendre.legvander(scaled, len(share) - 1) * np.sqrt(share)[:, None]
    return np.linalg.qr(basis)[0][:, 1:] / np.sqrt(share)[:, None], share
