"""A first look at T all over the cube, so that no mode goes unseen. All levels share it."""

from functools import cached_property, lru_cache

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import pad

from lf2i_lightning.core.designs import with_faces
from lf2i_lightning.core.limits import MAX_PARAMETERS
from lf2i_lightning.inference.inversion.acceptance import AcceptanceRegion
from lf2i_lightning.inference.inversion.descent import descend
from lf2i_lightning.inference.inversion.search import Witnesses, are_enough
from lf2i_lightning.inference.inversion.slices import Slices
from lf2i_lightning.protocols import Statistic

# Up to a number of axes: the least and most points to spread over the cube; the microseconds that
# they may take; the draws from an estimator that has a density; and descents on mere suspicion.
_EFFORT = {
    1: (0, 2048, 1000, 128, 0),
    3: (512, 4096, 2100, 256, 12),
    7: (1024, 32768, 16400, 1024, 48),
    MAX_PARAMETERS: (1024, 4096, 16400, 1024, 4),
}
_NODES, _RAGGED_NODES = 97, 2049
_DIPS, _SPREAD_WITNESSES = 48, 96


def surveyed(statistic: Statistic, slices: Slices) -> tuple[int, int, int]:
    """Each slice's spread points, draws and descents on suspicion. Cheap statistics get more."""
    if not (size := len(slices.searched)):
        return 1, 0, 0
    least, most, microseconds, draws, suspects = _EFFORT[min(up for up in _EFFORT if up >= size)]
    if statistic.unimodal or statistic.has_draws:
        return least, draws * statistic.has_draws, 0
    affordable = microseconds / statistic.score_cost / max(1, len(slices) / 8)
    return int(np.clip(affordable, least, most)), 0, int(suspects * min(1, affordable / most))


class Survey:
    def __init__(self, region: AcceptanceRegion) -> None:
        self.region, self.rows = region, torch.arange(region.count)
        self._spread, self._draws, self._suspects = surveyed(region.statistic, region.slices)
        self._nodes = _RAGGED_NODES if region.null.ragged else _NODES

    def best_fit(self) -> tuple[Tensor, Tensor]:
        """Where T is least in each slice, and its value there."""
        points, values = self._everywhere
        value, index = values.min(1)
        start = points.expand(len(index), -1, -1)[self.rows, index]
        return descend(self.region.value, self.rows, start, value, self._spacing)

    @cached_property
    def lines(self) -> list[tuple[Tensor, Tensor]]:
        """For one axis: rows, and their nodes. Where T has several modes, each turn adds some."""
        several, found, grid = torch.zeros_like(self.rows, dtype=torch.bool), [], self._coarse()
        if self._draws or self._points.shape[1] > self._nodes:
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
                nodes = torch.cat([grid[..., 0].expand(len(chosen), -1), more.values], 1)
                found.append((self.rows[several], _distinct(nodes)[..., None]))
        return [*found, (self.rows[~several], grid)]

    def witnesses(self, z: Tensor, seeds: Tensor) -> Witnesses:
        """Accepted points: the draws, some spread ones, and one in each dip that reaches zero."""
        region, rows = self.region, self.rows

        def margin(rows: Tensor, points: Tensor, value: Tensor | None = None) -> Tensor:
            return region.margin(z, rows, points, value, unbroken=True)

        values = margin(rows, self._points, self._values)
        inside, (is_dip, sag) = values <= 0, self._dips(values.float())
        shown = inside & (is_dip | (inside.cumsum(1) <= _SPREAD_WITNESSES))
        found = Witnesses.among(rows, self._points, values.where(shown, 1))

        dips = min(4 if region.statistic.unimodal else _DIPS, 1500 // region.dimensions**2 + 8)
        ranks = (values, is_dip & ~inside, dips), (sag, ~is_dip & ~inside, self._suspects)
        owner, index = map(torch.cat, zip(*(_lowest(*each) for each in ranks), strict=True))
        starts, depth = self._points[0, index], values[owner, index]
        for axis in region.slices.periodic.nonzero()[:, 0]:  # a set may go on across the seam
            across = seeds.index_copy(1, axis[None], (seeds[:, axis, None] < 0.5).double())
            owner, starts = torch.cat([owner, rows]), torch.cat([starts, across])
            depth = torch.cat([depth, margin(rows, across[:, None])[:, 0]])
        ends, depth = descend(margin, owner, starts, depth, self._spacing, to_zero=True)
        found += Witnesses.among(owner, ends[:, None], depth[:, None])
        found += Witnesses.among(rows, seeds[:, None], margin(rows, seeds[:, None]))
        if self._draws:
            found += Witnesses.among(rows, self._drawn[0], margin(rows, *self._drawn))
        if not region.space.is_constrained or not len(found.owner):
            return found
        points = region.slices.points(region.theta(found.owner, found.points[:, None]))
        return Witnesses.among(found.owner, points, region.margin(z, found.owner, points))

    def sampled_size(self, z: Tensor) -> Tensor:
        """E[1{θ ∈ set} / p(θ)] over the draws; NaN where there are not enough of them."""
        if not self._draws or self.region.dimensions < len(self.region.space.names):
            return torch.full((len(self.rows),), torch.nan, dtype=torch.float64)
        inside = self.region.margin(z, self.rows, *self._drawn) <= 0
        volumes = self._volumes.where(inside, 0)
        return volumes.sum(1).where(are_enough(volumes), torch.nan)

    def _coarse(self) -> Tensor:
        """Even nodes, and those on each side of a constraint's borders."""
        grid, region = _grid(self._nodes), self.region
        if not region.space.is_constrained:
            return grid
        fine = _grid(_RAGGED_NODES)
        changes = pad(region.admits(self.rows[: len(region.slices)], fine).diff().any(0), (1, 1))
        return torch.cat([grid[0], fine[0, changes[1:] | changes[:-1]]]).unique()[None, :, None]

    def _dips(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Which spread points are below their neighbours, and how far each sags below their plane.

        A narrow mode on the slope of a broad one shows by its sag long before it makes a dip.
        """
        values = values.T.contiguous()
        lowest, sag = torch.full_like(values, torch.inf), torch.zeros_like(values)
        for others, weights in zip(*_neighbours(self._spread, self.region.dimensions), strict=True):
            step = values[others] - values
            lowest.clamp_(max=step)
            if self._suspects:
                sag.addcmul_(step, weights[:, None], value=-1)
        return ((lowest >= 0) & (values < values.amax(0))).T, sag.T

    @property
    def _spacing(self) -> float:
        return 0.3 * self._points.shape[1] ** (-1 / max(self.region.dimensions, 1))

    @cached_property
    def _points(self) -> Tensor:
        if self.region.dimensions != 1:
            return _spread(self._spread, self.region.dimensions)
        cells = self._nodes - 1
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

    @cached_property
    def _volumes(self) -> Tensor:
        """The physical size that each draw stands for."""
        region = self.region
        theta = torch.from_numpy(region.theta(self.rows, self._drawn[0]))
        density = region.statistic.likely_log_density(region.summary[:, None], theta)
        return (-density.double()).exp() / self._draws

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


@lru_cache(8)
def _spread(count: int, dimensions: int) -> Tensor:
    return torch.from_numpy(with_faces(count, dimensions, seed=0, share=0.05))[None]


@lru_cache(8)
def _neighbours(count: int, dimensions: int) -> tuple[Tensor, Tensor]:
    """`(neighbours, count)`: the spread points nearest to each, and weights for their plane there.

    Those are scaled so that a round bowl sags alike everywhere.
    """
    points, ranks = _spread(count, dimensions)[0], range(2, 4 + 2 * dimensions)
    nearest = torch.from_numpy(KDTree(points).query(points, [*ranks], eps=dimensions // 4)[1])
    offsets = points[nearest] - points[:, None]
    design, identity = pad(offsets, (1, 0), value=1), torch.eye(dimensions + 1)
    weights = torch.linalg.solve(design.mT @ design + 1e-9 * identity, design.mT)[:, 0]
    bowl = (weights * offsets.square().sum(2)).sum(1, keepdim=True)
    return nearest.T.contiguous(), (weights / bowl.maximum(bowl.median() / 2)).T.float()


def _lowest(values: Tensor, among: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The rows and columns of up to `count` in each row."""
    least, column = values.where(among, torch.inf).topk(count, largest=False)
    return least.isfinite().nonzero()[:, 0], column[least.isfinite()]
