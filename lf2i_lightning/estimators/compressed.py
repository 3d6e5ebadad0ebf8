"""The default for a simulator: a mixture, on what is left of x once its noise is set aside."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import varies
from lf2i_lightning.core.pairs import Pairs, as_observations
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.base import Pooled
from lf2i_lightning.estimators.batches import map_rows, read_batch, subsample
from lf2i_lightning.estimators.truncated import TruncatedMixture
from lf2i_lightning.networks.compression import SHORTEST, Compression
from lf2i_lightning.networks.encoders import Batch

#: From this n up, a dataset is pooled once and for all, and not again at each step.
_LARGE = 32
# A compression is fitted on at most these many rows and values, and scaled on the last.
_ROWS, _VALUES, _SAMPLE_VALUES = 50_000, 200_000_000, 1_000_000


class CompressedMixture(TruncatedMixture):
    """A `TruncatedMixture` that reads a long x through a `Compression`, and a large dataset by its
    `Pooling`. Both are fitted first and then fixed, so a step's cost doesn't grow with x.

    With an embedding, or with missing values, a single observation is read as it is.
    """

    def __init__(
        self,
        space: Space,
        shape: Sequence[int],
        n: Sequence[int] | None = None,
        missing: Sequence[int] = (),
        embedding: nn.Module | None = None,
        width: int | None = None,
        depth: int = 3,
        components: int = 12,
        dropout: float | None = None,
    ) -> None:
        shape, compression = tuple(int(size) for size in np.atleast_1d(shape)), None
        if n is not None and np.min(n) >= _LARGE and not varies(shape):
            shape, n = (-1, *shape), None
        elif n is None and embedding is None and not len(missing) and math.prod(shape) >= SHORTEST:
            compression = Compression(shape, len(space.names))
            shape = (compression.features,)
        if width is None and embedding is None and len(space.names) <= 4:
            width = 64
        super().__init__(space, shape, n, missing, embedding, width, depth, components, dropout)
        self.compression = compression
        if compression is not None or self.pooling is not None:
            self.plenty = 150  # few of the features are noise

    @property
    def steps(self) -> int:
        return 1000 + 500 * min(len(self.space.interest) - 1 + len(self.order) // 3, 6)

    @property
    def summary_cost(self) -> float:
        return super().summary_cost + (self.compression.cost if self.compression else 0)

    def pooled(self, pairs: Pairs) -> Pairs:
        if self.compression is None:
            return super().pooled(pairs)
        if self.compression.size.isnan():
            self._fit(self.compression, pairs)
        return Pairs(pairs.theta, self._compressed(pairs.x))

    def shaped(self, x: Batch) -> Batch:
        if self.compression is not None and isinstance(x, Tensor) and x.shape[1:] != self.shape:
            x = self.compression(x)
        return super().shaped(x)

    def evaluate(self, function: Any, x: Any, rows: int = 4096) -> Tensor:
        return super().evaluate(function, self._compressed(x) if self.compression else x, rows)

    def _compressed(self, x: Any) -> np.ndarray:
        compression = self.compression
        assert compression is not None
        if isinstance(x, Pooled):
            return x
        x = as_observations(x)
        x = x[None] if isinstance(x, np.ndarray) and x.shape == compression.shape else x
        rows = map_rows(lambda chunk: compression(chunk.to(self.device)), x, 1024)
        return rows.numpy().view(Pooled)

    def _fit(self, compression: Compression, pairs: Pairs) -> None:
        x, columns = as_observations(pairs.x), compression.columns
        rows = subsample(len(pairs), min(_ROWS, _VALUES // columns + 256))
        theta = torch.as_tensor(self.space.as_theta(pairs.theta[rows]), device=self.device)

        def read(chosen: np.ndarray) -> Tensor:
            block = read_batch(x, rows[chosen], self.device)
            if not isinstance(block, Tensor):
                raise InputError("The training pairs hold datasets: build the estimator with n.")
            if not (block.isfinite().all() and theta[chosen].isfinite().all()):
                raise InputError(
                    "The training pairs have NaN or inf: drop the rows, or declare `missing`."
                )
            return block

        def blocks() -> Iterator[Tensor]:
            parts = chunks(len(rows), 32 + 2**17 // columns)
            return (read(np.arange(part.start, part.stop)) for part in parts)

        sample = read(subsample(len(rows), 512 + _SAMPLE_VALUES // columns))
        compression.fit(sample, blocks, self.spread_out(theta))
