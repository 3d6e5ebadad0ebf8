"""A null distribution made of quantile tables, and the worst case of one over nuisances."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtri

from lf2i_lightning.calibrators.base import Coordinates, Null
from lf2i_lightning.calibrators.nulls.profile import Profile
from lf2i_lightning.calibrators.nulls.quantiles import QuantileTable, Squash
from lf2i_lightning.calibrators.nulls.surfaces import GridSurface, Nodes
from lf2i_lightning.calibrators.problem import Problem
from lf2i_lightning.core.batching import chunks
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

    def normal_score(self, value: Tensor, at: Coordinates, context: Tensor) -> Tensor:
        for table, points in self._stages(at, context):
            value = table.normal_score(value, points)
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


def worst_case(tables: Sequence[QuantileTable], nodes: Nodes, problem: Problem) -> QuantileTable:
    """The chain's largest quantiles over the nuisances, at each value of the other axes."""
    first, known = tables[0], problem.known
    if nodes.axes is None:
        outer = Nodes.about(min(1024, 65**known), known)
        inner = Nodes.about(min(512, 12 ** len(problem.nuisances)), len(problem.nuisances))
    else:
        outer, inner = Nodes.on(nodes.axes[:known]), Nodes.on(nodes.axes[known:])
    largest = []
    for rows in chunks(len(outer), 4096 // len(inner)):
        count = rows.stop - rows.start
        points = torch.cat(
            [outer.points[rows].repeat_interleave(len(inner), 0), inner.points.repeat(count, 1)], 1
        )
        at = points[..., None].unbind(1)
        value = first.scaled(TableNull(tables).critical_value(first.knots, at, points), at)
        value = value.reshape(count, len(inner), -1)
        held = torch.from_numpy(problem.space.holds(problem.theta_at(points))).reshape(count, -1)
        held |= ~held.any(1, keepdim=True)
        largest.append(value.masked_fill(~held[..., None], -torch.inf).amax(1))
    surface = outer.surface(torch.cat(largest), stepped=first.surface.stepped)
    return QuantileTable(surface, first.knots, first.squash, first.fringe)


def without_nuisances(tables: Sequence[QuantileTable], nodes: Nodes, problem: Problem) -> TableNull:
    return TableNull([worst_case(tables, nodes, problem)] if problem.nuisances else tables)
