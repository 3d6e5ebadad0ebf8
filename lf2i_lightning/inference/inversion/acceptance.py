"""The margin T(x; θ) − C(θ) of some observations, at any θ of one stratum."""

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.calibrators.base import Null
from lf2i_lightning.core.batching import chunks
from lf2i_lightning.inference.inversion.search import JUMP
from lf2i_lightning.inference.inversion.slices import Slices
from lf2i_lightning.protocols import Statistic
from lf2i_lightning.statistics.summaries import Summaries, rows_per_chunk

HUGE = 1e30


class AcceptanceRegion:
    """Where T ≤ C. `rows` and `points` are those of `slices`.

    Neither T nor C is read outside a constraint: a θ inside stands in.
    """

    def __init__(
        self,
        statistic: Statistic,
        slices: Slices,
        null: Null,
        summaries: Summaries,
        conditions: Tensor,
    ) -> None:
        self.statistic, self.slices, self.space, self.null = statistic, slices, slices.space, null
        self.summary, self.context, self.conditions = (
            summaries.summary,
            null.context(summaries),
            conditions,
        )
        self.count, self.dimensions = len(summaries) * len(slices), len(slices.searched)
        #: How often T has been evaluated.
        self.scores = 0
        #: Whether a search has met accepted points at the border of a constraint or a support.
        self.spills = torch.zeros(len(summaries), dtype=torch.bool)

    def theta(self, rows: Tensor, points: Tensor) -> np.ndarray:
        theta = self.slices.theta(rows, points)
        return self.slices.admitted(theta)[0] if self.space.is_constrained else theta

    def value(self, rows: Tensor, points: Tensor) -> Tensor:
        """T, as an `Objective`."""
        return self._score(rows, self.theta(rows, _off_faces(points)))

    def margin(
        self,
        z: Tensor,
        rows: Tensor,
        points: Tensor,
        value: Tensor | None = None,
        unbroken: bool = False,
    ) -> Tensor:
        """T (`value`, if known) less its critical value at the level Φ(`z`).

        It is made positive outside a support and, unless `unbroken`, outside a constraint.
        """
        theta, held = self.slices.theta(rows, _off_faces(points)), None
        own, at = rows // len(self.slices), points
        if self.space.is_constrained:
            # T on the border only serves to tell whether a set reaches it.
            near = (unbroken | ~self.spills[own, None]).numpy()
            theta, held = self.slices.admitted(theta, near if len(theta) > 1 else near.any())
        if self.space.integer or held is not None:
            at = torch.from_numpy(self.space.to_cube(theta)[..., self.slices.axes])
        coordinates = [*at.unbind(2), *self.conditions[own, None].unbind(2)]
        critical = self.null.critical_value(z, coordinates, self.context[own, None])
        value = self._score(rows, theta) if value is None else value
        margin = value - critical.clamp(-HUGE, 2 * HUGE)
        if held is None and self.space.support is None:
            return margin
        accepted = margin <= 0
        unlabelled = self._beyond_support(theta, accepted)
        forbidden = torch.tensor(False) if held is None else ~torch.from_numpy(held)
        self.spills[own[(accepted & forbidden | unlabelled).any(1)]] = True
        margin = (1e-9 - margin).where(unlabelled, margin)
        return margin if unbroken else margin.where(~forbidden, JUMP * (1 + points.sum(2)))

    def admits(self, rows: Tensor, points: Tensor) -> Tensor:
        """Which points meet the constraint."""
        theta = self.slices.theta(rows, _off_faces(points))
        held = self.space.admits(theta.reshape(-1, theta.shape[-1]))
        return torch.from_numpy(held).view(theta.shape[:-1])

    def _score(self, rows: Tensor, theta: np.ndarray) -> Tensor:
        own, at = rows // len(self.slices), torch.from_numpy(theta)
        self.scores += len(rows) * theta.shape[1]
        step = 4 * rows_per_chunk(self.summary.shape[1]) // theta.shape[1]
        values = [
            self.statistic.score(self.summary[own[part], None], at[part] if len(at) > 1 else at)
            for part in chunks(len(rows), step)
        ]
        return torch.cat(values).double().nan_to_num(HUGE, HUGE, -HUGE)

    def _beyond_support(self, theta: np.ndarray, accepted: Tensor) -> Tensor:
        beyond = torch.zeros_like(accepted)
        if (support := self.space.support) is None:
            return beyond
        if len(theta) == 1:
            return accepted & ~torch.from_numpy(support.holds(self.space.to_unit(theta[0])))
        held = support.holds(self.space.to_unit(theta[accepted.numpy()]))
        return beyond.masked_scatter_(accepted, ~torch.from_numpy(held))


def _off_faces(points: Tensor) -> Tensor:
    """T may be undefined on a face."""
    return points.clamp(1e-9, 1 - 1e-9)
