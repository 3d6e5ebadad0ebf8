"""The verdict on a procedure, and the repair of a region that failed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from lf2i_lightning.calibrators.sparsity import unvisited
from lf2i_lightning.core.designs import place, sobol, with_faces
from lf2i_lightning.core.pairs import Pairs
from lf2i_lightning.inference.procedure import Procedure
from lf2i_lightning.inference.verdict import Check, Shortfall, check_coverage


@dataclass(frozen=True)
class _Evidence:
    """Valid pairs inside the space. `axes` holds θ, then the conditions, then any dataset size."""

    axes: np.ndarray
    names: list[str]
    covered: np.ndarray

    @classmethod
    def of(cls, procedure: Procedure, pairs: Pairs) -> "_Evidence | None":
        if not len(pairs):
            return None
        observed = procedure.observe(pairs.x)
        rows = np.flatnonzero(procedure.space.holds(pairs.theta) & observed.gather("valid"))
        if not len(rows):
            return None
        columns = [pairs.theta, observed.gather("conditions")]
        known = procedure.columns
        names = [known[i] if known else f"x[{i}]" for i in procedure.conditions]
        if len(procedure.shapes) > 1:
            sizes = np.zeros(len(pairs))
            for own, shape, _ in observed.parts:
                sizes[own] = shape[0]
            columns, names = [*columns, sizes[:, None]], [*names, "n"]
        covered = procedure.covered(Pairs(pairs.theta[rows], observed.take(rows)), procedure.levels)  # type: ignore[arg-type]
        return cls(np.hstack(columns)[rows], [*procedure.space.names, *names], covered)


def check(procedure: Procedure, pairs: Pairs) -> Check:
    """The verdict of labelled pairs that the procedure has never seen."""
    return _judged(procedure, _Evidence.of(procedure, pairs))[0]


def checked(
    procedure: Procedure,
    pairs: Pairs,
    reserve: Callable[[], Pairs] | None,
    repair: Callable[[Pairs], Procedure],
) -> Procedure:
    """With its verdict. Given a `reserve`, a failure is repaired and checked on those pairs.

    It is lifted only if they had the power to see the same hole again.
    """
    first, hole = _judged(procedure, _Evidence.of(procedure, pairs))
    if hole is None or reserve is None:
        return replace(procedure, check=first)
    repaired = repair(pairs)
    if (evidence := _Evidence.of(repaired, reserve())) is None:
        return replace(procedure, check=first)
    second = _judged(repaired, evidence)[0]
    missed = ~evidence.covered[:, list(procedure.levels).index(hole.level)]
    gone = hole.is_gone(evidence.axes, missed)
    if second.verdict != "fail" and gone is None:
        second = replace(first, unconfirmed=True)
    elif second.verdict != "fail" and not gone:
        coverage = float(1 - missed[hole.holds(evidence.axes)].mean())
        second = replace(first, pairs=second.pairs, coverage=coverage)
    return replace(repaired, check=replace(second, repaired=True))


def _judged(procedure: Procedure, evidence: _Evidence | None) -> tuple[Check, Shortfall | None]:
    if evidence is None:
        return Check("inconclusive", 0), None
    space, spans, even = procedure.space, True, None
    width = len(space.names)
    # A learned space is, by its making, the one that labels like these reach.
    if space.support is None:
        probes = place(space, with_faces(512, width, seed=0))
        spans = not unvisited(*map(space.to_cube, (evidence.axes[:, :width], probes))).any()
        even = np.random.default_rng(0).choice(evidence.axes, 4096)
        spread = [i for i, name in enumerate(space.names) if name not in space.categories]
        even[:, spread] = place(space, sobol(len(even), width, 0))[:, spread]
    result, hole = check_coverage(
        evidence.axes, evidence.covered, procedure.levels, evidence.names, spans, even
    )
    where = result.where and {
        name: list(space.categories[name][int(low) : int(high) + 1])
        if name in space.categories
        else [low, high]
        for name, (low, high) in result.where.items()
    }
    return replace(result, where=where), hole
