"""The simulator near one θ, as features that are Gaussian with a mean linear in θ."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.optimize import lsq_linear

from lf2i_lightning.core.events import Events, join
from lf2i_lightning.inference.measurement.experiment import Experiment
from lf2i_lightning.inference.measurement.region import Region
from lf2i_lightning.inference.measurement.toys import Toys
from lf2i_lightning.networks.scaling import Scaler

# Rows up to these widths get the products of their residuals as features, or the squares.
_PRODUCTS, _SQUARES = 8, 32
# The precision of a uniform law on [0, 1]: all that is known of a parameter that x ignores.
_BOX = 12.0


class RowFeatures:
    """Toys as `(N, k)` features of order one: a row's values, or means over a dataset's rows.

    Neighbouring values of a very wide row are averaged.
    """

    def __init__(self, experiment: Experiment, x: np.ndarray) -> None:
        self.events = experiment.n or 1
        width = experiment.x.size // self.events
        most = (32 if experiment.n else 256) + 2 * len(experiment.space.names)
        self.starts = np.arange(0, width, math.ceil(width / most))
        self.scaler = Scaler(width, range(width), warps=False)
        sample = np.concatenate([experiment.x, x[: 1 + 1000 // self.events]]).reshape(-1, width)
        self.scaler.fit(torch.from_numpy(sample))
        self.cuts = None
        if experiment.n:
            shares = [0.02, 0.15, 0.35, 0.65, 0.85, 0.98] if len(self.starts) <= 8 else [0.1, 0.9]
            self.cuts = np.quantile(
                self._scaled(sample[self.events :] if len(x) else sample), shares, 0
            )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        values = self._scaled(x.reshape(len(x) * self.events, -1))
        if self.cuts is None:
            return values
        values = values.reshape(len(x), self.events, -1)
        shares = [(values > cut).mean(1) for cut in self.cuts]
        return np.hstack([values.mean(1), _second_order(values, True).mean(1), *shares])

    def _scaled(self, rows: np.ndarray) -> np.ndarray:
        values = self.scaler(torch.from_numpy(rows)).double().numpy()
        if len(self.starts) == values.shape[1]:
            return values
        return np.add.reduceat(values, self.starts, 1) / math.sqrt(self.starts[1])


class Counts:
    """`Events` as sums over each dataset, whose means are integrals of the rate: for each column,
    the counts in its bins, its total, and the total of its squares."""

    def __init__(self, experiment: Experiment, x: Events) -> None:
        self.width = math.prod(x.shape[2:])
        self.columns = np.arange(0, self.width, math.ceil(self.width / _SQUARES))
        values = self._values(join([experiment.x, x[: 1 + 20_000 // experiment.width]]))
        self.scaler = Scaler(len(self.columns), range(len(self.columns)))
        sample = torch.from_numpy(values if len(values) else np.zeros((1, len(self.columns))))
        self.scaler.fit(sample)
        # No more bins than the data can fill.
        bins = int(np.clip(experiment.x.sizes[0] ** 0.5, 2, max(2, 24 // len(self.columns))))
        self.cuts = np.quantile(self.scaler(sample), np.arange(1, bins) / bins, 0)

    def __call__(self, x: Any) -> np.ndarray:
        values = self.scaler(torch.from_numpy(self._values(x))).double().numpy()
        bins, cells = len(self.cuts) + 1, np.arange(len(x)).repeat(x.sizes)
        counts = [
            np.bincount(bins * cells + cuts.searchsorted(column), minlength=bins * len(x))
            for cuts, column in zip(self.cuts.T, values.T, strict=True)
        ]
        # Each column's counts add up to the size, which is needed only once.
        counts = [each.reshape(len(x), bins)[:, at > 0 :] for at, each in enumerate(counts)]
        return np.hstack([*counts, x.reduce(np.add, values), x.reduce(np.add, values**2)])

    def _values(self, x: Events) -> np.ndarray:
        return x.flat().reshape(-1, self.width)[:, self.columns]


def columns_of(experiment: Experiment, x: Any) -> RowFeatures | Counts:
    return Counts(experiment, x) if isinstance(x, Events) else RowFeatures(experiment, x)


@dataclass(frozen=True, eq=False)
class Linearisation:
    """Whitened features f have f(x) ~ N((u − centre) slopes, 1) at the point u of a region's cube.

    Least squares on them solves the quasi-likelihood's equations (Wedderburn, Biometrika 61, 439),
    which for counts and Gaussian measurements are those of maximum likelihood.
    """

    region: Region
    count: int
    centre: np.ndarray
    slopes: np.ndarray
    #: f of the data. Its squared residuals are about the mean at a step from the centre.
    observed: Callable[[np.ndarray], np.ndarray]
    columns: Callable[[Any], np.ndarray]
    mean: np.ndarray
    whitening: np.ndarray
    #: The `residuals` of the data, and then of some toys from the centre.
    at_centre: np.ndarray

    @classmethod
    def around(
        cls,
        toys: Toys,
        region: Region,
        centre: np.ndarray,
        spread: np.ndarray,
        count: int,
        variances: bool = True,
    ) -> "Linearisation":
        """From `count` toys: a third at `centre`, and the rest about it, with covariance `spread`.

        With `variances`, squared residuals are features too, for parameters that set the noise.
        """
        noise = np.random.default_rng(toys.seed()).standard_normal((count, len(region)))
        noise[::3] = 0
        centre = region.snapped(centre)
        spread = spread + np.diag(region.cells(centre) ** 2) / 4  # or no other integer is seen
        points = region.snapped(centre + noise @ np.linalg.cholesky(spread).T)
        theta, columns, parts, sources = region.theta(points), None, [], []
        for x, source in toys.batches(theta, np.ones(count, int)):
            columns = columns or columns_of(toys.experiment, x)
            parts.append(columns(x))
            sources.append(source)
        toys.require_successes(sum(map(len, sources)), count, theta[0])
        assert columns is not None
        rows = np.concatenate(sources)
        offsets, central = points[rows] - centre, rows % 3 == 0
        toys.require_successes(3 * central.sum() + 2, len(rows), theta[0])
        features, observed = np.concatenate(parts), columns(toys.experiment.x)
        mean, slopes, residuals = _regress(features, offsets, central)
        gap, width = (observed - mean)[0], features.shape[1]
        plain = _whitening(residuals)
        at_centre = np.vstack([gap, features[central][:400] - mean]) @ plain
        rest = columns, mean, plain, at_centre
        if not variances or columns.cuts is not None or _SQUARES < width < 4 * len(region):
            return cls(region, count, centre, slopes @ plain, lambda _: at_centre[0], *rest)
        scales = 3 * residuals.std(0) + 1e-6

        def squares(residuals: np.ndarray) -> np.ndarray:
            """Bounded, so that they can't outweigh the values themselves far from the fit."""
            return _second_order(3 * np.tanh(residuals / scales), False)

        level, rise, scatter = _regress(squares(residuals), offsets, central)
        whitening = _whitening(np.hstack([residuals, scatter]))

        def observed_at(step: np.ndarray) -> np.ndarray:
            return np.r_[gap, squares(gap - step @ slopes) - level] @ whitening

        return cls(region, count, centre, np.hstack([slopes, rise]) @ whitening, observed_at, *rest)

    @staticmethod
    def fewest_toys(experiment: Experiment, region: Region) -> int:
        width = columns_of(experiment, experiment.x[:0])(experiment.x).shape[1]
        squares = 0 if experiment.n else _second_order(np.zeros(width), False).size
        return 100 + 6 * (width + squares + len(region))

    @cached_property
    def errors(self) -> np.ndarray:
        """The covariance of a fit."""
        identity = np.eye(len(self.centre))
        return np.linalg.inv(self.slopes @ self.slopes.T + _BOX * identity) + 1e-14 * identity

    @property
    def misfit(self) -> float:
        """The χ² at the centre."""
        return float((self.observed(0 * self.centre) ** 2).sum())

    def distance(self, held: np.ndarray) -> float:
        """From the centre to those values that are not NaN, in standard deviations."""
        known = ~np.isnan(held)
        gap = (self.region.beside(held, self.centre) - self.centre)[known]
        return float(np.sqrt(gap @ np.linalg.solve(self.errors[known][:, known], gap)))

    def solve(self, held: np.ndarray) -> tuple[np.ndarray, float]:
        """The best point in the cube that agrees with `held` where that is not NaN, and its χ²."""
        free, region = np.isnan(held), self.region
        step = np.where(free, 0, region.beside(held, self.centre) - self.centre)
        for _ in range(3 * free.any()):
            # The identity damps only the steps in directions that the data don't see.
            step[free] = lsq_linear(
                np.vstack([self.slopes[free].T, np.eye(free.sum())]),
                np.r_[self.observed(step) - (step * ~free) @ self.slopes, np.zeros(free.sum())],
                ((region.lower - self.centre)[free], (region.upper - self.centre)[free]),
                method="bvls",
            ).x
        point = region.snapped(self.centre + step, free)
        misfit = self.observed(step := point - self.centre) - step @ self.slopes
        return point, float(misfit @ misfit)

    def residuals(self, x: np.ndarray) -> np.ndarray:
        """x's values less their mean at the centre, whitened."""
        return (self.columns(x) - self.mean) @ self.whitening

    def refitted(self, x: np.ndarray) -> np.ndarray:
        """The residuals of toys from the centre, each after a fit of its own.

        Parameters on a face stay there, so a pull beyond the space counts as misfit.
        """
        slopes = self.slopes[(abs(self.centre - 0.5) < 0.5 - 1e-6) | self.region.periodic]
        information = slopes @ slopes.T + _BOX * np.eye(len(slopes))
        residuals = self.residuals(x)
        return residuals - residuals @ slopes.T @ np.linalg.solve(information, slopes)


def _regress(
    features: np.ndarray, offsets: np.ndarray, central: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean at the centre itself, which curvature can't bias; the slopes; the residuals."""
    offsets, centred = offsets - offsets.mean(0), features - features.mean(0)
    gram = offsets.T @ offsets
    slopes = np.linalg.solve(gram + np.diag(1e-10 * gram.diagonal() + 1e-30), offsets.T @ centred)
    return features[central].mean(0), slopes, centred - offsets @ slopes


def _second_order(values: np.ndarray, each: bool) -> np.ndarray:
    width = values.shape[-1]
    if width <= _PRODUCTS:
        first, second = np.triu_indices(width)
        return values[..., first] * values[..., second]
    return values**2 if each or width <= _SQUARES else (values**2).mean(-1, keepdims=True)


def _whitening(residuals: np.ndarray) -> np.ndarray:
    """The symmetric one, which keeps an outlying column in its place."""
    scales = np.sqrt(residuals.var(0) + 1e-10)
    scaled = residuals / scales
    values, vectors = np.linalg.eigh(scaled.T @ scaled / len(scaled))
    return (vectors / np.sqrt(values.clip(0) + 1e-6)) @ vectors.T / scales[:, None]
