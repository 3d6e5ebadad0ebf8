"""The margin T(x; θ) − C(θ) of some observations, at any θ of one stratum."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.calibrators.base import Null
from lf2i_lightning.calibrators.problem import continuous
from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.space import Space
from lf2i_lightning.inference.inversion.intervals import intervals
from lf2i_lightning.inference.inversion.nested_sampling import Guide, nested_sampling
from lf2i_lightning.inference.inversion.regions import regions
from lf2i_lightning.inference.inversion.search import Pieces, single_point
from lf2i_lightning.protocols import Statistic
from lf2i_lightning.statistics.summaries import Summaries, rows_per_chunk

HUGE = 1e30
_GUIDES = 1024
_NODES, _RAGGED_NODES = 97, 2049


def scores_per_set(dimensions: int) -> int:
    """Roughly how often a search evaluates the statistic."""
    return {0: 1, 1: 130, 2: 4000, 3: 40_000}.get(dimensions, 7000 * dimensions)


class AcceptanceRegion:
    """Where T ≤ C. `space` is that of interest, with its categorical axes set to `categories`."""

    def __init__(
        self,
        statistic: Statistic,
        space: Space,
        categories: tuple[int, ...],
        null: Null,
        summaries: Summaries,
        conditions: Tensor,
    ) -> None:
        self.statistic, self.space, self.null = statistic, space, null
        self.summary, self.context, self.conditions = (
            summaries.summary,
            null.context(summaries),
            conditions,
        )
        self.columns = continuous(space, space.names)
        self._categories = space.columns(list(space.categories)), categories
        #: Whether a search has met accepted points beyond a learned support.
        self.spills = torch.zeros(len(summaries), dtype=torch.bool)

    def theta(self, points: Tensor) -> Tensor:
        cube = np.zeros((*points.shape[:-1], len(self.space.names)))
        cube[..., self.columns] = points.numpy()
        theta = self.space.from_cube(cube)
        theta[..., self._categories[0]] = self._categories[1]
        return torch.from_numpy(theta)

    def volume(self, lower: Tensor, upper: Tensor) -> Tensor:
        """The physical size of boxes of the cube."""
        return (self.theta(upper) - self.theta(lower))[..., self.columns].prod(-1)

    def value(self, rows: Tensor, points: Tensor) -> Tensor:
        """T, as an `Objective`. It is taken just inside the faces, on which it may be undefined."""
        theta = self.theta(points.clamp(1e-9, 1 - 1e-9))
        step = 4 * rows_per_chunk(self.summary.shape[1]) // points.shape[1]
        values = [
            self.statistic.score(
                self.summary[rows[part], None], theta[part] if len(theta) > 1 else theta
            )
            for part in chunks(len(rows), step)
        ]
        return torch.cat(values).double().nan_to_num(HUGE, HUGE, -HUGE)

    def margin(self, z: Tensor, rows: Tensor, points: Tensor) -> Tensor:
        """T less its critical value, made positive outside the space."""
        at = [*points.unbind(2), *self.conditions[rows, None].unbind(2)]
        critical = self.null.critical_value(z, at, self.context[rows, None])
        margin = self.value(rows, points) - critical.clamp(-HUGE, 2 * HUGE)
        if self.space.support is None:
            return margin
        if len(points) == 1:
            outside = (margin <= 0) & ~self._holds(points[0])
        else:
            outside = margin <= 0
            outside[outside.clone()] = ~self._holds(points[outside])
        self.spills[rows[outside.any(1)]] = True
        return (1e-9 - margin).where(outside, margin)

    def search(self, z: Tensor, seeds: Tensor) -> Pieces:
        """The sets at the level Φ(`z`), given a point `(N, d)` likely to be in each."""

        def margin(rows: Tensor, points: Tensor) -> Tensor:
            return self.margin(z, rows, points)

        self.spills[:] = False
        match len(self.columns):
            case 0:
                return single_point(margin, len(seeds))
            case 1:
                return intervals(
                    margin, self.volume, seeds, _RAGGED_NODES if self.null.ragged else _NODES
                )
            case 2 | 3:
                smooth = self.space.support is None and not self.null.ragged
                return regions(margin, self.volume, seeds, smooth)
        return nested_sampling(margin, self.volume, seeds, self._guide)

    @cached_property
    def _guide(self) -> Guide | None:
        theta = None if self.space.categories else self.statistic.likely(self.summary, _GUIDES)
        if theta is None:
            return None
        points = torch.from_numpy(self.space.to_cube(theta.numpy()))
        return points, self.value(torch.arange(len(points)), points).exp() / _GUIDES

    def _holds(self, points: Tensor) -> Tensor:
        return torch.from_numpy(np.asarray(self.space.holds(self.theta(points).numpy())))
