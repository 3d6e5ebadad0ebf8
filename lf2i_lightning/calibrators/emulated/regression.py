"""Bayesian quantile regression of a score y on θ, which grows a window wherever it falls short."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.stats import norm
from torch import Tensor

from lf2i_lightning.calibrators.bends import bent
from lf2i_lightning.calibrators.emulated.combs import combs_in
from lf2i_lightning.calibrators.emulated.posterior import Grouped, WeightPosterior
from lf2i_lightning.calibrators.emulated.priors import trend_prior, window_prior
from lf2i_lightning.calibrators.nulls.network import (
    ANCHOR,
    LOWEST,
    STEP,
    QuantileNetwork,
    remoteness,
)
from lf2i_lightning.calibrators.nulls.scales import scattered_scores
from lf2i_lightning.calibrators.windows import MOST_ROWS, best_window, matched_filter, window
from lf2i_lightning.core.batching import chunks, in_chunks

#: A gain in nats that chance all but never gives.
CLEAR = 6.0
# The Z that confirms a window. A needless one costs far less than a missed one.
_CONFIRMED = 2.5
# In z: one point at the 90% level. The trend and the margin see to anything less.
_SHALLOWEST = 0.06
MOST_WINDOWS, _FEWEST_FOR_A_WINDOW = 6, 4000
_FEW_POINTS = 1000
_START, _STEPS, _WINDOW_STEPS = 25_000, 22, 30
# A stiff fit weighs the pairs as so many, which show a trend's sweep and none of its detail.
_STIFF = 6000
# The share of the pairs that a window has spoken for.
_SPOKEN_FOR = 0.1
# The shares of the pairs that mark a window's middle, its widened core and the end of its flank;
# and how far out in |g| each may lie, or a small window would grow manyfold.
_CORE_SHARES, _CORE_REACHES = (0.005, 0.04, 0.15), (0, 0.6, 3)
# The outermost shares of the pairs in which a window begins to widen further, and has done so.
_OUTSKIRTS, _WIDER_IN_OUTSKIRTS = (0.12, 0.02), 4.0
# The range of z within which a residual counts.
_RESIDUALS = (-0.5, 3.5)
_CHUNK = 8192
# More lets curvature pass for error, at the faces most of all; and less, rounding.
_NUDGE = 0.001


def knots_for(pairs: int) -> Tensor:
    """As far into the tail as leaves a hundred pairs beyond."""
    top = np.clip(norm.isf(min(100 / pairs, 0.5)), 1.5, 3.5)
    return torch.arange(LOWEST, top + 1e-9, STEP, dtype=torch.float64)


@dataclass(frozen=True)
class Prediction:
    """Each pair's quantiles at `knots`, and their slope dQ/dz: `(knots, N)`."""

    knots: Tensor
    quantiles: Tensor
    slope: Tensor
    floor: float = -np.inf

    def scores(self, y: Tensor) -> Tensor:
        """The normal score of each y, continued in a straight line past the outer knots."""
        cell = (y > self.quantiles[1:-1]).sum(0, keepdim=True)
        low, high = (self.quantiles.gather(0, cell + side)[0] for side in (0, 1))
        return LOWEST + STEP * (cell[0] + (y - low) / (high - low).clamp(min=1e-9))


Predictor = Callable[[Tensor], Prediction]


def gain_over(own: Predictor, other: Predictor, points: Tensor, y: Tensor) -> float:
    """How much lower the pinball loss is from the median up, in units of z.

    For a shift of the whole law it has a log-likelihood's slope and curvature, so it is in nats.
    Far from both predictions, a y counts no more than a few σ would.
    """
    gain = 0.0
    for rows in chunks(len(y), _CHUNK):
        first, second = own(points[rows]), other(points[rows])
        levels = torch.special.ndtr(first.knots).float()[:, None]
        mine, theirs = (
            (gap := y[rows].clamp(min=first.floor) - each.quantiles.clamp(min=first.floor))
            * (levels - (gap <= 0).float())
            for each in (first, second)
        )
        gains = ((theirs - mine) / first.slope.maximum(second.slope)).clamp(-3, 3)
        gain += STEP * float(gains[first.knots >= 0].sum())
    return gain


class Regression:
    """Fits the pairs given so far. `base` holds y's quantiles at `knots_for`.

    `inputs` are the network's further ones.
    """

    _posterior: WeightPosterior
    _unfitted: WeightPosterior

    def __init__(
        self, points: Tensor, y: Tensor, base: Tensor, floor: float, **inputs: Any
    ) -> None:
        width = int(np.clip(len(y) ** (1 / 3) / 2, 6, 24))
        self.points, self.y, self._floor = points, y.float(), floor
        self._added: tuple[float, ...] = ()
        self._grouped = Grouped.of(self.points, self.y)
        self._fit(QuantileNetwork(points.shape[1], base.float(), width, nudge=_NUDGE, **inputs))
        combs, heights = combs_in(points, self.scores(points, self.y).clamp(*_RESIDUALS))
        if combs:
            self._fit(self._posterior.network.replace(combs=combs), heights)

    @property
    def windows(self) -> int:
        return self._posterior.network.windows

    @property
    def knots(self) -> Tensor:
        return self._posterior.network.knots

    def learn(self, points: Tensor, y: Tensor) -> None:
        self.points, self.y = torch.cat([self.points, points]), torch.cat([self.y, y.float()])
        self._grouped = Grouped.of(self.points, self.y)
        self._posterior.climb(self._grouped, _STEPS, 0)

    def shrink(self, share: float) -> None:
        """Keep this share of the trend's departure from the `base`."""
        self._posterior.shrink(share)

    def grow(self, expects_base: bool = False) -> None:
        """Search two thirds of the pairs for a window, for as long as the rest confirm one.

        A trend blurs a hole that it tries to follow, which hides it from the search. So that reads
        the residuals of a stiff fit, outside the windows so far, and the first window starts from
        it. A fit is kept if it clearly predicts better than the present one. With `expects_base`,
        y should follow the `base` but for holes, and the stiff fit needs no trend.
        """
        while self.windows < MOST_WINDOWS and len(self.y) >= _FEWEST_FOR_A_WINDOW:
            grouped, order = self._grouped, torch.randperm(len(self.y))[: 3 * MOST_ROWS // 2]
            points, y = grouped.points[grouped.row[order]], grouped.y[order]
            stiff, free = self._with(self._unfitted), self._is_outside_windows(points)
            if not expects_base:
                rows = free.nonzero()[:_START, 0]
                stiff._posterior.climb(Grouped.of(points[rows], y[rows], _STIFF / len(rows)), 10, 3)
            residual = stiff.scores(points, y)
            if self.windows:
                residual[~free] = self.scores(points[~free], y[~free])
            residual = residual.clamp(*_RESIDUALS)
            # Pairs at one of many θ stay together, or any roughness would confirm itself.
            dealt = grouped.row[order] if len(grouped.points) > _FEW_POINTS else order
            held = (torch.rand(len(self.y)) < 1 / 3)[dealt]
            quadratic = best_window(points[~held], residual[~held])
            evidence = matched_filter(points[held], residual[held], quadratic)
            depth = evidence / (window(points[held], quadratic).std() * held.sum().sqrt())
            if evidence < _CONFIRMED or depth < _SHALLOWEST:
                return
            network = self._posterior.network.replace(windows=self.windows + 1)
            bends, start = bent(points, residual, quadratic), self if self.windows else stiff
            grown = self._with(start._posterior)
            grown._posterior.extend(network, window_prior(network, bends))
            grown._posterior.climb(self._grouped, _WINDOW_STEPS, 8)
            gain = gain_over(grown.predict, self.predict, self.points, self.y)
            # A window is bent to the very noise that it is judged on, so its weights pay in full.
            if gain < CLEAR + max(grown.determined - self.determined, 0):
                return
            self._added = (*self._added, grown._raised_over(start, points[:_START]))
            self._posterior = grown._posterior

    def _is_outside_windows(self, points: Tensor) -> Tensor:
        outside = torch.ones(len(points), dtype=torch.bool)
        for distance in self._distances(points):
            outside &= distance >= distance[:_START].quantile(_SPOKEN_FOR)
        return outside

    def _distances(self, points: Tensor) -> list[Tensor]:
        network, weights = self._posterior.network, self._posterior.weights.float()[:, None]
        return network.distances(weights, network.inputs(points))

    def _with(self, posterior: WeightPosterior) -> "Regression":
        other = copy.copy(self)
        other._posterior = copy.copy(posterior)
        return other

    def _raised_over(self, other: "Regression", points: Tensor) -> float:
        """In z, along the last window. Its height can't tell, as the trend may cancel that."""
        network, own = self._posterior.network, self.predict(points)
        change = (own.quantiles - other.predict(points).quantiles)[ANCHOR] / own.slope[ANCHOR]
        middle = network.middle(self._posterior.weights.float()[:, None], network.inputs(points))
        return float(middle @ change.clamp(-3, 3) / middle.sum())

    @property
    def determined(self) -> float:
        """The number of weights that the pairs determine."""
        return self._posterior.determined

    @property
    def optimism(self) -> float:
        """How much lower the pinball loss is on these pairs than on new ones, in nats.

        A likelihood's is one for each weight that they determine. This sees a fifth of that.
        """
        return self.determined / 5

    def trend(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The anchor's quantile, and its slope dQ/dz."""
        own = self.predict(points)
        return own.quantiles[ANCHOR].clamp(min=self._floor), own.slope[ANCHOR]

    def surface(self, **margins: Any) -> QuantileNetwork:
        """`margins` are the network's further arguments."""
        weights, deviations = self._posterior.weights.float(), self._posterior.deviations()
        return self._posterior.network.replace(
            weights=weights, deviations=deviations, added=self._added, **margins
        )

    def cores(self) -> list[list[float]]:
        """A fit blurs a hole's edge, so its nearest pairs all get the thresholds of its middle."""
        distances = self._distances(self.points[:_START])
        ends = (each.quantile(torch.tensor(_CORE_SHARES)) for each in distances)
        return [each.minimum(each[0] + torch.tensor(_CORE_REACHES)).tolist() for each in ends]

    def outskirts(self) -> list[float]:
        """Where a hole runs into a corner, too few pairs tell which way it goes."""
        if not self.windows:
            return []
        ends = remoteness(self.points[:_START].T).quantile(1 - torch.tensor(_OUTSKIRTS))
        return [*ends.tolist(), _WIDER_IN_OUTSKIRTS]

    def predict(self, points: Tensor) -> Prediction:
        network, weights = self._posterior.network, self._posterior.weights.float()[:, None]
        quantiles, slope = network.quantiles(weights, network.inputs(points))
        return Prediction(network.knots, quantiles, slope, self._floor)

    def scores(self, points: Tensor, y: Tensor) -> Tensor:
        """They are standard normal at every point, if the fit is right."""

        def of(rows: slice) -> Tensor:
            return scattered_scores(self.predict(points[rows]).scores, y[rows].float(), self._floor)

        return in_chunks(of, len(y), _CHUNK)

    def _fit(self, network: QuantileNetwork, heights: Tensor | float = 0.0) -> None:
        self._posterior = WeightPosterior(network, trend_prior(network, heights), self._floor)
        self._unfitted = copy.copy(self._posterior)
        # Priors narrowed on a part of the pairs would lose what only the whole can show.
        self._posterior.climb(Grouped.of(self.points[:_START], self.y[:_START]), 3, 3)
        self._posterior.climb(self._grouped, _STEPS, 0)
