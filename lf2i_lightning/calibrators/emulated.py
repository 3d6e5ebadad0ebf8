"""The default calibrator: an emulated null, corrected on real pairs that it never saw."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from lf2i_lightning.calibrators.base import Calibrator, Coordinates, Null
from lf2i_lightning.calibrators.correction import Correction, correct, moved
from lf2i_lightning.calibrators.emulation import Emulation, emulate
from lf2i_lightning.calibrators.margins import sparse_margin, tail_margin, within_neighbours
from lf2i_lightning.calibrators.problem import Problem, Sample
from lf2i_lightning.calibrators.quantiles import QuantileTable
from lf2i_lightning.calibrators.surfaces import GridSurface
from lf2i_lightning.calibrators.tables import TableNull, ranks, worst_case
from lf2i_lightning.calibrators.views import View, views
from lf2i_lightning.designs import with_faces
from lf2i_lightning.errors import InputError

RULES = ("pivot", "maximum", "average", "plug_in")
_FIT_SHARE, _MOST_FITTED = 0.66, 400_000
# An emulation that needed less correction than this, in z, has no rival worth fitting.
_SMALL_SHIFT = 0.04


class Emulated(Calibrator):
    """Learn the law of x given θ, which is far simpler in θ than T's quantiles, and draw from it.

    `nuisances` says how they are removed:

    - `pivot`: score T at their estimate, then take the worst case over them. Valid and tight.
    - `maximum`: the largest critical value over them. Valid, and wider.
    - `average`: pool them. Right on average only.
    - `plug_in`: the critical value at their estimate. Approximate.
    """

    upfront = 0.7

    def __init__(self, nuisances: str = "pivot") -> None:
        if nuisances not in RULES:
            raise InputError(f"nuisances must be one of {list(RULES)}; got {nuisances!r}.")
        self.rule = nuisances
        self.mends = nuisances in ("pivot", "maximum")

    def fit(self, problem: Problem) -> Null:
        if self.rule == "average":
            problem = _Pooled(**vars(problem))
        if problem.dimensions == 0:
            return ranks(Sample.join([problem.sample, *_extra(problem, None)]).value)
        total = len(problem.sample) + problem.spare
        fitted = min(int(_FIT_SHARE * min(total, 1.4 * len(problem.sample))), _MOST_FITTED)
        fit, held = problem.sample[:fitted], problem.sample[fitted:]
        effort = float(np.clip(total / 1e6, 1, 4))

        best = None
        for view in views(problem):
            rival = _Candidate.of(view, emulate(view, fit, self.rule, effort), held)
            best = rival if best is None or rival.beats(best) else best
            if np.sqrt(np.mean(best.correction.shift**2)) < _SMALL_SHIFT:
                break
        assert best is not None
        if extra := _extra(problem, best):
            best = _Candidate.of(best.view, best.emulation, Sample.join([held, *extra]))
        return self._assemble(best, problem)

    def _assemble(self, best: "_Candidate", problem: Problem) -> Null:
        emulation, correction = best.emulation, best.correction
        points, nodes = problem.points(problem.sample), emulation.nodes
        sparse = sparse_margin(points.numpy(), nodes.points.numpy(), problem.parameter_axes)
        margin = tail_margin(correction.knots, len(best.held)) + 0.25 * correction.error
        tables = [emulation.table, best.table(margin + sparse[:, None])]
        if problem.space.support is not None and not emulation.table.surface.stepped:
            first = emulation.table
            assert first.squash is not None
            at = nodes.points[..., None].unbind(1)
            quantiles = first.squash(TableNull(tables).critical_value(first.knots, at, points))
            real = first.squash(emulation.pivoted(problem.sample, points))
            bounded = within_neighbours(
                quantiles, first.knots, nodes.points, points, real, sparse > 0.02
            )
            tables = [QuantileTable(nodes.surface(bounded), first.knots, first.squash)]
        if not problem.nuisances:
            return TableNull(tables)
        if self.rule == "plug_in":
            return TableNull(tables, emulation.profile, profiled=len(tables))
        worst = worst_case(tables, nodes, problem)
        if emulation.pivot is None:
            return TableNull([worst])
        return TableNull([emulation.pivot, worst], emulation.profile, profiled=1)


class _Pooled(Problem):
    """The same problem with the nuisances left to chance."""

    @property
    def nuisances(self) -> list[int]:
        return []


@dataclass(frozen=True)
class _Candidate:
    view: View
    emulation: Emulation
    held: Sample
    correction: Correction

    @classmethod
    def of(cls, view: View, emulation: Emulation, held: Sample) -> "_Candidate":
        points = view.problem.points(held)
        # A mixture is seldom the exact law of T, so its pooled departures are taken as real.
        trust = 2.0 if view.field else 1.0
        correction = correct(points, emulation.scores(held, points), emulation.nodes.points, trust)
        return cls(view, emulation, held, correction)

    def table(self, margin: np.ndarray | float = 0.0) -> QuantileTable:
        correction, nodes = self.correction, self.emulation.nodes
        move = np.broadcast_to(margin, correction.quantiles.shape)
        values = torch.from_numpy(moved(correction.knots, correction.quantiles, move))
        knots = torch.from_numpy(correction.knots)
        if nodes.axes is None and (values == values[0]).all():
            return QuantileTable(GridSurface([], values[:1].float()), knots)
        return QuantileTable(nodes.surface(values), knots)

    def thresholds(self, z: Tensor, at: Coordinates) -> Tensor:
        """Critical values of T, at the true nuisances."""
        value = self.emulation.table.quantile(self.table().quantile(z, at), at)
        return value if self.emulation.pivot is None else self.emulation.pivot.quantile(value, at)

    def beats(self, other: "_Candidate") -> bool:
        """Clearly, by the pinball loss of held-out pairs.

        The loss is proper on any rising scale of T. On that of the two laws' mean normal score,
        every θ counts alike, and a wild tail for no more than the coverage that it costs.
        """
        sample = self.held[:50_000]
        at = self.view.problem.points(sample)[..., None].unbind(1)
        z = torch.tensor([0.0, 0.5, 0.9, 1.3, 1.65, 2.0], dtype=torch.float64)
        laws = [each.emulation.pivot or each.emulation.table for each in (self, other)]

        def scaled(value: Tensor) -> Tensor:
            first, second = (law.normal_score(value, at).clamp(-3, 3.5) for law in laws)
            return (first + second) / 2

        y, level = scaled(sample.value[:, None]), torch.special.ndtr(z)
        own, theirs = (y - scaled(each.thresholds(z, at)) for each in (self, other))
        gain = theirs * (level - (theirs < 0).double()) - own * (level - (own < 0).double())
        gain = (gain * (z.square() / 2).exp()).sum(1)
        return bool(gain.mean() > 2 * gain.std() / len(gain) ** 0.5)


def _extra(problem: Problem, best: _Candidate | None) -> list[Sample]:
    """The rest of the budget, spent where the correction was largest or least sure."""
    if problem.simulate is None or not problem.spare:
        return []
    every = Problem(**vars(problem))  # pooled nuisances must still be drawn
    points = torch.from_numpy(with_faces(problem.spare, every.dimensions, problem.seed))
    if best is not None:
        correction = best.correction
        doubt = correction.shift + correction.error[:, len(correction.knots) // 2]
        nodes = best.emulation.nodes.points.numpy()
        offered = with_faces(3 * problem.spare, every.dimensions, problem.seed)
        nearest = KDTree(nodes).query(offered[:, : problem.dimensions], eps=1)[1]
        weight = (doubt + 0.3 * doubt.mean() + 1e-3)[nearest]
        race = np.random.default_rng(problem.seed).exponential(size=len(weight)) / weight
        points = torch.from_numpy(offered[np.argpartition(race, problem.spare)[: problem.spare]])
    return [problem.simulate(every.theta_at(points))]
