"""The law of a value given θ: a first guess, a regression on real pairs, and their pooled ranks."""

import numpy as np
import torch
from scipy.stats import norm
from torch import Tensor

from lf2i_lightning.calibrators.emulated.emulators.mixture import label_density
from lf2i_lightning.calibrators.emulated.regression import CLEAR, Prediction, Regression, knots_for
from lf2i_lightning.calibrators.nulls.ensemble import STEP
from lf2i_lightning.calibrators.nulls.quantiles import TOP, QuantileTable
from lf2i_lightning.calibrators.nulls.scales import Logarithm, Squash
from lf2i_lightning.calibrators.nulls.surfaces import MAX_GRID_DIMENSIONS, GridSurface, Nodes
from lf2i_lightning.calibrators.problem import Problem
from lf2i_lightning.core.batching import in_chunks
from lf2i_lightning.core.levels import TAIL_PAIRS

#: κ and δ of the margin (κ σ − δ)₊. δ, in z, is the shortfall that is put up with: 0.1 is two
#: points at the 90% level. It shrinks with σ once the pairs are many.
CONFIDENCE, _TOLERATED, _TOLERATED_PAIRS = 2.5, 0.1, 25_000
# A worst case already takes the fit's errors at their highest, and applies everywhere, so there
# the margin is smaller, and no shortfall is put up with.
_CONFIDENCE_OF_WORST = 1.5
# σ is huge on the thin edge of a learned space, and would put that edge into every set. A set's
# volume grows as a power of the threshold, so this cap on the margin is split among the axes.
_MOST_IN_LEARNED_SPACE = 0.15
# More pairs at once than a pass can read go only into the pooled ranks.
_MOST_REGRESSED = 300_000


class Law:
    """Of `values` at `points`, regressed as their normal scores under a `guess`.

    With no guess, they are regressed on a logarithmic scale, unless they are `scores` already.
    """

    def __init__(
        self,
        problem: Problem,
        points: Tensor,
        values: Tensor,
        guess: QuantileTable | None = None,
        scores: bool = False,
    ) -> None:
        self.problem, self.guess = problem, guess
        self._unread: list[tuple[Tensor, Tensor]] = []
        self.scale = None if guess or scores else Logarithm.of(values)
        y, knots = self._regressed(points, values), knots_for(len(values))
        if self.scale is None:
            base = _pooled(y, knots)
        else:
            base = torch.from_numpy(np.quantile(y.numpy(), norm.cdf(knots)))
        # Where quantiles tie, they start as far apart as the others.
        gaps = base.diff()
        gaps = gaps.where(gaps > 0.1 * gaps.mean(), gaps.mean() + 1e-3)
        base = base[-1] - torch.cat([gaps.flip(0).cumsum(0).flip(0), gaps.new_zeros(1)])
        density = None
        if problem.space.support is not None and problem.interest:
            density = label_density(points[:, : len(problem.interest)])
        self.regression = Regression(
            points.shape[1], base, self.scale.floor if self.scale else -np.inf, density
        )
        self._learn(points, y)

    @classmethod
    def best(
        cls,
        problem: Problem,
        points: Tensor,
        values: Tensor,
        guess: QuantileTable | None,
        scores: bool = False,
    ) -> "Law":
        """From the pairs alone, unless the guess predicts them clearly better.

        Only a guess can follow a tied value that moves with θ, or the slight dependence of `scores`
        that decides a worst case. And with a simulator, whose pairs reach the faces, a guess that
        needs no correction has no rival worth fitting.
        """
        if guess is None:
            return cls(problem, points, values, scores=scores)
        guided = cls(problem, points, values, guess)
        if scores or guess.surface.stepped or (problem.simulate and guided.regression.gain < CLEAR):
            return guided
        direct, plain = cls(problem, points, values), Squash.of(values)
        assert direct.scale is not None
        floor = plain(direct.scale.undo(torch.tensor(-torch.inf)))
        scale = Squash(plain.centre, plain.scale, float(floor))
        y = scale(values[:_MOST_REGRESSED])
        gain = guided._out_of_fold(scale).gain_over(direct._out_of_fold(scale), y)
        return guided if gain > CLEAR else direct

    def learn(self, points: Tensor, values: Tensor) -> None:
        self._learn(points, self._regressed(points, values))

    def _learn(self, points: Tensor, y: Tensor) -> None:
        self.regression.learn(points[:_MOST_REGRESSED], y[:_MOST_REGRESSED])
        if len(y) > _MOST_REGRESSED:
            self._unread.append((points[_MOST_REGRESSED:], y[_MOST_REGRESSED:]))

    def _out_of_fold(self, scale: Squash) -> Prediction:
        """Each pair's quantiles of the value, on `scale`. One slope serves all, as some may tie."""
        own, points = self.regression.out_of_fold, self.regression.points
        value = own.quantiles.double()
        if self.guess is not None:
            value = self.guess.quantile(value, points.unbind(1))
        y = scale(value if self.scale is None else self.scale.undo(value)).float()
        return Prediction(
            own.knots, y, (y[-1:] - y[:1]) / (STEP * (len(y) - 1)) + 1e-6, scale.floor
        )

    def tables(self, for_worst_case: bool = False, most: float = np.inf) -> list[QuantileTable]:
        """The chain from the value to its normal score, with a margin of at `most` so much in z."""
        regression = self.regression
        ensemble = regression.ensemble.requires_grad_(False)
        tolerated = _TOLERATED * min(1, (_TOLERATED_PAIRS / len(regression.y)) ** 0.5)
        caution = [_CONFIDENCE_OF_WORST, 0] if for_worst_case else [CONFIDENCE, tolerated]
        if self.problem.space.support is not None:
            most = min(most, _MOST_IN_LEARNED_SPACE / max(len(self.problem.interest), 1))
        ensemble.caution = torch.tensor([*caution, most])
        local = QuantileTable(ensemble, ensemble.knots, self.scale)
        # A lattice is far quicker to read, and fine enough for a trend over the whole cube.
        if ensemble.dimensions <= MAX_GRID_DIMENSIONS and not (
            ensemble.windows or ensemble.density
        ):
            nodes = Nodes.graded(ensemble.dimensions)
            values = in_chunks(lambda rows: ensemble.bound(nodes.points[rows]), len(nodes), 4096)
            local = QuantileTable(nodes.surface(values), ensemble.knots, self.scale)
        unread = (regression.scores_of(*pairs) for pairs in self._unread)
        pooled = ranked(torch.cat([regression.scores(), *unread]))
        return [local, pooled] if self.guess is None else [self.guess, local, pooled]

    def _regressed(self, points: Tensor, values: Tensor) -> Tensor:
        if (guess := self.guess) is not None:
            return in_chunks(
                lambda rows: guess.spread_score(values[rows], points[rows].unbind(1)),
                len(values),
                2**15,
            )
        return values if self.scale is None else self.scale.spread(values)


def ranked(scores: Tensor) -> QuantileTable:
    """The law of all the scores together, as far as `TAIL_PAIRS` of them lie beyond.

    Only this rests on no model, so it is what vouches for a far tail. A miss rate α is held under
    1.3 α with 90% confidence, which takes a margin only where few scores are beyond.
    """
    top = max(norm.isf(min(TAIL_PAIRS / len(scores), 0.5)), 0.5)
    knots = np.r_[np.arange(-2, top - 0.1, 0.25), top]
    beyond = norm.sf(knots) * len(scores)
    bound = (1.3 * beyond - 1.3 * np.sqrt(1.3 * beyond)) / len(scores)
    lowest = np.quantile(scores.numpy(), (1 - bound).clip(0, 1), method="higher")
    shrunk = _pooled(scores, torch.from_numpy(knots)).numpy()
    quantiles = np.maximum.accumulate(np.maximum(shrunk, lowest))
    # Further out, the scores keep the shift that they last had.
    knots, quantiles = (np.r_[each[0] - TOP, each, each[-1] + TOP] for each in (knots, quantiles))
    surface = GridSurface([], torch.from_numpy(quantiles).float()[None])
    return QuantileTable(surface, torch.from_numpy(knots))


def _pooled(scores: Tensor, knots: Tensor) -> Tensor:
    """Of scores that should be standard normal: z + d (1 − s²/d²)₊ for a departure d ± s."""
    z = knots.numpy()
    departure = np.quantile(scores.numpy(), norm.cdf(z)) - z
    variance = norm.cdf(z) * norm.sf(z) / norm.pdf(z) ** 2 / len(scores)
    return torch.from_numpy(z + departure * (1 - variance / (departure**2 + 1e-18)).clip(0))
