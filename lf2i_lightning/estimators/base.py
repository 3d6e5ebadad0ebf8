"""What all estimators share."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lf2i_lightning.core.batching import progress
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import as_events, varies
from lf2i_lightning.core.pairs import Pairs, as_observations
from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.batches import map_rows, read_batch
from lf2i_lightning.networks.axes import Axes
from lf2i_lightning.networks.encoders import Batch, Ragged, observations, sizes_of
from lf2i_lightning.networks.pooling import Pooling


@contextmanager
def frozen(module: nn.Module) -> Iterator[None]:
    """No gradients, dropout or batch statistics, whichever mode the module was left in."""
    training = [part for part in module.modules() if part.training]
    for part in training:
        part.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        for part in training:
            part.training = True


class Pooled(np.ndarray):
    """Rows that are pooled already, which no shape could tell from datasets of single numbers."""


class Estimator(nn.Module, Saveable):
    """A model of θ given x, trained by `prepare`, descent on `loss`, and `finish`, in that order.

    `shape` is that of one observation, `n` holds the dataset sizes (None for single
    observations), and `missing` the columns in which NaN is a missing value. A `shape` that
    starts with -1 is that of a dataset of any size. The estimator then reads what its `pooling`
    makes of the events, and `self.shape` is the shape of that.
    """

    #: False for an estimator with no `loss`, which does any fitting in `finish`.
    trainable = True

    def __init__(
        self,
        space: Space,
        shape: Sequence[int],
        n: Sequence[int] | int | None = None,
        missing: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.space, self.shape = space, tuple(int(size) for size in np.atleast_1d(shape))
        self.n = None if n is None else tuple(int(size) for size in np.atleast_1d(n))
        self.missing = tuple(int(column) for column in missing)
        if not all(0 <= column < abs(math.prod(self.shape)) for column in self.missing):
            raise InputError(
                f"missing must number columns of x, from 0 to {abs(math.prod(self.shape)) - 1}; "
                f"got {list(self.missing)}."
            )
        self.pooling = None
        if varies(self.shape):
            self.pooling = Pooling(self.shape[1:], self.missing)
            self.shape, self.n, self.missing = (self.pooling.features,), self.n and (1,), ()
        #: The space's columns, those of interest first: the order of moments and samples.
        self.order = space.columns([*space.interest, *space.nuisances])
        categorical = space.columns(list(space.categories))
        #: The places in `order` of the categorical parameters, and of the continuous ones.
        self.labels = [i for i, column in enumerate(self.order) if column in categorical]
        self.continuous = [i for i in range(len(self.order)) if i not in self.labels]
        #: How many categories each of the `labels` has.
        self.counts = [int(space.upper[self.order[place]]) + 1 for place in self.labels]
        self.axes = Axes([space.axes[space.names[column]] for column in self.order])

    @property
    def device(self) -> torch.device:
        return self.axes.softening.device

    def prepare(self, training: Pairs) -> None:
        """Fit what needs no descent, such as scalers."""

    def pooled(self, pairs: Pairs) -> Pairs:
        """`pairs` with x as `loss` reads it most quickly. The first ones fit any `pooling`."""
        if self.pooling is None or isinstance(pairs.x, Pooled):
            return pairs
        x = as_events(pairs.x, self.pooling.shape)
        if self.pooling.size.isnan():
            theta = torch.as_tensor(self.space.as_theta(pairs.theta), device=self.device)
            self.pooling.fit(x, self.spread_out(theta))
        return Pairs(pairs.theta, self._pool(x).view(Pooled))

    def loss(self, theta: Tensor, x: Batch) -> Tensor:
        """The mean loss of a batch, in physical units, `theta` in the space's order."""
        raise NotImplementedError(f"{type(self).__name__} is not trained by descent.")

    def finish(self, training: Pairs, validation: Pairs) -> None:
        """Fit what depends on the final weights."""

    def to_unit(self, theta: Tensor) -> Tensor:
        """The leading parameters, in the order `order`, as float64 in the unit cube."""
        return self.axes.to_unit(theta)

    def spread_out(self, theta: Tensor) -> Tensor:
        """Labels in a cube whose axes suit them alone, for what is fitted before `axes` can be."""
        axes, ordered = Axes(self.axes.declared), theta[:, self.order]
        axes.fit(ordered[:: 1 + len(theta) // 8192], self.continuous, lambda targets: targets)
        return axes.to_unit(ordered)

    def from_unit(self, unit: Tensor) -> Tensor:
        return self.axes.from_unit(unit)

    def in_physical_units(self, mean: Tensor, factor: Tensor) -> Tensor:
        """A mean and a root of the covariance in the cube, as `split_moments` takes them.

        Where an axis is not linear, that is to first order about the mean.
        """
        factor = factor * self.axes.slopes(self.to_unit(mean := self.from_unit(mean)))[..., None]
        return torch.cat([mean[:, None], factor @ factor.mT], 1)

    def normal_draws(self, x: Any, count: int, seed: int = 0) -> np.ndarray:
        """`(N, count, p)` from the law that has its `moments`, and is normal on its axes."""
        moments: Any = self.moments
        mean, covariance = map(torch.from_numpy, moments(x))
        mean, covariance = self.axes.moments_in_cube(mean, covariance)
        generator = torch.Generator().manual_seed(seed)
        noise = torch.randn(len(mean), count, mean.shape[1], generator=generator).double()
        unit = mean[:, None] + noise @ torch.linalg.cholesky_ex(covariance)[0].mT
        return self.axes.from_unit(unit, rounded=True).numpy()

    def shaped(self, x: Batch) -> Batch:
        """`x` as `(N, *shape)`, or as `(N, n, *shape)` if this estimator takes datasets."""
        if self.pooling is not None and (isinstance(x, Ragged) or x.ndim > 2):
            x = self.pooling(Ragged(observations(x), sizes_of(x)))
        if isinstance(x, Ragged):
            if self.n is not None and x.values[0].numel() == math.prod(self.shape):
                return Ragged(x.values.reshape(-1, *self.shape), x.sizes)
            raise self._wrong_shape(f"datasets of {tuple(x.values.shape[1:])}")
        own = [size for size in self.shape if size != 1]
        given = [size for size in x.shape[1:] if size != 1]
        if given == own:
            return x.reshape(len(x), *([] if self.n is None else [1]), *self.shape)
        if self.n is not None and given[1:] == own and given[0] > 0:
            return x.reshape(len(x), given[0], *self.shape)
        raise self._wrong_shape(str(tuple(x.shape)))

    def evaluate(self, function: Callable[[Any], Tensor], x: Any, rows: int = 4096) -> Tensor:
        """`function` of the user's `x`, in chunks of at most `rows` on this device, to the CPU."""
        x = as_observations(x) if self.pooling is None else self._pool(x)
        if isinstance(x, np.ndarray) and x.shape == self.shape and x.size > 1:
            x = x[None]
        with frozen(self):
            return map_rows(lambda chunk: function(self.shaped(chunk.to(self.device))), x, rows)

    def _pool(self, x: Any) -> np.ndarray:
        assert self.pooling is not None
        if isinstance(x, Pooled):
            return x
        events = as_events(x, self.pooling.shape)
        pooled = np.empty((len(events), self.pooling.features), np.float32)
        for rows in progress(events.blocks(), "Pooling events"):
            pooled[rows] = self.pooling(read_batch(events, rows, self.device)).cpu()
        return pooled

    def _wrong_shape(self, given: str) -> InputError:
        axes = ", ".join(map(str, ("N", *([] if self.n is None else ["n"]), *self.shape)))
        remedy = "; for datasets, build it with n" if self.n is None else ""
        return InputError(f"This estimator takes x of shape ({axes}); got {given}{remedy}.")


def axes_of(estimator: Any, space: Space) -> Axes:
    """Those on which it gives its moments, in their order: linear ones, unless it is ours."""
    if isinstance(estimator, Estimator):
        return estimator.axes
    own = getattr(estimator, "space", space)
    return Axes([replace(space.axes[name], log=False) for name in (*own.interest, *own.nuisances)])
