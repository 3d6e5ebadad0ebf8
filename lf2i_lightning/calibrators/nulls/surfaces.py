"""Vector-valued functions on the unit cube, known at nodes and interpolated between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from scipy.interpolate import Akima1DInterpolator
from scipy.ndimage import maximum_filter
from torch import Tensor, nn

from lf2i_lightning.calibrators.base import Coordinates
from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.designs import lattice, with_faces
from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.networks.fitting import descend, perceptron

MAX_GRID_DIMENSIONS = 3
# Points whose activations stay in the cache.
_TILE = 2048
#: How near to a face a trend can be told from its value on it.
FACE = 2e-4
#: Reads chosen channels of a surface, at points that were located once.
Lookup = Callable[[Tensor], Tensor]


def network_inputs(points: Tensor) -> Tensor:
    """The point, and features that resolve the faces, where a scale may run to zero."""
    inside = points.clamp(0, 1)
    return torch.cat([4 * points - 2, (inside + 0.01).log() + 1, (1.01 - inside).log() + 1], -1)


class GridSurface(Saveable):
    """`values` `(nodes, channels)` on the lattice of `axes`, increasing along the channels.

    A `stepped` surface takes the largest value around a point, and not a blend: a threshold that
    fell just short of a tied value would reject all of its probability. With `nested`, a peak
    that is lifted between nodes lifts the channels above it too. With `capped`, it rises no
    further than its node's next value, which is the one that it crosses. New surfaces have both.
    """

    def __init__(
        self,
        axes: Sequence[np.ndarray],
        values: Tensor,
        stepped: bool = False,
        nested: bool = False,
        capped: bool = False,
    ) -> None:
        self.axes, self.values, self.stepped = axes, values, stepped
        self.nested, self.capped = nested, capped

    @cached_property
    def _fine(self) -> tuple[list[Tensor], Tensor]:
        """A denser lattice filled in by cubic pieces, so that linear look-ups follow curvature."""
        axes = list(self.axes)
        values = self.values.numpy().reshape(*map(len, axes), -1)
        factor = 2 if len(axes) == 3 else 3
        caps = _next_values(values) if self.stepped and self.capped else np.inf
        for i, axis in enumerate(self.axes):
            if self.stepped:
                values = np.minimum(_over_peaks(values, i), caps)
                values = np.maximum.accumulate(values, -1) if self.nested else values
                continue
            steps = np.linspace(0, len(axis) - 1, factor * (len(axis) - 1) + 1)
            axes[i] = np.interp(steps, np.arange(len(axis)), axis)
            values = Akima1DInterpolator(axis, values, axis=i, method="makima")(axes[i])
        flat = np.sort(np.ascontiguousarray(values, np.float32), -1).reshape(-1)
        return [torch.from_numpy(axis).float() for axis in axes], torch.from_numpy(flat)

    def at(self, points: Coordinates, lowest: bool = False) -> Lookup:
        """With `lowest`, a stepped surface takes the smallest value around each point."""
        axes, flat = self._fine
        if lowest and self.stepped:  # with no peak lifted
            flat = self.values.flatten()
        extreme = torch.minimum if lowest else torch.maximum
        start, strides, fractions = torch.tensor(0), [], []
        stride = len(flat)
        for axis, coordinate in zip(axes, points, strict=False):  # no axes: a constant
            stride //= len(axis)
            coordinate = coordinate.float().contiguous()
            cell = torch.bucketize(coordinate, axis[1:-1], right=True)
            fraction = (coordinate - axis.take(cell)) / axis.diff().take(cell)
            fractions.append(fraction.clamp_(0, 1))
            strides.append(stride)
            start = start + cell * stride

        def blend(index: Tensor, depth: int, offset: int) -> Tensor:
            if depth == len(axes):
                return flat[offset:].take(index)
            low = blend(index, depth + 1, offset)
            high = blend(index, depth + 1, offset + strides[depth])
            fraction = fractions[depth]
            if self.stepped:
                return extreme(low.where(fraction < 1, high), high.where(fraction > 0, low))
            return low.lerp(high, fraction)

        return lambda channel: blend(start + channel, 0, 0)


def _over_peaks(values: np.ndarray, axis: int) -> np.ndarray:
    """Lift each local maximum by one more step of the slope that led to it.

    Where two tied values cross, the threshold peaks between the nodes, above both of them.
    """
    values = np.moveaxis(values, axis, 0)
    padding = [(2, 2)] + [(0, 0)] * (values.ndim - 1)
    rise = np.diff(np.pad(values, padding, "edge"), axis=0)
    # The smaller of two steps, so that a jump to another value doesn't count as a slope.
    slope = np.maximum(np.minimum(rise[:-3], rise[1:-2]), np.minimum(-rise[2:-1], -rise[3:]))
    peak = (rise[1:-2] >= 0) & (rise[2:-1] <= 0)
    peak[[0, -1]] = False
    return np.moveaxis(values + peak * slope.clip(0), 0, axis)


def _next_values(values: np.ndarray) -> np.ndarray:
    """The least of each node's channels that is larger; past the largest, no bound."""
    above = np.concatenate([values[..., 1:], np.full_like(values[..., :1], np.inf)], -1)
    steps = np.where(above > values, above, np.inf)
    return np.minimum.accumulate(steps[..., ::-1], -1)[..., ::-1]


class NetworkSurface(nn.Module, Saveable):
    """A network in place of a lattice, for many dimensions: a location, a scale and a shape."""

    shape: Tensor
    scaling: Tensor
    stepped = False

    def __init__(self, dimensions: int, channels: int, width: int = 64) -> None:
        super().__init__()
        self.body = perceptron(3 * dimensions, width, width, width, 2 + channels)
        self.register_buffer("shape", torch.linspace(-1, 1, channels))
        self.register_buffer("scaling", torch.tensor([0.0, 1.0, 1.0]))

    def forward(self, points: Tensor) -> Tensor:
        centre, range_, spread = self.scaling
        output = self.body(network_inputs(points))
        scale = spread * output[..., 1:2].clamp(-12, 12).exp()
        return centre + range_ * output[..., :1] + scale * (self.shape + 0.3 * output[..., 2:])

    def start_from(self, values: Tensor, spreads: Tensor) -> None:
        middle = values.median(1).values
        self.shape = ((values - middle[:, None]) / spreads).median(0).values
        spread = spreads.median()
        self.scaling = torch.stack([middle.median(), middle.std() + 0.1 * spread, spread])

    @classmethod
    def through(cls, points: Tensor, values: Tensor, steps: int = 2000) -> "NetworkSurface":
        """Errors count relative to each node's own spread, as they do for coverage."""
        channels, many = values.shape[1], len(points) > 10_000
        surface = cls(points.shape[1], channels, width=96 if many else 64)
        spreads = (values[:, channels * 2 // 3] - values[:, channels // 8])[:, None]
        spreads = spreads.clamp(min=0.02 * float(spreads.median()) + 1e-6)
        surface.start_from(values, spreads)

        def loss(rows: Tensor) -> Tensor:
            error = (surface(points[rows]) - values[rows]) / spreads[rows]
            return nn.functional.smooth_l1_loss(error, torch.zeros_like(error), beta=0.05)

        descend(surface.parameters(), loss, len(points), steps * (3 if many else 1), batch=192)
        return surface

    def at(self, points: Coordinates, lowest: bool = False) -> Lookup:
        return tiled_lookup(self, points, len(self.shape))


@torch.no_grad()
def tiled_lookup(network: Callable[[Tensor], Tensor], points: Coordinates, channels: int) -> Lookup:
    """Of the values that `network` gives at `points`, put in order."""
    stacked = torch.stack(torch.broadcast_tensors(*points), -1).float()
    rows = stacked.reshape(-1, len(points))
    values = torch.empty(len(rows), channels)
    for part in chunks(len(rows), _TILE):
        values[part] = network(rows[part])
        values[part].numpy().sort()
    flat = values.reshape(-1)
    start = torch.arange(0, len(flat), channels).reshape(stacked.shape[:-1])
    return lambda channel: flat.take(start + channel)


class NearestSurface(Saveable):
    """The `values` of the nearest of some scattered `points`, where a network would blur them."""

    stepped = False

    def __init__(self, points: Tensor, values: Tensor) -> None:
        self.points, self.values = points, values

    def at(self, points: Coordinates, lowest: bool = False) -> Lookup:
        def nearest(rows: Tensor) -> Tensor:
            return self.values[torch.cdist(rows, self.points).argmin(1)]

        return tiled_lookup(nearest, points, self.values.shape[1])


class Surface(Protocol):
    stepped: bool

    def at(self, points: Coordinates, lowest: bool = False) -> Lookup: ...


@dataclass(frozen=True)
class Nodes:
    """Where a surface is known: a lattice with `axes`, or scattered `points` if there are none."""

    points: Tensor
    axes: list[np.ndarray] | None

    @classmethod
    def on(cls, axes: Sequence[np.ndarray]) -> "Nodes":
        return cls(torch.from_numpy(lattice(list(axes))).float(), list(axes))

    @classmethod
    def about(cls, count: int, dimensions: int) -> "Nodes":
        """Roughly `count` nodes, denser near the faces, where a posterior changes fastest."""
        if dimensions > MAX_GRID_DIMENSIONS:
            return cls(torch.from_numpy(with_faces(count, dimensions, seed=0)).float(), None)
        if dimensions == 0:
            return cls.on([])
        closer = {1: [2, 4, 8, 16], 2: [2, 5, 15], 3: [3, 12]}[dimensions]
        cells = max(4, 2 * round((count ** (1 / dimensions) - 2 * len(closer) - 1) / 2))
        near = 1 / (cells * np.array(closer))
        return cls.on([np.sort(np.r_[np.linspace(0, 1, cells + 1), near, 1 - near])] * dimensions)

    @classmethod
    def graded(cls, dimensions: int) -> "Nodes":
        """A lattice as fine as a network's trend, which may be logarithmic towards a face."""
        cells, closer = {1: (128, 8), 2: (48, 6), 3: (18, 4)}[dimensions]
        near = np.geomspace(0.5 / cells, 2 * FACE, closer)
        return cls.on([np.sort(np.r_[np.linspace(0, 1, cells + 1), near, 1 - near])] * dimensions)

    def __len__(self) -> int:
        return len(self.points)

    def surface(self, values: Tensor, stepped: bool = False) -> Surface:
        if self.axes is None:
            return NetworkSurface.through(self.points, values.float())
        return GridSurface(self.axes, values.float(), stepped, nested=True, capped=True)

    def highest(self, values: Tensor) -> Tensor:
        """Of each node of a lattice and its neighbours."""
        sides = [len(axis) for axis in self.axes or ()]
        highest = maximum_filter(values.reshape(*sides, -1).numpy(), [*[3] * len(sides), 1])
        return torch.from_numpy(highest).reshape_as(values)
