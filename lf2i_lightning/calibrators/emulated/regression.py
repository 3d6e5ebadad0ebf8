"""Cross-fitted quantile regression of a score y on θ.

The members of a `QuantileEnsemble` come in couples that split the pairs in two, so that every pair
is new to half of them. Each minimises the pinball loss at the levels pₖ = Φ(zₖ), in units of z:

    L = Σᵢ Σₖ Δz (yᵢ − Qₖ) (pₖ − 1{yᵢ ≤ Qₖ}) / (dQ/dz)ₖ

For a shift of the whole law this has the slope and the curvature of a log-likelihood, so its
differences are in nats. Out-of-fold predictions decide everything else: how far the trend is
shrunk, whether a window is added, and when to stop.
"""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import norm, truncnorm
from torch import Tensor, nn

from lf2i_lightning.calibrators.nulls.ensemble import (
    LOWEST,
    MEMBERS,
    STEP,
    QuantileEnsemble,
    Window,
)
from lf2i_lightning.calibrators.nulls.scales import scattered_scores
from lf2i_lightning.calibrators.windows import MOST_ROWS, best_window, matched_filter
from lf2i_lightning.core.batching import chunks
from lf2i_lightning.networks.fitting import descend

#: A gain in nats that chance all but never gives.
CLEAR = 6.0
# The Z that confirms a window. A needless one costs far less than a missed one.
_CONFIRMED = 2.5
# A pass that changes less than this, as a root mean square in z, is the last.
_NEGLIGIBLE = 0.02
_STEPS, _EPOCHS, _MOST_PASSES, _WIDTH = 500, 20, 6, 32
MOST_WINDOWS, _FEWEST_FOR_A_WINDOW = 4, 4000


def knots_for(pairs: int) -> Tensor:
    """As far into the tail as leaves a hundred pairs beyond."""
    top = np.clip(norm.isf(min(100 / pairs, 0.5)), 1.5, 3.5)
    return torch.arange(LOWEST, top + 1e-9, STEP, dtype=torch.float64)


def _levels(knots: Tensor) -> Tensor:
    return torch.special.ndtr(knots).float()[:, None]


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

    def gain_over(self, other: "Prediction", y: Tensor) -> float:
        """How much lower L is. Far from both, a y counts no more than a few σ would."""
        levels, slope = _levels(self.knots), self.slope.maximum(other.slope)
        own, theirs = (
            (gap := y.clamp(min=self.floor) - each.quantiles.clamp(min=self.floor))
            * (levels - (gap <= 0).float())
            for each in (self, other)
        )
        return STEP * float(((theirs - own) / slope).clamp(-3, 3)[self.knots >= 0].sum())


class Regression:
    """Fits `ensemble` to the pairs given so far. `base` holds y's quantiles at `knots_for`."""

    def __init__(
        self, dimensions: int, base: Tensor, floor: float, density: nn.Module | None
    ) -> None:
        self._floor = floor
        self.ensemble = QuantileEnsemble(dimensions, base.float(), _WIDTH, density=density)
        self.points, self.y = torch.zeros(0, dimensions), torch.zeros(0)
        self._inputs = self.ensemble.inputs(self.points)
        self._halves = torch.zeros(MEMBERS, 0, dtype=torch.long)
        #: How much the fit has lowered L, out of fold.
        self.gain = 0.0

    def learn(self, points: Tensor, y: Tensor) -> None:
        """Add pairs, and train on for as long as that pays or new windows turn up."""
        couples = [torch.randperm(len(y))[: len(y) // 2 * 2] for _ in range(MEMBERS // 2)]
        halves = len(self.y) + torch.stack(couples).view(MEMBERS, -1)
        self._halves = torch.cat([self._halves, halves], 1)
        self._inputs = torch.cat([self._inputs, self.ensemble.inputs(points)])
        self.points, self.y = torch.cat([self.points, points]), torch.cat([self.y, y.float()])

        self.out_of_fold = self._predict(*self._terms())
        # Further passes chase the wildest labels on the edge of a learned space, at great width.
        passes, grown = _MOST_PASSES if self.ensemble.density is None else 2, True
        for turn in range(1, passes + 1):
            before = copy.deepcopy(self.ensemble)
            self._train()
            prediction = self._shrunk()
            gain = prediction.gain_over(self.out_of_fold, self.y)
            if gain < 0 and not grown:
                self.ensemble = before
                return
            self.out_of_fold, self.gain = prediction, self.gain + gain
            grown = turn < passes and self._add_window()
            # A window grows along a bent hole slowly, and what is left of the hole counts little.
            worth = max(CLEAR, len(self.y) * _NEGLIGIBLE**2 / 2) / (
                8 if self.ensemble.windows else 1
            )
            if turn == passes or not (grown or gain > worth):
                return

    def scores(self) -> Tensor:
        """Out of fold. They are standard normal at every point, if the fit is right."""
        return scattered_scores(self.out_of_fold.scores, self.y, self._floor)

    def scores_of(self, points: Tensor, y: Tensor) -> Tensor:
        """The same for pairs that it never read."""

        def of(rows: slice) -> Tensor:
            quantiles, slope, _ = self.ensemble.predict(points[rows])
            prediction = Prediction(self.ensemble.knots, quantiles, slope)
            return scattered_scores(prediction.scores, y[rows].float(), self._floor)

        return torch.cat([of(rows) for rows in chunks(len(y), 2048)])

    def _train(self) -> None:
        ensemble, levels = self.ensemble, _levels(self.ensemble.knots)

        # No usual level lies below the median, so those quantiles count for less.
        focus = torch.where(ensemble.knots < 0, 0.2, 1.0).float()[:, None]

        def loss(rows: Tensor) -> Tensor:
            """Not L itself, but with its gradient."""
            own = self._halves.index_select(1, rows).flatten()
            inputs = self._inputs.index_select(0, own).unflatten(0, (MEMBERS, -1))
            trend, holes = ensemble(inputs)
            quantiles, slope = ensemble.quantiles(trend + holes if ensemble.windows else trend)
            with torch.no_grad():
                below = self.y[own].view(MEMBERS, 1, -1) <= quantiles
                gradient = (below.float() - levels) / slope * focus
                # Below the floor y is censored, and says nothing of a quantile (Powell 1986).
                gradient *= quantiles > self._floor
            return STEP * (quantiles * gradient).sum() / len(own)

        rows = self._halves.shape[1]
        batch = int(np.clip(rows**0.5 * 1.5, 32, 640))
        steps = min(_STEPS, _EPOCHS * rows // batch + 50)
        descend(ensemble.parameters(), loss, rows, steps, batch=batch)

    @torch.no_grad()
    def _terms(self) -> tuple[Tensor, Tensor]:
        """For each pair, the mean trend and windows of the members that never saw it."""
        sums = torch.zeros(2, len(self.y), len(self.ensemble.weights))
        unseen = self._halves[torch.arange(MEMBERS) ^ 1]
        for rows in chunks(unseen.shape[1], 1024):
            own = unseen[:, rows]
            for total, terms in zip(sums, self.ensemble(self._inputs[own]), strict=True):
                total.index_add_(0, own.flatten(), terms.mT.flatten(0, 1))
        counts = torch.bincount(unseen.flatten(), minlength=len(self.y)).clamp(min=1)
        trend, holes = sums.mT.contiguous() / counts
        return trend, holes

    def _predict(self, trend: Tensor, holes: Tensor) -> Prediction:
        terms = self.ensemble.weights * trend + holes
        return Prediction(self.ensemble.knots, *self.ensemble.quantiles(terms), self._floor)

    def _shrunk(self) -> Prediction:
        """Weigh the trend's location, scale and shape: posterior means under exp(−L) on [0, 1]."""
        ensemble, (trend, holes) = self.ensemble, self._terms()
        part = torch.arange(len(ensemble.weights)).clamp(max=2)[:, None]
        quantiles, slope = ensemble.quantiles(trend + holes)
        less = [ensemble.quantiles(trend * (1 - 0.1 * (part == i)) + holes)[0] for i in range(3)]
        moves = torch.stack([(quantiles - each) / (0.1 * slope) for each in less]).clamp(-30, 30)
        moves *= quantiles > self._floor
        knots = ensemble.knots.numpy()[:, None]
        excess = _levels(ensemble.knots) - (self.y <= quantiles).float()
        gradient = STEP * (moves * excess).sum((1, 2)).numpy()
        weighted = (moves * torch.tensor(STEP * norm.pdf(knots)).float().sqrt()).flatten(1)
        covariance = np.linalg.inv((weighted @ weighted.T).double().numpy() + 0.1 * np.eye(3))
        best, error = 1 + covariance @ gradient, np.sqrt(covariance.diagonal())
        weights = truncnorm.mean(-best / error, (1 - best) / error, best, error)
        ensemble.weights = torch.tensor(weights).float().nan_to_num(1).clamp(0, 1)[part]
        return self._predict(trend, holes)

    def _add_window(self) -> bool:
        """Search two thirds of the pairs, and keep the window if the rest confirm it."""
        if len(self.ensemble.windows) >= MOST_WINDOWS or len(self.y) < _FEWEST_FOR_A_WINDOW:
            return False
        residual = self.scores().clamp(-0.5, 3.5)
        order = torch.randperm(len(self.y))[: 2 * MOST_ROWS]
        searched, judged = order.tensor_split([min(2 * len(order) // 3, MOST_ROWS)])
        quadratic = best_window(self.points[searched], residual[searched])
        evidence = matched_filter(self.points[judged], residual[judged], quadratic)
        if evidence < _CONFIRMED:
            return False
        self.ensemble.windows.append(Window(self.points.shape[1], quadratic))
        return True
