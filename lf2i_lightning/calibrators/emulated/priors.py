"""Normal priors on a `QuantileNetwork`'s weights, in groups whose widths the evidence sets."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from lf2i_lightning.calibrators.bends import Bends
from lf2i_lightning.calibrators.nulls.network import QuantileNetwork

_FIXED = -1


@dataclass(frozen=True)
class WeightPrior:
    """For each weight: where it starts, its mean, its usual size, and its group.

    A group's widths are its weights' usual sizes times one factor, which is 1 in group 0.
    """

    start: Tensor
    mean: Tensor
    size: Tensor
    group: Tensor

    @classmethod
    def of(
        cls,
        shape: tuple[int, ...],
        size: Tensor | float,
        group: Tensor | int = _FIXED,
        start: Tensor | float = 0.0,
        mean: Tensor | float = 0.0,
    ) -> "WeightPrior":
        """Of one block, whose groups are numbered from 0."""
        *values, groups = (
            torch.as_tensor(each).expand(shape).flatten() for each in (start, mean, size, group)
        )
        return cls(*(each.double() for each in values), groups + 1)  # type: ignore[call-arg]

    def __add__(self, other: "WeightPrior") -> "WeightPrior":
        """Those weights after these, in groups of their own."""
        later = other.group + self.group.max() * (other.group > 0)
        others = (other.start, other.mean, other.size, later)
        own = (getattr(self, field.name) for field in fields(self))
        return WeightPrior(*map(torch.cat, zip(own, others, strict=True)))


def trend_prior(network: QuantileNetwork, heights: Tensor | float = 0.0) -> WeightPrior:
    """Each input and each output has its own group, so one that tells nothing is switched off.

    Any teeth start at `heights`.
    """
    shapes = network.trend_shapes
    (width, inputs), outputs = shapes["inner"], torch.arange(shapes["outer"][0])[:, None]
    slopes = 1.4 * (0.5 + torch.rand(width, 1))
    directions = torch.nn.functional.normalize(torch.randn(width, inputs))
    kinks = slopes[:, 0] * torch.linspace(-1.4, 1.4, width)
    return (
        WeightPrior.of(shapes["warp"], 2.0)
        + WeightPrior.of(shapes["inner"], 2.0, torch.arange(inputs), start=slopes * directions)
        + WeightPrior.of(shapes["bias"], 2.0, 0, start=kinks, mean=kinks)
        + WeightPrior.of(shapes["outer"], 0.6, outputs)
        + WeightPrior.of(shapes["linear"], 0.6, outputs)
        + WeightPrior.of(shapes["constant"], 0.3, 0)
        + WeightPrior.of(shapes["teeth"], 1.0, 0, start=heights)
    )


def window_prior(network: QuantileNetwork, start: Bends) -> WeightPrior:
    """Of a window that begins as `start`, whose sharpness sets the sizes."""
    shapes, (quadratic,), (inner,) = network.window_shapes, start.quadratic, start.inner
    sharpness = 1.4 * float(torch.cat([quadratic[0, 1:], start.outer[0, 0]]).norm())
    curved = (torch.arange(quadratic.shape[1]) > network.dimensions).long()
    component = torch.arange(2)[:, None]
    # A second component that is exactly zero would stay so.
    nudge = 0.03 * sharpness * torch.randn(len(curved)) * (1 - curved) * component
    return (
        WeightPrior.of(
            shapes["quadratic"],
            sharpness * (1 - 0.7 * curved),
            2 * component + curved,
            start=quadratic + nudge,
        )
        + WeightPrior.of(shapes["inner"], 0.7, 0, start=inner, mean=inner)
        + WeightPrior.of(shapes["outer"], 0.5 * sharpness, component, start=start.outer[0])
        + WeightPrior.of(shapes["height"], 1.0, torch.arange(shapes["height"][0])[:, None])
    )
