"""Local coverage: the mean of 1{θᵢ ∈ R(xᵢ)} over each region of θ, whatever method made R."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lf2i_lightning.diagnostics.layout import Layout
from lf2i_lightning.diagnostics.tally import Tally

_EXACT_REPLICAS = 199


@dataclass(frozen=True)
class Worst:
    """The region with the best evidence of low coverage.

    The lowest of many noisy rates is low even for exact sets: `by_chance` is what those would
    typically show here, and `beyond_chance` says that under 1% of them would do this badly.
    """

    where: str
    tally: Tally
    by_chance: float
    beyond_chance: bool


class LocalCoverage:
    """`covered`, `(N,)`, against a nominal `level`. Rows outside `scored` are left out.

    >>> from lf2i_lightning.core.space import Space
    >>> theta = np.linspace(0, 1, 1000)[:, None]
    >>> local = LocalCoverage(Layout(Space({"t": (0, 1)}), theta), theta[:, 0] < 0.9, level=0.9)
    >>> float(local.overall.coverage), local.worst.where
    (0.9, '0.9 ≤ t ≤ 1')
    """

    def __init__(
        self, layout: Layout, covered: np.ndarray, level: float, scored: np.ndarray | None = None
    ) -> None:
        self.layout, self.covered, self.level = layout, np.asarray(covered, bool), level
        self.scored = np.ones(len(self.covered), bool) if scored is None else scored
        self.overall = self.within(layout.spread)

    def within(self, mask: np.ndarray) -> Tally:
        rows = mask & self.scored & self.layout.spread
        return Tally(self.covered[rows].sum(), rows.sum())

    def curve(self, name: str) -> Tally:
        """In each bin of a variable, averaged over the others."""
        variable = self.layout.variables[name]
        return self._by(variable.bins, len(variable))

    def at_fixed_points(self) -> Tally:
        return self._by(self.layout.point, len(self.layout.points))

    @cached_property
    def worst(self) -> Worst:
        """Among the fixed points, the bins of each variable, and the cells of each two."""
        partitions = self.layout.partitions
        tallies = [self._by(partition.part, partition.parts) for partition in partitions]
        hits = np.concatenate([tally.hits for tally in tallies])
        count = np.concatenate([tally.count for tally in tallies])
        regions = [(partition, part) for partition in partitions for part in range(partition.parts)]
        average = self.covered[self.scored & self.layout.spread].mean()
        chosen, bound = _lowest(Tally(hits, count), average)
        partition, part = regions[chosen]

        draws = np.random.default_rng(0).binomial(count, self.level, (_EXACT_REPLICAS, len(count)))
        exact = Tally(draws, count)
        chosen_if_exact, bounds_if_exact = _lowest(exact, self.level)
        return Worst(
            partition.describe(part),
            Tally(hits[chosen], count[chosen]),
            float(np.median(exact.coverage[np.arange(_EXACT_REPLICAS), chosen_if_exact])),
            bool(bound < bounds_if_exact.min()),
        )

    def _by(self, part: np.ndarray, parts: int) -> Tally:
        return Tally.by(np.where(self.scored, part, -1), parts, self.covered)


def _lowest(tally: Tally, average: float) -> tuple[np.ndarray, np.ndarray]:
    """The below-average entry with the lowest upper bound, so that no tiny region wins by luck."""
    bounds = tally.band(2.0)[1] + (tally.coverage > average)
    return np.nanargmin(bounds, -1), np.nanmin(bounds, -1)
