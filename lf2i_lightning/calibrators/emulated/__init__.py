"""The default calibrator: an emulated null, corrected on real pairs that it never saw."""

from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree

from lf2i_lightning.calibrators.base import Calibrator, Null
from lf2i_lightning.calibrators.emulated.bounding import bounded
from lf2i_lightning.calibrators.emulated.candidate import Candidate
from lf2i_lightning.calibrators.emulated.emulation import emulate
from lf2i_lightning.calibrators.emulated.margins import (
    face_margin,
    scatter_margin,
    sparse_margin,
    tail_margin,
)
from lf2i_lightning.calibrators.emulated.views import views
from lf2i_lightning.calibrators.nulls.tables import TableNull, ranks, worst_case
from lf2i_lightning.calibrators.problem import Problem, Sample
from lf2i_lightning.core.designs import with_faces
from lf2i_lightning.core.errors import InputError

RULES = ("pivot", "maximum", "average", "plug_in")
_PROBES = 128
_FIT_SHARE, _MOST_FITTED = 0.66, 400_000
# An emulation that needed less correction than this, in z, has no rival worth fitting. Given
# pairs hardly reach the faces of a box, where regressing T does badly, so there the bar is higher.
# So it is if nuisances are pivoted on, which a regression of T can't do.
_SMALL_SHIFT, _SMALL_SHIFT_IN_BOX, _SMALL_SHIFT_WITH_PIVOT = 0.04, 0.2, 0.1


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
        self.repairs = nuisances in ("pivot", "maximum")

    def fit(self, problem: Problem) -> Null:
        if self.rule == "average":
            problem = replace(problem, pooled=True)
        if problem.dimensions == 0:
            return ranks(Sample.join([problem.sample, *_extra(problem, None)]).value)
        total = len(problem.sample) + problem.spare
        fitted = min(int(_FIT_SHARE * min(total, 1.4 * len(problem.sample))), _MOST_FITTED)
        fit, held = problem.sample[:fitted], problem.sample[fitted:]
        faces_unseen = problem.space.support is None and problem.simulate is None
        small = _SMALL_SHIFT_IN_BOX if faces_unseen else _SMALL_SHIFT
        if problem.nuisances and self.rule == "pivot":
            small = max(small, _SMALL_SHIFT_WITH_PIVOT)

        best = None
        for view in views(problem):
            rival = Candidate.of(view, emulate(view, fit, self.rule, total), held)
            # Only a direct model resolves a fringe, so there the burden of proof is reversed.
            stays = best and (best.beats(rival, 0) if view.fringe else not rival.beats(best, small))
            best = best if best and stays else rival
            if np.sqrt(np.mean(best.correction.shift**2)) < small:
                break
        assert best is not None
        # Along a single axis, the correction is as fine as any probe could be.
        probes = problem.spare >= _PROBES * 40 and problem.dimensions > 1 and self.repairs
        probing = problem.spare // 2 if probes else 0
        if extra := _extra(replace(problem, spare=problem.spare - probing), best):
            best = Candidate.of(best.view, best.emulation, Sample.join([held, *extra]))
        return self._assemble(best, problem, _unresolved(problem, best, probing))

    def _assemble(self, best: Candidate, problem: Problem, unresolved: np.ndarray) -> Null:
        emulation, correction = best.emulation, best.correction
        points, nodes = problem.points(problem.sample), emulation.nodes
        sparse = sparse_margin(points.numpy(), nodes.points.numpy(), problem.parameter_axes)
        if best.view.field is None and problem.space.support is None:
            sparse += face_margin(points.numpy(), nodes.points.numpy())
        margin = tail_margin(correction.knots, len(best.held)) + unresolved + 0.3 * correction.error
        margin = margin + sparse[:, None]
        if problem.space.support is None or emulation.table.surface.stepped:
            tables = [emulation.table, best.table(margin)]
        else:
            tables = [bounded(best, margin, problem, sparse > 0.02)]
        if not problem.nuisances:
            return TableNull(tables)
        if self.rule == "plug_in":
            return TableNull(tables, emulation.profile, profiled=len(tables))
        worst = worst_case(tables, nodes, problem)
        if emulation.pivot is None:
            return TableNull([worst])
        return TableNull([emulation.pivot, worst], emulation.profile, profiled=1)


def _extra(problem: Problem, best: Candidate | None) -> list[Sample]:
    """The rest of the budget, spent where the correction was largest or least sure."""
    if problem.simulate is None or not problem.spare:
        return []
    every = replace(problem, pooled=False)  # pooled nuisances must still be drawn
    points = with_faces(problem.spare * (1 if best is None else 3), every.dimensions, problem.seed)
    if best is not None:
        correction = best.correction
        doubt = correction.shift + correction.error[:, len(correction.knots) // 2]
        nodes = best.emulation.nodes.points.numpy()
        nearest = KDTree(nodes).query(points[:, : problem.dimensions], eps=1)[1]
        weight = (doubt + 0.3 * doubt.mean() + 1e-3)[nearest]
        race = np.random.default_rng(problem.seed).exponential(size=len(weight)) / weight
        points = points[np.argpartition(race, problem.spare)[: problem.spare]]
    return [problem.simulate(every.theta_at(torch.from_numpy(points)))]


def _unresolved(problem: Problem, best: Candidate, budget: int) -> np.ndarray:
    """A margin for errors finer than the correction can follow, seen by repeating a few θ."""
    knots = best.correction.knots
    if problem.simulate is None or not budget:
        return np.zeros_like(knots)
    every = replace(problem, pooled=False)
    probes = torch.from_numpy(with_faces(_PROBES, every.dimensions, problem.seed + 1, share=0.3))
    sample = problem.simulate(every.theta_at(probes).repeat(budget // _PROBES, 0))
    points = problem.points(sample)
    scores = best.plain_table.normal_score(best.emulation.scores(sample, points), points.unbind(1))
    probe = np.unique(sample.theta, axis=0, return_inverse=True)[1]
    return scatter_margin(knots, scores.numpy(), probe)
