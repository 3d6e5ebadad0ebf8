"""An emulation with its correction, and how two of them are compared."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.calibrators.base import Coordinates
from lf2i_lightning.calibrators.emulated.correction import Correction, correct, read_at
from lf2i_lightning.calibrators.emulated.emulation import Emulation
from lf2i_lightning.calibrators.emulated.views import View
from lf2i_lightning.calibrators.nulls.quantiles import QuantileTable
from lf2i_lightning.calibrators.nulls.surfaces import GridSurface
from lf2i_lightning.calibrators.problem import Sample


@dataclass(frozen=True)
class Candidate:
    view: View
    emulation: Emulation
    held: Sample
    correction: Correction

    @classmethod
    def of(cls, view: View, emulation: Emulation, held: Sample) -> "Candidate":
        points = view.problem.points(held)
        # A mixture is seldom the exact law of T, so its pooled departures are taken as real.
        trust = 2.0 if view.field else 1.0
        correction = correct(points, emulation.scores(held, points), emulation.nodes.points, trust)
        return cls(view, emulation, held, correction)

    def at_nodes(self, z: np.ndarray, margin: np.ndarray | float = 0.0) -> Tensor:
        """The corrected scores at `z`, `(nodes, len(z))`. `margin` has one for each knot."""
        knots, quantiles = self.correction.knots, self.correction.quantiles
        return torch.from_numpy(read_at(knots, read_at(knots, quantiles, knots + margin), z))

    def table(self, margin: np.ndarray | float = 0.0) -> QuantileTable:
        knots, nodes = self.correction.knots, self.emulation.nodes
        values = self.at_nodes(knots, margin)
        if nodes.axes is None and (values == values[0]).all():
            return QuantileTable(GridSurface([], values[:1].float()), torch.from_numpy(knots))
        return QuantileTable(nodes.surface(values), torch.from_numpy(knots))

    @cached_property
    def plain_table(self) -> QuantileTable:
        return self.table()

    def thresholds(self, z: Tensor, at: Coordinates) -> Tensor:
        """Critical values of T, at the true nuisances."""
        value = self.emulation.table.quantile(self.plain_table.quantile(z, at), at)
        return value if self.emulation.pivot is None else self.emulation.pivot.quantile(value, at)

    def beats(self, other: "Candidate", by: float) -> bool:
        """In held-out pinball loss: clearly, and by more than an error of `by` in z would cost.

        The loss is proper on any rising scale of T. On that of the two laws' mean normal score,
        every θ counts alike, and a wild tail for no more than the coverage that it costs.
        """
        sample = self.held[:50_000]
        at = self.view.problem.points(sample)[..., None].unbind(1)
        z = torch.tensor([0.0, 0.5, 0.9, 1.3, 1.65, 2.0], dtype=torch.float64)
        laws = [each.emulation.pivot or each.emulation.table for each in (self, other)]

        def scaled(value: Tensor) -> Tensor:
            first, second = (law.normal_score(value, at).clamp(-3, 3.5) for law in laws)
            return (first + second) / 2

        y, level = scaled(sample.value[:, None]), torch.special.ndtr(z)
        own, theirs = (y - scaled(each.thresholds(z, at)) for each in (self, other))
        gain = theirs * (level - (theirs < 0).double()) - own * (level - (own < 0).double())
        gain = (gain * (z.square() / 2).exp()).sum(1)
        return bool(gain.mean() > 1.2 * by**2 + 2 * gain.std() / len(gain) ** 0.5)
