"""Rows of observations as the tensors that a network takes."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.pairs import Datasets, Observations, by_size
from lf2i_lightning.networks.encoders import Batch, Ragged


def read_batch(x: Observations, rows: np.ndarray, device: torch.device | None = None) -> Batch:
    if not isinstance(x, Datasets):
        return as_tensor(x[rows]).to(device)
    x = Datasets(x.values, x.sizes[rows], x.starts[rows])
    sizes = torch.as_tensor(x.sizes, dtype=torch.long, device=device)
    return Ragged(as_tensor(x.flat()).to(device), sizes)


def map_rows(function: Callable[[Tensor], Tensor], x: Observations, rows: int) -> Tensor:
    """`function` of chunks of at most `rows`, or fewer wide ones, on the CPU in x's order."""
    numbers, results = [], []
    for group, values in by_size(x):
        size = min(rows, max(32, 2**17 // max(1, math.prod(values.shape[1:]))))
        for part in chunks(len(group), size):
            results.append(function(as_tensor(values[np.arange(part.start, part.stop)])).cpu())
        numbers.append(group)
    result = torch.cat(results)
    return result if len(numbers) == 1 else result[np.concatenate(numbers).argsort()]


def split_moments(both: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """`(N, 1 + p, p)`, as `map_rows` carries them, to the mean and the covariance."""
    return both[:, 0].numpy().copy(), both[:, 1:].numpy().copy()


def subsample(count: int, most: int) -> np.ndarray:
    """At most `most` of `count` row numbers, at random but the same at every call, in order."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def as_tensor(values: np.ndarray) -> Tensor:
    # Large images stay float32; all else keeps the digits that a large offset needs.
    kind = np.float32 if values.dtype == np.float32 else np.float64
    return torch.from_numpy(np.require(values, kind, ["C", "W", "E"]))
