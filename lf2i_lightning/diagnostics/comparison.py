"""Every method's coverage and set sizes, on the same diagnostic pairs."""

from collections.abc import Sequence

import numpy as np

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import Datasets, Pairs
from lf2i_lightning.core.seeds import stream
from lf2i_lightning.diagnostics.costs import affordable_rows
from lf2i_lightning.diagnostics.credible import credible_sets, samples_needed
from lf2i_lightning.diagnostics.layout import Layout
from lf2i_lightning.diagnostics.methods import CREDIBLE, DESCRIPTIONS, Method
from lf2i_lightning.diagnostics.sizes import Sizes
from lf2i_lightning.inference.procedure import Procedure
from lf2i_lightning.inference.sets import ConfidenceSets
from lf2i_lightning.protocols import Statistic
from lf2i_lightning.statistics.summaries import Observed

DATASET_SIZE = "dataset size n"
_MAX_SETS, _TRIAL_SHARE = 4_000, 0.1
_MAX_AT_TRUTH = 20_000
# Microseconds that go with each sample, to sort and weigh it.
_OVERHEAD = 0.2
# A limit may be off by this share of its piece's width before the truth counts as left out.
_LIMIT_SLACK = 0.05


class Comparison:
    """Costly work takes the first rows of one shuffle, so that methods meet the same pairs.

    `sets` is how many sets to measure; by default, as many as are quick.
    """

    def __init__(
        self,
        procedure: Procedure,
        pairs: Pairs,
        levels: Sequence[float],
        seed: int,
        sets: int | None,
    ) -> None:
        self.pairs, self.levels, self.seed, self.sets = pairs, levels, seed, sets
        self._observed: dict[tuple[Statistic, tuple[int, ...]], Observed] = {}
        self.layout = Layout(procedure.space, pairs.theta, self._covariates(procedure))
        self.order = np.random.default_rng(stream(seed, "diagnostics")).permutation(len(pairs))
        self.valid = self.observe(procedure).gather("valid")
        self.usable = self.order[(self.layout.spread & self.valid)[self.order]]
        if not len(self.usable):
            raise InputError("Every diagnostic pair's x holds NaN or inf: give some that do not.")

    def of_procedure(self, procedure: Procedure, description: str) -> Method:
        space, observed = procedure.space, self.observe(procedure)
        covered = procedure.covered(Pairs(self.pairs.theta, observed), self.levels)  # type: ignore[arg-type]
        truth, parts, done = self.pairs.theta[:, space.columns(space.interest)], [], 0
        cost = procedure.set_cost(len(self.levels))
        # A joint set of an awkward shape costs ten times more, so a few are tried first.
        for share in (_TRIAL_SHARE, 1) if len(space.interest) > 2 and not self.sets else (1,):
            count = self.sets or min(affordable_rows(space, cost / share), _MAX_SETS)
            if not len(rows := self.usable[done:count]):
                break
            sets = procedure.confidence_sets_at(observed.take(rows), self.levels)
            lost = covered[rows] & ~np.stack(
                [one.reach(truth[rows], _LIMIT_SLACK) for one in sets], 1
            )
            parts.append(
                [
                    Sizes(rows, s.size, _widths(s), n)
                    for s, n in zip(sets, lost.sum(0).tolist(), strict=True)
                ]
            )
            cost, done = sets[0].scores / len(rows) * procedure.score_cost, count
        sizes = [Sizes.join(each) for each in zip(*parts, strict=True)]
        everywhere = np.arange(len(self.pairs))
        return Method.on(self.layout, self.levels, description, everywhere, covered, sizes)

    def of_posterior(self, density: Statistic) -> tuple[Method, float]:
        """Its credible sets, and its mean mass outside the bounds."""
        space = self.layout.space
        sample_cost = getattr(density.estimator, "sample_cost", density.score_cost)
        cost = samples_needed(self.levels) * (sample_cost + density.score_cost + _OVERHEAD)
        count = max(affordable_rows(space, cost + 2 * density.summary_cost), self.sets or 0)
        rows = np.union1d(self.order[:count], self.usable[:1])
        valid, covered = rows[self.valid[rows]], np.zeros((len(rows), len(self.levels)), bool)
        found = credible_sets(density, space, self.pairs.take(valid), self.levels, self.seed)
        covered[self.valid[rows]], spread = found.covered, self.layout.spread[valid]
        sizes = [Sizes(valid[spread], size, {}) for size in found.size[spread].T]
        method = Method.on(self.layout, self.levels, DESCRIPTIONS[CREDIBLE], rows, covered, sizes)
        return method, float(found.outside[spread].mean())

    def at_truth(self, procedure: Procedure) -> tuple[np.ndarray, np.ndarray]:
        """The statistic and the p-value at the true θ, for spread pairs inside the space."""
        space, rows = procedure.space, self.usable[:_MAX_AT_TRUTH]
        rows = rows[space.holds(self.pairs.theta[rows])]
        observed = self.observe(procedure).take(rows)
        theta = self.pairs.theta[rows][:, space.columns(space.interest)]
        return procedure.statistic(observed, theta), procedure.p_value(observed, theta)

    def observe(self, procedure: Procedure) -> Observed:
        """Each statistic reads x once, however many procedures share it."""
        key = procedure.test_statistic, procedure.conditions
        if key not in self._observed:
            self._observed[key] = procedure.observe(self.pairs.x)
        return self._observed[key]

    def _covariates(self, procedure: Procedure) -> dict[str, np.ndarray]:
        columns, observed = procedure.columns, self.observe(procedure)
        names = [columns[index] if columns else f"x[{index}]" for index in procedure.conditions]
        covariates = dict(zip(names, procedure.conditions_of(observed).T, strict=True))
        # Coverage doesn't hold at each size where the size is data.
        if type(self.pairs.x) is Datasets and np.ptp(self.pairs.x.sizes):
            covariates[DATASET_SIZE] = self.pairs.x.sizes
        return covariates


def _widths(sets: ConfidenceSets) -> dict[str, np.ndarray]:
    widths = zip(sets.names, sets.widths.T, strict=True)
    return {name: width for name, width in widths if name not in sets.space.categories}
