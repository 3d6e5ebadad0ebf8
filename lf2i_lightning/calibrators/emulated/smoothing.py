"""Gaussian processes over the cube, fitted to the means of cells."""

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

_LENGTHS = (1.0, 0.35, 0.12, 0.04)
_AMPLITUDES = np.geomspace(1e-6, 1, 31)


def cells(points: np.ndarray, size: int) -> np.ndarray:
    """Each point's cell, among compact cells of at most `size` distinct points."""
    tree = KDTree(points, leafsize=size, compact_nodes=False)
    cell, pending, count = np.empty(len(points), np.int64), [tree.tree], 0
    while pending:
        node = pending.pop()
        if isinstance(node, KDTree.leafnode):
            cell[node.idx] = count
            count += 1
        else:
            pending += [node.less, node.greater]
    return cell


def means(values: np.ndarray, cell: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of each column of `values` in each cell."""
    sums = np.stack([np.bincount(cell, column * weights) for column in values.T], 1)
    return sums / np.bincount(cell, weights)[:, None]


class Smoother:
    """Smooths means of unit-variance noise, taken over `counts` points at the first `sites`.

    It tries Matérn processes of several lengths: over the whole cube, confined to the faces, and
    along each axis alone, which is where a trend in many dimensions shows first.
    """

    def __init__(self, sites: np.ndarray, counts: np.ndarray) -> None:
        # An emulator errs most near the faces, so distances count for more there.
        sites = (sites + np.arcsin(np.sqrt(sites.clip(0, 1))) * 2 / np.pi) / 2
        dimensions, total = sites.shape[1], counts.sum()
        most = 768 if total > 200_000 and dimensions > 1 else 256
        subspaces = [(sites, min(most, total // 16))]
        if dimensions > 1:
            subspaces += [(sites[:, [i]], min(64, total // 16)) for i in range(dimensions)]
        self._counts, self._processes = counts, []
        for own, groups in subspaces:
            group = cells(own[: len(counts)], int(np.ceil(1.5 * len(counts) / max(groups, 2))))
            everywhere = np.ones(len(own))
            near_faces = np.exp(-np.minimum(own, 1 - own) / 0.06).sum(1)
            kinds = [(length, everywhere) for length in _LENGTHS] + [(0.2, near_faces)]
            self._processes += [_Process(own, group, counts, *kind) for kind in kinds]
        self._price = np.log(len(subspaces))
        #: The points behind a typical mean.
        self.typical_count = total / subspaces[0][1] if subspaces[0][1] else 0

    def smooth(self, values: np.ndarray, needed: float) -> tuple[np.ndarray, np.ndarray] | None:
        """Mean and variance at every site, if the log evidence for a trend exceeds `needed`."""
        fits = [(*process.evidence(values), process) for process in self._processes]
        evidence, amplitude, process = max(fits, key=lambda fit: fit[0])
        return process.posterior(values, amplitude) if evidence > needed + self._price else None


class _Process:
    """Its standard deviation at each site is `envelope` times the root of an amplitude."""

    def __init__(
        self,
        sites: np.ndarray,
        group: np.ndarray,
        counts: np.ndarray,
        length: float,
        envelope: np.ndarray,
    ) -> None:
        self._sites = sites * np.sqrt(3 / sites.shape[1]) / length
        self._group, self._counts = group, counts
        self._centres = means(self._sites[: len(counts)], group, counts)
        self._root = np.sqrt(np.bincount(group, counts))
        self._envelope = envelope
        self._weight = self._root * means(envelope[: len(counts), None], group, counts)[:, 0]
        kernel = self._kernel(self._centres) * self._weight[:, None]
        values, vectors = torch.linalg.eigh(torch.from_numpy(kernel))
        self._values, self._vectors = values.numpy().clip(0), vectors.numpy()
        self._reach: np.ndarray | None = None

    def _kernel(self, sites: np.ndarray) -> np.ndarray:
        distance = cdist(sites, self._centres)
        return (1 + distance) * np.exp(-distance) * self._weight

    def _rotated(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._group, values * self._counts) / self._root @ self._vectors

    def evidence(self, values: np.ndarray) -> tuple[float, float]:
        """The largest log Bayes factor against zero, and the amplitude that gives it."""
        signal = np.outer(_AMPLITUDES, self._values)
        gain = self._rotated(values) ** 2 * signal / (1 + signal)
        evidence = (gain - np.log1p(signal)).sum(1) / 2
        return evidence.max(), _AMPLITUDES[evidence.argmax()]

    def posterior(self, values: np.ndarray, amplitude: float) -> tuple[np.ndarray, np.ndarray]:
        if self._reach is None:
            self._reach = self._kernel(self._sites) @ self._vectors
        gain = amplitude / (1 + amplitude * self._values)
        mean = self._reach @ (gain * self._rotated(values))
        variance = (amplitude * (1 - self._reach**2 @ gain)).clip(0)
        return self._envelope * mean, self._envelope**2 * variance
