"""A null distribution made of quantile tables, and the worst case of one over nuisances."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtri

from lf2i_lightning.calibrators.base import Coordinates, Null
from lf2i_lightning.calibrators.nulls.profile import Profile
from lf2i_lightning.calibrators.nulls.quantiles import KNOTS, QuantileTable
from lf2i_lightning.calibrators.nulls.scales import LARGEST, Squash
from lf2i_lightning.calibrators.nulls.surfaces import GridSurface, Nodes
from lf2i_lightning.calibrators.problem import Problem
from lf2i_lightning.core.batching import in_chunks
from lf2i_lightning.core.designs import with_faces
from lf2i_lightning.statistics.summaries import Summaries

_MAX_RANKS = 50_000


class TableNull(Null):
    """A chain: each table holds the law of the normal score that the one before it gives.

    The first `profiled` tables span the nuisances too, and are read at the `profile`'s estimate.
    """

    def __init__(
        self, tables: Sequence[QuantileTable], profile: Profile | None = None, profiled: int = 0
    ) -> None:
        self.tables, self.profile, self.profiled = tables, profile, profiled
        self.context_width = profile.width if profile else 0
        self.ragged = any(table.surface.stepped for table in tables)

    def context(self, summaries: Summaries) -> Tensor:
        return self.profile.coefficients(summaries) if self.profile else super().context(summaries)

    def normal_score(
        self, value: Tensor, at: Coordinates, context: Tensor, spread: bool = False
    ) -> Tensor:
        """With `spread`, tied values are scattered at random over the scores that they span."""
        for table, points in self._stages(at, context):
            value = (table.spread_score if spread else table.normal_score)(value, points)
        return value

    def critical_value(self, z: Tensor, at: Coordinates, context: Tensor) -> Tensor:
        for table, points in reversed(self._stages(at, context)):
            z = table.quantile(z, points)
        return z

    def _stages(self, at: Coordinates, context: Tensor) -> list[tuple[QuantileTable, Coordinates]]:
        full = [*at, *self.profile.nuisances(context, at)] if self.profile else at
        return [(table, full if i < self.profiled else at) for i, table in enumerate(self.tables)]


def ranks(values: Tensor) -> TableNull:
    """Where there is nothing to interpolate over: the exact p-value (1 + #{T ≥ t}) / (N + 1)."""
    squash = Squash.of(values)
    kept = torch.from_numpy(np.unique(np.geomspace(1, len(values), _MAX_RANKS).round())).long()
    rank = (len(values) + 1 - kept).flip(0)
    surface = GridSurface([], squash(values).sort().values[None, rank - 1].float(), stepped=True)
    return TableNull([QuantileTable(surface, ndtri(rank.double() / (len(values) + 1)), squash)])


def worst_case(tables: Sequence[QuantileTable], problem: Problem) -> QuantileTable:
    """The chain's largest quantiles over the nuisances, at each value of the other axes.

    On a lattice they are at its nodes. Else they are sought among spread points and corners, and
    from the worst of those along each nuisance in turn.
    """
    first, known, count = tables[0], problem.known, len(problem.nuisances)
    knots = first.knots if first.surface.stepped else KNOTS
    usual = (knots > 0.4) & (knots < 1.7)
    if axes := getattr(first.surface, "axes", None):
        outer, inner, sweeps = Nodes.on(axes[:known]), Nodes.on(axes[known:]).points, 0
    else:
        outer = Nodes.about(min(1024, 129**known), known)
        inner, sweeps = torch.from_numpy(with_faces(128, count, seed=0, share=0.5)).float(), 2

    def quantiles(rows: slice, nuisances: Tensor) -> Tensor:
        """`(rows, candidates, knots)`, for candidates `(rows or 1, candidates, nuisances)`."""
        own = outer.points[rows, None].expand(-1, nuisances.shape[1], -1)
        points = torch.cat([own, nuisances.expand(len(own), -1, -1)], 2).flatten(0, 1)
        at = points[..., None].unbind(1)
        y = first.scaled_quantile(TableNull(tables[1:]).critical_value(knots, at, points), at)
        y = y.unflatten(0, (len(own), -1)).clamp(max=LARGEST)
        if problem.space.support is None:  # a point beyond a constraint stands for its border
            return y
        held = torch.from_numpy(problem.space.holds(problem.theta_at(points))).view(len(own), -1, 1)
        return y.where(held, y - 4 * LARGEST)  # outside the space, only if nothing is inside

    def largest(rows: slice) -> Tensor:
        candidates, found = inner.expand(rows.stop - rows.start, -1, -1), []
        for axis in [*range(count)] * sweeps + [0]:
            y = quantiles(rows, candidates)
            found.append(y.amax(1))
            worst = y[..., usual].mean(2).argmax(1)
            candidates = candidates[torch.arange(len(y)), worst, None].repeat(1, 6, 1)
            candidates[:, 1:, axis] = torch.linspace(0, 1, 5)
        y = torch.stack(found).amax(0)
        return y.where(y > -2 * LARGEST, y + 4 * LARGEST)

    values = in_chunks(largest, len(outer), 8192 // len(inner))
    return QuantileTable(outer.surface(values, stepped=first.surface.stepped), knots, first.squash)


def without_nuisances(tables: Sequence[QuantileTable], problem: Problem) -> TableNull:
    return TableNull([worst_case(tables, problem)] if problem.nuisances else tables)
