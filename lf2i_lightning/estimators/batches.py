"""Rows of observations as the tensors that a network takes."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.batching import chunks
from lf2i_lightning.networks.encoders import Batch, Ragged
from lf2i_lightning.pairs import Datasets, Observations


def read_batch(x: Observations, rows: np.ndarray, device: torch.device | None = None) -> Batch:
    if not isinstance(x, Datasets):
        return as_tensor(x[rows]).to(device)
    sizes = x.sizes[rows]
    firsts = np.repeat(x.starts[rows] - (np.cumsum(sizes) - sizes), sizes)
    values = as_tensor(x.values[firsts + np.arange(len(firsts))])
    return Ragged(values.to(device), torch.as_tensor(sizes, dtype=torch.long, device=device))


def spread_rows(count: int, most: int) -> np.ndarray:
    """At most `most` of `count` row numbers, at random but the same at every call, in order."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def as_tensor(values: np.ndarray) -> Tensor:
    # Large images stay float32; all else keeps the digits that a large offset needs.
    kind = np.float32 if values.dtype == np.float32 else np.float64
    return torch.from_numpy(np.require(values, kind, ["C", "W", "E"]))


def tiled(
    function: Callable[[Tensor, Tensor], Tensor], first: Tensor, second: Tensor, size: int
) -> Tensor:
    """`function` of two `(A, B, ·)` tensors that broadcast, `size` pairs at a time.

    Activations then stay in the cache, which is several times faster than one large pass.
    """
    rows, columns = torch.broadcast_shapes(first.shape[:2], second.shape[:2])
    if rows * columns == 0:
        return torch.zeros(rows, columns, dtype=torch.float64)
    # Where all rows share an operand, square tiles repeat the least work on it.
    shared = min(len(first), len(second)) == 1
    wide = max(1, min(columns, max(size // rows, math.isqrt(size)) if shared else size))

    def tile(tensor: Tensor, down: slice, across: slice) -> Tensor:
        tensor = tensor[down] if len(tensor) > 1 else tensor
        return tensor[:, across] if tensor.shape[1] > 1 else tensor

    def band(down: slice) -> Tensor:
        parts = [(tile(first, down, a), tile(second, down, a)) for a in chunks(columns, wide)]
        return torch.cat([function(*part) for part in parts], 1)

    return torch.cat([band(down) for down in chunks(rows, size // wide)])
