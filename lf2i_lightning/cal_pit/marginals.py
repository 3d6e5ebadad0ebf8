"""A model's marginal distributions of θ given x, from whichever method it offers."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from lf2i_lightning.cal_pit.uniformity import GAMMA
from lf2i_lightning.core.batching import chunks, progress
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import Observations, as_array, take
from lf2i_lightning.core.seeds import stream
from lf2i_lightning.estimators.base import Estimator

_HALVINGS = 60


class Marginals:
    """F̂(θⱼ | x) for each parameter j, from the first of these that `model` has:

    - `cdf(theta, x)`, or being such a function: `(N, p)` and `(N, ...)` to `(N, p)`;
    - `sample(x, count, seed)`: `(N, count, p)`, with a normal's tails beyond the outermost draws;
    - `moments(x)`: mean `(N, p)` and covariance `(N, p, p)`, taken as a normal's, on the axes
      that one of our estimators learned on.
    """

    def __init__(self, model: Any, draws: int, seed: int) -> None:
        offered = [name for name in ("cdf", "sample", "moments") if hasattr(model, name)]
        if not offered and not callable(model):
            raise InputError(
                "Cal-PIT needs a function cdf(theta, x), or a model with cdf, sample or moments; "
                f"got {type(model).__name__}."
            )
        self.kind = offered[0] if offered else "cdf"
        self.method = getattr(model, self.kind, model)
        if self.kind == "moments" and isinstance(model, Estimator) and not model.axes.are_plain:
            self.kind, self.method = "sample", model.normal_draws
        self.draws, self.seed = draws, seed
        # The mass of each tail. The tests don't look so far out, so its shape leaves them exact.
        self._tail = min(1 / (draws + 1), GAMMA[0])

    def cdf(
        self, theta: np.ndarray, x: Observations, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """F̂ at `theta` `(N, G, p)`. With `rng`, ranks among draws are spread to be uniform."""
        parts = [
            self._cdf(theta[rows], take(x, np.arange(rows.start, rows.stop)), rows.start, rng)
            for rows in progress(chunks(len(x), 2**24 // (self.draws * theta[0].size)), "PIT")
        ]
        values = np.concatenate(parts)
        if not ((values >= 0) & (values <= 1)).all():
            raise InputError(f"The model's {self.kind} gave a CDF that is NaN or outside [0, 1].")
        return values

    def quantiles(self, levels: np.ndarray, x: Observations, span: np.ndarray) -> np.ndarray:
        """The inverse of `cdf` at `levels` `(N, G, p)`. A search keeps within `span` `(2, p)`."""
        if self.kind == "moments":
            mean, sd = self._normal(x, levels.shape[-1])
            return mean + sd * ndtri(levels)
        if self.kind == "sample":
            draws = np.sort(self._sample(x, 0, levels.shape[-1]), 1)
            ranks = (levels * (self.draws + 1) - 0.5).round().clip(0, self.draws - 1)
            theta = np.take_along_axis(draws, ranks.astype(int), 1)
            ends = draws[:, :1].clip(max=span[0]), draws[:, -1:].clip(min=span[1])
            for side, mass in ((-1, levels), (1, 1 - levels)):
                mean, sd, last = _tail(draws, side)
                beyond = mean - side * sd * ndtri((mass / self._tail).clip(0, 1) * ndtr(-last))
                theta = np.where(mass < self._tail, beyond.clip(*ends), theta)
            return theta
        lower, upper = (np.broadcast_to(end, levels.shape) for end in span)
        for _ in range(_HALVINGS):
            middle = (lower + upper) / 2
            below = self.cdf(middle, x) < levels
            lower, upper = np.where(below, middle, lower), np.where(below, upper, middle)
        return (lower + upper) / 2

    def _cdf(
        self, theta: np.ndarray, x: Observations, start: int, rng: np.random.Generator | None
    ) -> np.ndarray:
        count, points, width = theta.shape
        if self.kind == "moments":
            mean, sd = self._normal(x, width)
            return ndtr((theta - mean) / sd)
        if self.kind == "sample":
            draws = self._sample(x, start, width)
            below = (draws[:, :, None] < theta[:, None]).sum(1)
            ties = (draws[:, :, None] == theta[:, None]).sum(1)
            share = 0.5 if rng is None else rng.random(theta.shape)
            values = (below + share * (ties + 1)) / (self.draws + 1)
            for side, mass in ((-1, values), (1, 1 - values)):
                mean, sd, last = _tail(draws, side)
                z = side * (theta - mean) / sd
                left = self._tail * ndtr(-z) / ndtr(-last)
                beyond = (z > last) & (mass <= self._tail)
                values = np.where(beyond, left if side < 0 else 1 - left, values)
            return values
        repeated = take(x, np.repeat(np.arange(count), points))
        values = self.method(theta.reshape(-1, width), repeated)
        return self._shaped(values, (count * points, width)).reshape(theta.shape)

    def _normal(self, x: Observations, width: int) -> tuple[np.ndarray, np.ndarray]:
        mean, covariance = self.method(x)
        variance = np.diagonal(self._shaped(covariance, (len(x), width, width)), 0, 1, 2)
        return self._shaped(mean, (len(x), width))[:, None], np.sqrt(variance)[:, None]

    def _sample(self, x: Observations, start: int, width: int) -> np.ndarray:
        draws = self.method(x, self.draws, seed=stream(self.seed, "draws", start))
        draws = self._shaped(draws, (len(x), self.draws, width))
        if np.isnan(draws).any():
            raise InputError("The model's sample gave NaN: leave out the rows where it does.")
        return draws

    def _shaped(self, values: Any, shape: tuple[int, ...]) -> np.ndarray:
        array = as_array(values, f"The model's {self.kind}")
        if array.squeeze().shape != tuple(size for size in shape if size != 1):
            raise InputError(
                f"The model's {self.kind} must give shape {shape}, with theta's columns in their "
                f"order; got {array.shape}."
            )
        return array.reshape(shape)


def _tail(draws: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The draws' mean and sd, and how many sd out on `side` the last lies; each `(N, 1, p)`."""
    mean, sd = draws.mean(1, keepdims=True), draws.std(1, keepdims=True) + 1e-150
    return mean, sd, (side * (draws - mean) / sd).max(1, keepdims=True).clip(max=30)
