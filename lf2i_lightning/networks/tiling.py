"""Broadcast work in pieces of bounded size."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from lf2i_lightning.core.batching import chunks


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
