"""Predictions that are already columns of x."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import as_observations
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.base import Estimator, axes_of
from lf2i_lightning.estimators.batches import map_rows


class Columns(Estimator):
    """x holds a predicted mean for each parameter of interest, and then their variances.

    `means` and `variances` number the columns if they lie otherwise. With `sd`, the latter hold
    standard deviations. A row with a negative one has no moments.
    """

    trainable = False
    summary_cost = 0.2

    def __init__(
        self,
        space: Space,
        shape: Sequence[int] | None = None,
        n: Sequence[int] | None = None,
        missing: Sequence[int] = (),
        embedding: nn.Module | None = None,
        means: Sequence[int] | None = None,
        variances: Sequence[int] | None = None,
        sd: bool = False,
    ) -> None:
        size = len(space.interest)
        self.means = list(range(size) if means is None else means)
        self.variances = list(range(size, 2 * size) if variances is None else variances)
        used = self.means + self.variances
        numbered = all(isinstance(column, int | np.integer) and column >= 0 for column in used)
        if not (numbered and len(self.means) == len(self.variances) == size):
            raise InputError(
                f"means and variances must each number one column of x, from 0, for each of "
                f"{list(space.interest)}; got {self.means} and {self.variances}."
            )
        super().__init__(space, shape or (max(used) + 1,), None, missing)
        if n is not None or embedding is not None or set(used) & set(self.missing):
            raise InputError(
                "estimator=columns reads one whole prediction from each row: "
                "drop n, the embedding, and those columns from `missing`."
            )
        self.sd, self.axes = sd, axes_of(None, space)
        self._require_columns(self.shape)

    def moments(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """The mean `(N, p)` and diagonal covariance `(N, p, p)` of the parameters of interest."""

        def select(chunk: Tensor) -> Tensor:
            self._require_columns(chunk.shape[1:])
            return chunk[:, self.means + self.variances].double()

        mean, spread = map_rows(select, as_observations(x), 65_536).chunk(2, 1)
        spread = spread.where(spread >= 0, torch.nan)
        return mean.numpy(), torch.diag_embed(spread.square() if self.sd else spread).numpy()

    def _require_columns(self, shape: Sequence[int]) -> None:
        if len(shape) != 1 or shape[0] <= max(self.means + self.variances):
            raise InputError(
                f"The means of {list(self.space.interest)} must be in columns {self.means} of x, "
                f"and their variances in {self.variances}; a row of x has shape {tuple(shape)}."
            )
