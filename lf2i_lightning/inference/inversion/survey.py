"""A first look at T all over the cube, so that no mode goes unseen. All levels share it."""

from functools import cache, cached_property

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import pad

from lf2i_lightning.core.designs import with_faces
from lf2i_lightning.inference.inversion.acceptance import AcceptanceRegion
from lf2i_lightning.inference.inversion.descent import descend
from lf2i_lightning.inference.inversion.nested_sampling import Guide
from lf2i_lightning.inference.inversion.search import Witnesses
from lf2i_lightning.inference.inversion.slices import Slices
from lf2i_lightning.protocols import Statistic

# By the number of axes, from one to four or more: the least and most points spread over the cube;
# the microseconds that they may take; and the draws from an estimator that has a density.
_EFFORT = (
    (0, 2048, 1000, 128),
    (512, 4096, 2100, 256),
    (512, 4096, 2100, 256),
    (1024, 16384, 8200, 1024),
)
_NODES, _RAGGED_NODES = 97, 2049
_DESCENTS, _SPREAD_WITNESSES = 48, 96


def surveyed(statistic: Statistic, slices: Slices) -> tuple[int, int]:
    """How many spread points and how many draws each slice gets. Cheap statistics get more."""
    if not slices.searched:
        return 1, 0
    least, most, microseconds, draws = _EFFORT[min(len(slices.searched), len(_EFFORT)) - 1]
    if statistic.unimodal or statistic.has_draws:
        return least, draws * statistic.has_draws
    affordable = microseconds / statistic.score_cost / max(1, len(slices) / 8)
    return int(np.clip(affordable, least, most)), 0


class Survey:
    def __init__(self, region: AcceptanceRegion) -> None:
        self.region, self.rows = region, torch.arange(region.count)
        self._spread, self._draws = surveyed(region.statistic, region.slices)
        fine = region.null.ragged or region.space.is_constrained
        #: For one axis: the nodes that suffice where T has a single mode.
        self.grid = _grid(_RAGGED_NODES if fine else _NODES)

    def best_fit(self) -> tuple[Tensor, Tensor]:
        """Where T is least in each slice, and its value there."""
        points, values = self._everywhere
        value, index = values.min(1)
        start = points.expand(len(index), -1, -1)[self.rows, index]
        return descend(self.region.value, self.rows, start, value, self._spacing)

    @cached_property
    def lines(self) -> list[tuple[Tensor, Tensor]]:
        """For one axis: rows, and their nodes. Where T has several modes, each turn adds some."""
        several, found = torch.zeros_like(self.rows, dtype=torch.bool), []
        if self._draws or self._points.shape[1] > self.grid.shape[1]:
            points, values = self._everywhere
            points = points[..., 0].expand_as(values)
            if self._draws:
                points, order = points.sort(1)
                values = values.gather(1, order)
            steps = values.diff()
            falling = torch.arange(steps.shape[1]) < values.argmin(1, True)
            several = (steps.where(falling, -steps) > 1e-4 * (1 + values[:, 1:].abs())).any(1)
            if several.any():
                turns = pad((steps[several] < 0).diff(), (2, 2))
                chosen = turns[:, :-2] | turns[:, 1:-1] | turns[:, 2:]
                more = (
                    points[several].where(chosen, 1).topk(int(chosen.sum(1).max()), largest=False)
                )
                nodes = torch.cat([self.grid[..., 0].expand(len(chosen), -1), more.values], 1)
                found.append((self.rows[several], _distinct(nodes)[..., None]))
        return [*found, (self.rows[~several], self.grid)]

    def witnesses(self, z: Tensor, seeds: Tensor) -> Witnesses:
        """Accepted points: the draws, some spread ones, and one in each dip that reaches zero."""
        region, rows = self.region, self.rows

        def margin(rows: Tensor, points: Tensor, value: Tensor | None = None) -> Tensor:
            return region.margin(z, rows, points, value, unbroken=True)

        values = margin(rows, self._points, self._values)
        around = values.float()
        nearby = _neighbours(self._spread, region.dimensions)
        lowest = around[:, nearby[0]]
        for others in nearby[1:]:
            lowest = lowest.minimum(around[:, others])
        inside = values <= 0
        is_dip = (around <= lowest) & (around < around.amax(1, keepdim=True))
        shown = inside & (is_dip | (inside.cumsum(1) <= _SPREAD_WITNESSES))
        found = Witnesses.among(rows, self._points, values.where(shown, 1))

        count = min(_DESCENTS, 1500 // region.dimensions**2 + 8)
        depth, index = values.where(is_dip & ~inside, torch.inf).topk(count, largest=False)
        owner, column = depth.isfinite().nonzero().unbind(1)
        starts = self._points[0, index[owner, column]], depth[owner, column]
        ends, depth = descend(margin, owner, *starts, self._spacing, to_zero=True)
        found += Witnesses.among(owner, ends[:, None], depth[:, None])
        found += Witnesses.among(rows, seeds[:, None], margin(rows, seeds[:, None]))
        if self._draws:
            found += Witnesses.among(rows, self._drawn[0], margin(rows, *self._drawn))
        if not region.space.is_constrained or not len(found.owner):
            return found
        points = region.slices.points(region.theta(found.owner, found.points[:, None]))
        return Witnesses.among(found.owner, points, region.margin(z, found.owner, points))

    def guide(self, rows: Tensor) -> Guide | None:
        if not self._draws or self.region.dimensions < len(self.region.space.names):
            return None
        return self._drawn[0][rows], self._drawn[1][rows].exp() / self._draws

    @property
    def _spacing(self) -> float:
        return 0.3 * self._points.shape[1] ** (-1 / max(self.region.dimensions, 1))

    @cached_property
    def _points(self) -> Tensor:
        if self.region.dimensions != 1:
            return _spread(self._spread, self.region.dimensions)
        cells = self.grid.shape[1] - 1
        return _grid(cells * max(1, self._spread // cells) + 1)

    @cached_property
    def _values(self) -> Tensor:
        return self.region.value(self.rows, self._points)

    @cached_property
    def _drawn(self) -> tuple[Tensor, Tensor]:
        """The estimator's draws, which know of modes too narrow for any grid, and T there."""
        region = self.region
        theta = region.statistic.likely(region.summary, self._draws)
        points = region.slices.points(theta.numpy()).repeat_interleave(len(region.slices), 0)
        points = points.nan_to_num(0.5)
        return points, region.value(self.rows, points)

    @property
    def _everywhere(self) -> tuple[Tensor, Tensor]:
        if not self._draws:
            return self._points, self._values
        points = torch.cat([self._points.expand(len(self.rows), -1, -1), self._drawn[0]], 1)
        return points, torch.cat([self._values, self._drawn[1]], 1)


def _distinct(nodes: Tensor) -> Tensor:
    """Each row in order, with 1 in place of any repeat."""
    nodes = nodes.sort(1).values
    return nodes.masked_fill(pad(nodes.diff() < 1e-12, (1, 0)), 1).sort(1).values


def _grid(nodes: int) -> Tensor:
    return torch.linspace(0, 1, nodes, dtype=torch.float64)[None, :, None]


@cache
def _spread(count: int, dimensions: int) -> Tensor:
    return torch.from_numpy(with_faces(count, dimensions, seed=0, share=0.05))[None]


@cache
def _neighbours(count: int, dimensions: int) -> Tensor:
    """`(neighbours, count)`: the spread points nearest to each."""
    points = _spread(count, dimensions)[0].numpy()
    ranks = list(range(2, 4 + 2 * min(dimensions, 5)))
    return torch.from_numpy(KDTree(points).query(points, ranks, eps=dimensions // 8)[1].T.copy())
