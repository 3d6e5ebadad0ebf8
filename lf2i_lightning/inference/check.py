"""The verdict on a procedure, and the repair of a region that failed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import ndtri

from lf2i_lightning.calibrators.emulated.margins import unvisited
from lf2i_lightning.calibrators.nulls.combined import Raised
from lf2i_lightning.calibrators.problem import continuous
from lf2i_lightning.core.designs import place, with_faces
from lf2i_lightning.core.pairs import Pairs
from lf2i_lightning.inference.procedure import Procedure
from lf2i_lightning.inference.verdict import Check, Shortfall, check_coverage, worst_shortfall
from lf2i_lightning.statistics.summaries import Observed

_MOST_PATCHES = 12
_AROUND_POINT = 0.05


@dataclass(frozen=True)
class _Evidence:
    """Valid pairs inside the space. `axes` holds θ, then the conditions, then any dataset size."""

    theta: np.ndarray
    observed: Observed
    axes: np.ndarray
    names: list[str]

    @classmethod
    def of(cls, procedure: Procedure, pairs: Pairs) -> "_Evidence":
        observed = procedure.observe(pairs.x)
        rows = np.flatnonzero(procedure.space.holds(pairs.theta) & observed.gather("valid"))
        columns = [pairs.theta, observed.gather("conditions")]
        known = procedure.columns
        names = [known[i] if known else f"x[{i}]" for i in procedure.conditions]
        if len(procedure.shapes) > 1:
            sizes = np.zeros(len(pairs))
            for own, shape, _ in observed.parts:
                sizes[own] = shape[0]
            columns, names = [*columns, sizes[:, None]], [*names, "n"]
        axes = np.hstack(columns)[rows]
        return cls(pairs.theta[rows], observed.take(rows), axes, [*procedure.space.names, *names])


def check(procedure: Procedure, pairs: Pairs) -> Check:
    """The verdict of labelled pairs that the procedure has never seen."""
    if not len(pairs):
        return Check("inconclusive", 0)
    evidence, space = _Evidence.of(procedure, pairs), procedure.space
    if not len(evidence.theta):
        return Check("inconclusive", 0)
    covered = procedure.covered(Pairs(evidence.theta, evidence.observed), procedure.levels)  # type: ignore[arg-type]
    probes = place(space, with_faces(512, len(space.names), seed=0))
    # A learned space is, by its making, the one that labels like these reach.
    spans = (
        bool(space.support) or not unvisited(*map(space.to_cube, (evidence.theta, probes))).any()
    )
    result = check_coverage(evidence.axes, covered, procedure.levels, evidence.names, spans)
    where = result.where and {
        name: list(space.categories[name][int(low) : int(high) + 1])
        if name in space.categories
        else [low, high]
        for name, (low, high) in result.where.items()
    }
    return replace(result, where=where)


def checked(procedure: Procedure, pairs: Pairs, reserve: Callable[[], Pairs] | None) -> Procedure:
    """With its verdict. Given a `reserve`, a failure is repaired and checked on those pairs."""
    result = check(procedure, pairs)
    if result.verdict == "fail" and reserve is not None and len(fresh := reserve()):
        procedure = repaired(procedure, pairs)
        result = replace(check(procedure, fresh), repaired=True)
    return replace(procedure, check=result)


def repaired(procedure: Procedure, pairs: Pairs) -> Procedure:
    """Raise the thresholds in the worst region, and again, until `pairs` show none short."""
    evidence, levels = _Evidence.of(procedure, pairs), np.sort(procedure.levels)
    interest = evidence.theta[:, procedure.space.columns(procedure.space.interest)]
    values = procedure.statistic(evidence.observed, interest)
    for _ in range(_MOST_PATCHES):
        scores = procedure.normal_score(evidence.observed, interest)
        worst = worst_shortfall(evidence.axes, scores[:, None] <= ndtri(levels), levels.tolist())
        # Readier than the verdict, but no more: a patch may put its region into every set.
        if worst is None or worst.p_value > 0.1:
            break
        own = scores[worst.rows]
        target = (levels + np.sqrt(levels * (1 - levels) / len(own))).clip(max=1)
        filled = (len(own) * (1 - levels) >= 3) | (levels == worst.level)
        # Each level gets its own shift: a few wild outliers must not swell the lower ones.
        knots, needed = ndtri(levels)[filled], np.quantile(own, target, method="higher")[filled]
        raised = np.maximum(needed, knots) + 1e-3 * np.arange(1, len(knots) + 1)
        # Where T's quantiles are steep in z, a shift overshoots every value that called for it.
        summaries = values[worst.rows]
        ceilings = np.array([summaries[own <= each].max() for each in raised])
        ceilings += 1e-3 * (np.std(summaries) + 1e-3 * abs(ceilings)) * np.arange(1, len(knots) + 1)
        procedure = _raised(procedure, evidence, worst, np.stack([knots, raised, ceilings]))
    return procedure


def _raised(
    procedure: Procedure, evidence: _Evidence, worst: Shortfall, move: np.ndarray
) -> Procedure:
    space, inside = procedure.space, evidence.axes[worst.rows]
    limited = np.isin(np.arange(inside.shape[1]), worst.axes)
    lower, upper = inside.min(0), inside.max(0)
    # A window that reaches the last pair reaches the face.
    lower[~limited | (lower == evidence.axes.min(0))] = -np.inf
    upper[~limited | (upper == evidence.axes.max(0))] = np.inf
    box, width = np.stack([lower, upper]), len(space.names)
    conditions = torch.from_numpy(box[:, width : width + len(procedure.conditions)])
    unit = np.hstack(
        [
            space.to_cube(box[:, :width])[:, continuous(space, space.interest)],
            procedure.condition_axes.to_unit(conditions).numpy(),
        ]
    )
    # A shortfall at one θ is no narrower than that: only no pairs were near to show it.
    unit = (unit + np.c_[[-_AROUND_POINT, _AROUND_POINT]] * (unit[0] == unit[1]).all()).tolist()
    discrete = space.columns(list(space.of_interest.categories))
    nulls = dict(procedure.nulls)
    for shape, categories in nulls:
        sized = len(procedure.shapes) == 1 or lower[-1] <= shape[0] <= upper[-1]
        if sized and ((lower[discrete] <= categories) & (categories <= upper[discrete])).all():
            nulls[shape, categories] = Raised(
                nulls[shape, categories], unit[0], unit[1], *torch.from_numpy(move)
            )
    return replace(procedure, nulls=nulls)
