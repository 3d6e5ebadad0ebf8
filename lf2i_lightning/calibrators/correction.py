"""Correct a nearly pivotal score on real pairs, with as much freedom in θ as they support.

The scores should be standard normal everywhere. Their departure is expanded in polynomials that
are orthonormal under that law: a shift, a change of width, a skew and so on. Each coefficient is
a Gaussian process over the cube, whose amplitude and length are those of greatest evidence, and
is zero unless the evidence is clear. The quantiles move by a Newton step, until nothing is left.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.stats import norm
from torch import Tensor

from lf2i_lightning.calibrators.quantiles import TOP

_LENGTHS = (1.0, 0.35, 0.12, 0.04)
_AMPLITUDES = np.geomspace(1e-6, 1, 31)
_ROUNDS = 6
_TAIL_PAIRS = 15


@dataclass(frozen=True)
class Correction:
    """At each node, the `quantiles` of the score at the normal scores `knots`, and their `error`."""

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

    cell, centres = _cells(points.numpy())
    counts = np.bincount(cell)
    keys = np.sort(cell * 4 * TOP + scores.numpy())
    offsets, before = np.arange(len(counts))[:, None] * 4 * TOP, np.cumsum(counts) - counts
    sites = np.concatenate([centres, nodes.numpy()])
    processes = [_Process(sites, counts, length) for length in _LENGTHS]
    # A rare bin's polynomial is far from Gaussian in a small cell, and would fake evidence.
    local = share @ polynomials**4 < 6 * np.median(counts)

    knots = np.r_[-TOP, edges, TOP]
    quantiles, variance = np.tile(knots, (len(sites), 1)), np.zeros((len(sites), len(edges)))
    for _ in range(_ROUNDS):
        limits = quantiles[: len(counts), 1:-1].clip(-1.5 * TOP, 1.5 * TOP)
        below = np.searchsorted(keys, offsets + limits, "right") - before[:, None]
        binned = np.diff(below, axis=1, prepend=0, append=counts[:, None])
        means = binned @ polynomials / counts[:, None]
        pooled = counts @ means / counts.sum()
        noise = np.sqrt(np.maximum(binned.sum(0) @ polynomials**2 / counts.sum() - pooled**2, 1))
        significance = (pooled / noise) ** 2 * counts.sum()
        needed = trust**2 + 2 * np.log1p(np.arange(len(pooled)) // 2)
        kept = pooled * (significance > needed) * (1 - 1 / np.maximum(significance, 1))
        departure = np.tile(kept, (len(sites), 1))
        for j in np.flatnonzero(local):
            residual = (means[:, j] - pooled[j]) / noise[j]
            evidence, amplitude, process = max(
                ((*each.evidence(residual), each) for each in processes), key=lambda fit: fit[0]
            )
            if evidence > 2.5 + 1.5 * np.log1p(j):
                mean, spread = process.posterior(residual, amplitude)
                departure[:, j] += noise[j] * mean
                variance = np.maximum(variance, np.outer(spread, steps[j] ** 2))
        if not departure.any():
            break
        move = (departure @ steps).clip(-1, 1)
        quantiles = moved(knots, quantiles, np.pad(move, [(0, 0), (1, 1)], "edge"))
    error = np.pad(np.sqrt(variance), [(0, 0), (1, 1)], "edge")
    return Correction(knots, quantiles[len(counts) :], error[len(counts) :])


def moved(knots: np.ndarray, quantiles: np.ndarray, move: np.ndarray) -> np.ndarray:
    """Each row of `quantiles`, read at `knots + move` and kept in order."""
    target = knots + move
    cell = np.searchsorted(knots[1:-1], target)
    low, high = (np.take_along_axis(quantiles, cell + side, 1) for side in (0, 1))
    return np.sort(low + (high - low) * (target - knots[cell]) / np.diff(knots)[cell], 1)


class _Process:
    """A Matérn process seen through the means of cells, which are the first of the `sites`."""

    def __init__(self, sites: np.ndarray, counts: np.ndarray, length: float) -> None:
        # An emulator errs most near the faces, so distances count for more there.
        sites = (sites + np.arcsin(np.sqrt(sites.clip(0, 1))) * 2 / np.pi) / 2
        self._sites = sites * np.sqrt(3 / sites.shape[1]) / length
        self._root = np.sqrt(counts)
        kernel = self._kernel(self._sites[: len(counts)]) * self._root[:, None]
        values, vectors = torch.linalg.eigh(torch.from_numpy(kernel))
        self._values, self._vectors = values.numpy().clip(0), vectors.numpy()
        self._reach: np.ndarray | None = None

    def _kernel(self, sites: np.ndarray) -> np.ndarray:
        distance = cdist(sites, self._sites[: len(self._root)])
        return (1 + distance) * np.exp(-distance) * self._root

    def evidence(self, means: np.ndarray) -> tuple[float, float]:
        """The largest log Bayes factor against zero, and the amplitude that gives it."""
        power = ((means * self._root) @ self._vectors) ** 2
        signal = np.outer(_AMPLITUDES, self._values)
        evidence = (power * signal / (1 + signal) - np.log1p(signal)).sum(1) / 2
        return evidence.max(), _AMPLITUDES[evidence.argmax()]

    def posterior(self, means: np.ndarray, amplitude: float) -> tuple[np.ndarray, np.ndarray]:
        """Mean and variance at every site."""
        if self._reach is None:
            self._reach = self._kernel(self._sites) @ self._vectors
        gain = amplitude / (1 + amplitude * self._values)
        mean = self._reach @ (gain * ((means * self._root) @ self._vectors))
        return mean, (amplitude * (1 - self._reach**2 @ gain)).clip(0)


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


def _cells(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's cell, among compact cells of similar counts, and the cells' centres."""
    most = 768 if len(points) > 200_000 and points.shape[1] > 1 else 256
    tree = KDTree(points, leafsize=max(24, int(1.5 * len(points) / most)), compact_nodes=False)
    cell, pending, count = np.empty(len(points), np.int64), [tree.tree], 0
    while pending:
        node = pending.pop()
        if isinstance(node, KDTree.leafnode):
            cell[node.idx] = count
            count += 1
        else:
            pending += [node.less, node.greater]
    sums = np.stack([np.bincount(cell, column) for column in points.T], 1)
    return cell, sums / np.bincount(cell)[:, None]
