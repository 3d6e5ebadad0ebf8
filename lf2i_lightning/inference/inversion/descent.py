"""Newton's method without derivatives, for many starts at once.

A point carries a frame F, whose columns span an ellipsoid. Differences on a stencil in it give the
gradient and Hessian, and then F is reshaped by H^(−1/2). So a thin, slanted valley soon looks
round, whatever the units of T.
"""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from lf2i_lightning.inference.inversion.search import Objective

_TURNS = 12
_STEPS = torch.tensor([2, 1, 0.4, 0.1], dtype=torch.float64)[:, None]
#: No step is longer than this many frames.
_TRUST = 30


@dataclass(frozen=True)
class Quadratic:
    """An objective near some points, along the Hessian's `axes`, in units of their `frame`."""

    frame: Tensor
    axes: Tensor
    slopes: Tensor
    curvatures: Tensor
    #: The points of the stencil, and the objective there.
    points: Tensor
    values: Tensor

    @classmethod
    def near(cls, objective: Objective, rows: Tensor, centre: Tensor, frame: Tensor) -> "Quadratic":
        """A negative curvature counts as positive, so that the least value lies downhill."""
        size, frame = centre.shape[1], bounded(frame, 0.35)  # so that the stencil fits the cube
        offsets = _stencil(size) @ frame.mT
        reach = offsets.abs().amax(1)
        middle = centre.clamp(reach, 1 - reach)
        points = middle[:, None] + offsets
        values = objective(rows, points)
        ahead, behind, across = (values[:, 1:] - values[:, :1]).tensor_split([size, 2 * size], 1)
        first, second = torch.triu_indices(size, size, 1)
        hessian = torch.diag_embed(ahead + behind)
        mixed = across - ahead[:, first] - ahead[:, second]
        hessian[:, first, second] = hessian[:, second, first] = mixed
        shift = torch.linalg.solve_ex(frame, centre - middle)[0]
        gradient = (ahead - behind) / 2 + _times(hessian, shift)
        curvatures, axes = torch.linalg.eigh(hessian)
        least = gradient.norm(dim=1, keepdim=True) / _TRUST + 1e-30
        return cls(
            frame, axes, _times(axes.mT, gradient), curvatures.abs().maximum(least), points, values
        )

    @property
    def depth(self) -> Tensor:
        """How far the least value lies below the centre's, `(A, 1)`."""
        return (self.slopes.square() / self.curvatures).sum(1, keepdim=True) / 2

    def contour(self, height: Tensor, least: float, most: float) -> Tensor:
        """The frame that rises by `height`, with each axis scaled by `least` to `most`."""
        scales = (2 * height / self.curvatures).sqrt().clamp(least, most)
        return self.frame @ (self.axes * scales[:, None]) @ self.axes.mT

    def step(self, centre: Tensor) -> Tensor:
        """To the least value in the cube: an axis on which it would leave is held at the face."""
        inverse = self.axes.mT @ torch.linalg.inv_ex(self.frame)[0]
        gradient = _times(inverse.mT, self.slopes)
        hessian = inverse.mT @ (self.curvatures[..., None] * inverse)
        step = -_times(self.frame @ self.axes, self.slopes / self.curvatures)
        held, identity = torch.zeros_like(step, dtype=torch.bool), torch.eye(step.shape[1])
        for _ in range(3):
            within = step.clamp(-centre, 1 - centre)
            if not (leaves := ~held & (within != step)).any():
                break
            held |= leaves
            system = hessian.where(~held[..., None], identity), (-gradient).where(~held, within)
            step = torch.linalg.solve_ex(*system)[0].where(leaves.any(1, keepdim=True), step)
        return step.nan_to_num(0, 0, 0)


def descend(
    objective: Objective,
    rows: Tensor,
    starts: Tensor,
    values: Tensor,
    spacing: float,
    to_zero: bool = False,
) -> tuple[Tensor, Tensor]:
    """Local minima near `starts` `(A, d)`, and the values there.

    With `to_zero`, a descent ends once it is not positive, or has no hope of that.
    """
    points, first, values = starts.clone(), values, values.clone()
    active = (values > 0).nonzero()[:, 0] if to_zero else torch.arange(len(rows))
    frame = spacing * torch.eye(starts.shape[1], dtype=torch.float64).expand(len(active), -1, -1)
    for _ in range(_TURNS):
        if not active.numel() * starts.shape[1]:
            break
        centre, before = points[active], values[active]
        model = Quadratic.near(objective, rows[active], centre, frame)
        step = model.step(centre)
        line = (centre[:, None] + _STEPS * step[:, None]).clamp(0, 1)
        tried = torch.cat([before[:, None], objective(rows[active], line), model.values], 1)
        after, best = tried.min(1)
        trials = torch.cat([centre[:, None], line, model.points], 1)
        points[active], values[active] = trials[torch.arange(len(best)), best], after

        small = 0.02 * after if to_zero else 1e-3 * (first[active] - after).clamp(max=1)
        # Where the step gains nothing, only a smaller stencil tells a minimum from a narrow dip.
        rise = (model.values.amax(1) - after).abs()
        stalled = before - after <= small
        done = stalled & ((model.depth[:, 0] <= small) | (rise <= 10 * small))
        done |= (step.abs().amax(1) < 1e-9) | (to_zero & (after <= 0))
        gain = (before - after).minimum(model.depth[:, 0])
        frame = model.contour(0.03 * gain[:, None], 0.15, 4)[~done]
        active = active[~done]
    return points, values


def bounded(frame: Tensor, longest: float) -> Tensor:
    """The same ellipsoid, with no axis longer than that, or too short for rounding."""
    axes, lengths, _ = torch.linalg.svd(frame)
    return (axes * lengths.clamp(1e-10, longest)[:, None]) @ axes.mT


@cache
def _stencil(size: int) -> Tensor:
    unit, (first, second) = torch.eye(size, dtype=torch.float64), torch.triu_indices(size, size, 1)
    return torch.cat([0 * unit[:1], unit, -unit, unit[first] + unit[second]])


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices * vectors[:, None]).sum(2)
