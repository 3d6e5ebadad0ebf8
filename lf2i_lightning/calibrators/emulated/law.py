"""The law of a value given θ: a first guess, a regression on real pairs, and their pooled ranks."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from scipy.stats import norm
from torch import Tensor

from lf2i_lightning.calibrators.emulated.emulators.mixture import label_density
from lf2i_lightning.calibrators.emulated.guesses import Guess, Move
from lf2i_lightning.calibrators.emulated.pooling import ranked
from lf2i_lightning.calibrators.emulated.regression import (
    CLEAR,
    Prediction,
    Regression,
    gain_over,
    knots_for,
)
from lf2i_lightning.calibrators.emulated.repeats import Repeats
from lf2i_lightning.calibrators.emulated.rims import Trend, fitted_rims
from lf2i_lightning.calibrators.nulls.network import ANCHOR, STEP, QuantileNetwork
from lf2i_lightning.calibrators.nulls.quantiles import TOP, QuantileTable
from lf2i_lightning.calibrators.nulls.roughness import Roughness
from lf2i_lightning.calibrators.nulls.scales import Logarithm, Squash
from lf2i_lightning.calibrators.nulls.surfaces import MAX_GRID_DIMENSIONS, Nodes
from lf2i_lightning.calibrators.problem import Problem, Sample
from lf2i_lightning.core.batching import in_chunks

# A guess that is moved by more than chance must not clearly lose to the pairs alone, and must gain
# this many nats for each unit of the move.
_DOUBT = 0.01
#: κ and δ of the margin (κ σ − δ)₊. δ, in z, is the shortfall that is put up with: 0.1 is two
#: points at the 90% level. It shrinks with σ once the pairs are many.
CONFIDENCE, _TOLERATED, _TOLERATED_PAIRS = 2.5, 0.1, 25_000
# Lower levels lose more points for each z, so between these scores δ takes these shares.
_SCORES, _TOLERATED_SHARES = (0.5, 1.25), (0.7, 1.0)
# A worst case already takes the fit's errors at their highest, and applies everywhere, so there
# the margin is smaller, and no shortfall is put up with. And σ is capped at its usual size, or
# the least sure value of the nuisances would set every threshold. It is smaller again where a hunt
# has simulated that case itself.
_CONFIDENCE_OF_WORST, _CONFIDENCE_OF_HUNTED = 2.0, 1.0
# The share of the groups, which crowd where coverage is least, whose margins a worst case heeds.
_BORNE_OUT = 0.97
# σ is large on the thin edge of a learned space, and would put that edge into every set. A set's
# volume grows as a power of the threshold, so this cap on the margin is split among the axes.
_MOST_IN_LEARNED_SPACE = 0.8
# In z: the most that a guess is raised towards its rival.
_MOST_FOR_RIVAL = 0.3
# The pairs that one pass reads.
_MOST_REGRESSED = 300_000
_MOST_LAYERED = 6


class Law:
    """Of `values` at `points`, regressed as their normal scores under a `guess`.

    With no guess, they are regressed on a logarithmic scale, unless they are `scores` already.
    A `lift` has been added to them, and is for any further pairs.
    """

    def __init__(
        self,
        problem: Problem,
        points: Tensor,
        values: Tensor,
        guess: QuantileTable | None = None,
        scores: bool = False,
        lift: Callable[[Sample], Tensor] | None = None,
    ) -> None:
        self.problem, self.guess, self.lift = problem, Guess(guess) if guess else None, lift
        #: Points and y that the regression has not read, and that only go into the pooled ranks.
        self.unread: list[tuple[Tensor, Tensor]] = []
        self.roughness: Roughness | None = None
        #: The law from the pairs alone. σ can't show where a guess errs in a spot, and this may.
        self.rival: QuantileTable | None = None
        self._is_learned = problem.space.support is not None
        self.scale = None if guess or scores else Logarithm.of(values, mild=self._is_learned)
        y, knots = self.regressed(points, values), knots_for(len(values))
        if self.scale is None:
            base = knots
        else:
            base = torch.from_numpy(np.quantile(y.numpy(), norm.cdf(knots)))
        # Where quantiles tie, they start as far apart as the others.
        gaps = base.diff()
        gaps = gaps.where(gaps > 0.1 * gaps.mean(), gaps.mean() + 1e-3)
        base = base[-1] - torch.cat([gaps.flip(0).cumsum(0).flip(0), gaps.new_zeros(1)])
        density = None
        if self._is_learned and problem.interest:
            density = label_density(points[:, : len(problem.interest)])
        floor = self.scale.floor if self.scale else -np.inf
        # T's law turns within a set's width of a face. Only a simulator's pairs lie so near one.
        layered = min(len(problem.interest), _MOST_LAYERED) if problem.simulate else 0
        read = self._read(points, y)
        self.regression = Regression(*read, base, floor, density=density, layered=layered)

    @cached_property
    def move(self) -> Move:
        """Of the guess, by the first fit: from the median up."""
        regression = self.regression
        own = regression.predict(regression.points[:4096])
        square = float((own.quantiles - own.knots[:, None])[own.knots >= 0].square().mean())
        impossible = float(Guess.rules_out(regression.y).float().mean())
        return Move(len(regression.y), square, regression.determined, impossible)

    def table(self, most: float = TOP) -> QuantileTable:
        """The regression alone, with a margin of at `most`, for another law to build on."""
        return _table(self.regression.surface(caution=self._caution(most)), self.scale)

    def _caution(self, most: float) -> tuple[float, list[float], float]:
        shares = np.interp(self.regression.knots.numpy(), _SCORES, _TOLERATED_SHARES)
        return CONFIDENCE, [self._tolerated * float(each) for each in shares], most

    @property
    def _tolerated(self) -> float:
        return min(self._usual_error, _TOLERATED)

    @property
    def _usual_error(self) -> float:
        return _TOLERATED * (_TOLERATED_PAIRS / len(self.regression.y)) ** 0.5

    def allow_for(self, repeats: Repeats) -> None:
        """Take the `roughness` that they show."""
        if not self.problem.nuisances:
            self.roughness = repeats.roughness((CONFIDENCE, self._tolerated))
            return
        # A worst case adds the largest margin to the largest quantile, so more is put up with.
        roughness = repeats.roughness((CONFIDENCE, self._tolerated + _TOLERATED))
        # And it would seek out wherever the networks stray, far from any group.
        most = float(roughness.margin(repeats.points).quantile(_BORNE_OUT))
        self.roughness = roughness.capped(most)

    def learn(self, points: Tensor, y: Tensor) -> None:
        self.regression.learn(*self._read(points, y))
        self.regression.grow()

    def _read(self, points: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        if len(y) > _MOST_REGRESSED:
            self.unread.append((points[_MOST_REGRESSED:], y[_MOST_REGRESSED:]))
        return points[:_MOST_REGRESSED], y[:_MOST_REGRESSED]

    def scores(self, points: Tensor, y: Tensor) -> Tensor:
        scores = self.regression.scores(points, y)
        return scores.masked_fill(self.guess.rules_out(y), TOP) if self.guess else scores

    def beats(self, direct: "Law", values: Tensor) -> bool:
        """On new pairs. A guess that these find wrong is worse where they are too few to tell."""
        scale = Squash.of(values)
        if direct.scale is not None:
            floor = scale(direct.scale.undo(torch.tensor(-torch.inf)))
            scale = Squash(scale.centre, scale.scale, float(floor))
        own, other = (partial(law._predict, scale=scale) for law in (self, direct))
        gain = gain_over(own, other, self.regression.points, scale(values[:_MOST_REGRESSED]))
        gain += direct.regression.optimism - self.regression.optimism
        return gain > _DOUBT * self.move.size - CLEAR

    def _predict(self, points: Tensor, scale: Squash) -> Prediction:
        """Quantiles of the value, on `scale`. One slope serves all, as some may tie."""
        own = self.regression.predict(points)
        value = own.quantiles.double()
        if self.guess is not None:
            value = self.guess.table.quantile(value, points.unbind(1))
        y = scale(value if self.scale is None else self.scale.undo(value)).float()
        return Prediction(
            own.knots, y, (y[-1:] - y[:1]) / (STEP * (len(y) - 1)) + 1e-6, scale.floor
        )

    def tables(self, for_worst_case: bool = False) -> list[QuantileTable]:
        """The chain from the value to its normal score, with its margin."""
        regression = self.regression
        pairs = len(regression.y)
        most = TOP
        if self._is_learned:
            most = _MOST_IN_LEARNED_SPACE / max(len(self.problem.interest), 1)
        caution = self._caution(most)
        if for_worst_case:
            confidence = _CONFIDENCE_OF_HUNTED if self.problem.spare else _CONFIDENCE_OF_WORST
            caution = confidence, [0], min(most, confidence * self._usual_error)
        # Each pair has pulled the fit its own way, a little.
        read = self.scores(regression.points, regression.y) * (1 + 2 * regression.optimism / pairs)
        # A learned space's rim is not the cube's, and its margins are capped.
        widening = {} if self._is_learned else self._widening(read)
        network = regression.surface(caution=caution, **widening)
        is_smooth = not (network.windows or network.density or network.combs)
        local = _table(network, self.scale, is_smooth, self._up_to_rival)
        chain = [self.guess.table, local] if self.guess else [local]
        scores = torch.cat([read, *(self.scores(*each) for each in self.unread)])
        if self.roughness is None:
            return [*chain, ranked(scores)]
        # The hunt crowds the pairs where they score high, which must not raise the rest.
        points = torch.cat([regression.points, *(points for points, _ in self.unread)])
        return [*chain, _table(self.roughness), ranked(self.roughness.evened(points, scores))]

    def _up_to_rival(self, points: Tensor, y: Tensor) -> Tensor:
        """The quantiles `y` `(points, knots)` of the guess's scores, raised."""
        if self.guess is None or self.rival is None:
            return y
        guess, rival, pairs = self.guess.table, self.rival, self.regression.points[:4096]

        def theirs(points: Tensor) -> Tensor:
            at = points[..., None].unbind(1)
            return guess.normal_score(rival.quantile(rival.knots, at), at).float()

        # A rival that is often higher is the one at fault, so only what stands out counts.
        usual = (theirs(pairs).T - self.regression.predict(pairs).quantiles)[ANCHOR].quantile(0.9)
        noise = max(self._usual_error / 2, _TOLERATED / 2, 1.5 * float(usual))
        return y + (theirs(points) - y - noise).clamp(0, _MOST_FOR_RIVAL)

    def _widening(self, scores: Tensor) -> dict[str, Any]:
        """For where a fit is too sure of itself: at the rims, and round a hole."""
        regression = self.regression
        # With few axes the corners have ramps, and with a simulator the hunt goes there.
        is_blind = self.problem.dimensions > MAX_GRID_DIMENSIONS and not self.problem.spare
        residual, levels_off = scores.clamp(-3, 5), regression.windows > 0
        return {
            "rims": fitted_rims(regression.points, residual, self._trends(), levels_off),
            "cores": regression.cores(),
            "outskirts": regression.outskirts() if is_blind else [],
        }

    def _trends(self) -> list[Trend]:
        """The regression's and any guess's, as either is less sure where it bends."""
        return [each.trend for each in (self.regression, self.guess) if each is not None]

    def regressed(self, points: Tensor, values: Tensor) -> Tensor:
        if self.guess is not None:
            return self.guess.scores(points, values)
        return values if self.scale is None else self.scale.spread(values)


def _table(
    surface: QuantileNetwork | Roughness,
    scale: Squash | None = None,
    smooth: bool = True,
    raised: Callable[[Tensor, Tensor], Tensor] = lambda points, y: y,
) -> QuantileTable:
    """A lattice is far quicker, and fine enough for what is `smooth`; only it is `raised`."""
    if surface.dimensions > MAX_GRID_DIMENSIONS or not smooth:
        return QuantileTable(surface, surface.knots, scale)
    nodes = Nodes.graded(surface.dimensions)
    values = in_chunks(lambda rows: surface.bound(nodes.points[rows]), len(nodes), 2048)
    return QuantileTable(nodes.surface(raised(nodes.points, values)), surface.knots, scale)
