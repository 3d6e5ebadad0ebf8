"""A residual convolutional network for spectra, images and volumes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import Rows
from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.networks.scaling import Scaler, Whitener

_CONVOLUTIONS: dict[int, Any] = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
# Unless told otherwise, patches leave this many positions at most, and the stages this many.
_FIRST_POSITIONS, _LAST_POSITIONS = 512, 8
_MAX_CHANNELS = 128
# The scalers see at most these many rows, and values of the grid.
_SAMPLE_ROWS, _SAMPLE_VALUES = 5000, 4_000_000


class ResidualCNN(nn.Module, Saveable):
    """Raw observations `(N, *shape)` to `(N, self.width)`: an embedding for any estimator.

    An observation is a `grid` of one to three axes, by default its whole shape. It may hold
    several `planes` of that grid, such as colours, one after the other. Any values left over in
    the flattened row are features, which are scaled and passed on beside the grid's `outputs`.
    Those then start at zero, so that training starts from the features alone.

    The first layer reads each `patch` of cells once, which keeps a large grid cheap. Each later
    stage halves the grid, has `growth` times the `channels`, and adds `blocks` residual blocks.
    Beside them, a 1-D network of the same kind reads each slice of the first axis at full
    resolution: its sum, and its peak and centroid along each other axis.

    >>> ResidualCNN((3, 20, 20), grid=(20, 20), planes=3)(torch.ones(5, 3, 20, 20)).shape
    torch.Size([5, 32])
    """

    scales_input = True
    centre: Tensor
    gain: Tensor
    profile_gain: Tensor

    def __init__(
        self,
        shape: Sequence[int],
        grid: Sequence[int] | None = None,
        planes: int = 1,
        patch: Sequence[int] | None = None,
        channels: int = 16,
        growth: float = 1.5,
        blocks: int = 1,
        outputs: int = 32,
    ) -> None:
        super().__init__()
        planes, channels, blocks, outputs = _whole(
            [planes, channels, blocks, outputs], "planes, channels, blocks and outputs"
        )
        if not (isinstance(growth, int | float) and 1 <= growth <= 4):
            raise InputError(f"The CNN's growth must be from 1 to 4; got {growth!r}.")
        self.planes, self.grid = planes, _grid(shape, grid, planes)
        self.cells = planes * math.prod(self.grid)
        self.extras = math.prod(shape) - self.cells
        self.width = outputs + self.extras
        patch = _patch(self.grid) if patch is None else _whole(patch, "patch")
        if len(patch) != len(self.grid):
            raise InputError(f"The CNN's patch must have a size for each axis of {self.grid}.")

        self.tower = _Tower(self.grid, planes, patch, channels, growth, blocks)
        self.profile, features = None, planes * (2 * len(self.grid) - 1)
        if len(self.grid) > 1:
            line = self.grid[:1]
            self.profile = _Tower(line, features, _patch(line), channels, growth, blocks)
        self.head = nn.Linear(self.tower.width + getattr(self.profile, "width", 0), outputs)
        self.register_buffer("centre", torch.zeros(planes, *self.grid, dtype=torch.float64))
        self.register_buffer("gain", torch.ones(planes, *[1] * len(self.grid)))
        self.register_buffer("profile_gain", torch.ones(features, 1))
        if self.extras:
            self.scaler = Scaler(self.extras, range(self.extras))
            self.whitener = Whitener(self.extras, decorrelate=True)
            for weights in self.head.parameters():
                nn.init.zeros_(weights)

    @torch.no_grad()
    def prepare(self, x: Rows) -> None:
        """Fit the scalers to a bounded sample of the training observations."""

        def read(rows: np.ndarray) -> Tensor:
            return torch.as_tensor(x[rows]).reshape(len(rows), -1)

        def spread(most: int) -> np.ndarray:
            return np.linspace(0, len(x) - 1, min(len(x), most)).astype(int)

        sample = read(spread(min(_SAMPLE_ROWS, 32 + _SAMPLE_VALUES // self.cells)))
        sample = sample.to(self.centre.device)
        self.centre.copy_(self._on_grid(sample).double().nanmedian(0).values.nan_to_num(0))
        deviations = self._centred(sample)
        self.gain.copy_(_inverse_scale(deviations).view_as(self.gain))
        if self.profile is not None:
            self.profile_gain.copy_(_inverse_scale(self._slices(deviations))[:, None])
        if self.extras:
            rows = spread(_SAMPLE_ROWS)
            parts = [read(rows[part])[:, self.cells :].clone() for part in chunks(len(rows), 64)]
            features = torch.cat(parts).to(self.centre.device)
            self.scaler.fit(features)
            self.whitener.fit(self.scaler(features))

    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(1)
        deviations = self._centred(flat)
        parts = [self.tower(_squash(deviations, self.gain))]
        if self.profile is not None:
            parts.append(self.profile(_squash(self._slices(deviations), self.profile_gain)))
        summary = self.head(torch.cat(parts, 1)).float()
        if not self.extras:
            return summary
        with torch.autocast(x.device.type, enabled=False):
            return torch.cat([summary, self.whitener(self.scaler(flat[:, self.cells :]))], 1)

    def _on_grid(self, flat: Tensor) -> Tensor:
        return flat[:, : self.cells].unflatten(1, (self.planes, *self.grid))

    def _centred(self, flat: Tensor) -> Tensor:
        """Cells less their medians, as float32. A missing cell is at its median."""
        flat = flat if flat.dtype == torch.float64 else flat.float()
        deviations = (self._on_grid(flat) - self.centre.to(flat.dtype)).float()
        # Looking for NaN by a sum costs far less than replacing it.
        return deviations.nan_to_num(0) if deviations.sum().isnan() else deviations

    def _slices(self, deviations: Tensor) -> Tensor:
        """The features of each plane's slices, `(N, features, slices)`."""
        lines = [deviations] if len(self.grid) == 2 else [deviations.sum(4), deviations.sum(3)]
        lines = [line * self.gain.view(-1, 1, 1) for line in lines]
        features = [lines[0].sum(3)]
        for line in lines:
            # Squares are positive, and favour a narrow core over its halo.
            power, places = line.square(), torch.arange(line.shape[3], device=line.device)
            total = power.sum(3)
            centroid, hit = (power * places).sum(3) / total.clamp(min=1e-30), total > 0
            # The shape of a path is the same wherever it lies, which the other network sees.
            middle = centroid.sum(2, keepdim=True) / hit.sum(2, keepdim=True).clamp(min=1)
            features += [line.amax(3), (centroid - middle) * hit]
        return torch.cat(features, 1)


class _Tower(nn.Module):
    """`(N, planes, *grid)` to each stage's mean, which counts, and its last map, which locates."""

    def __init__(
        self,
        grid: Sequence[int],
        planes: int,
        patch: Sequence[int],
        channels: int,
        growth: float,
        blocks: int,
    ) -> None:
        super().__init__()
        first = _Patches(grid, planes, channels, patch)
        self.stages, grid, self.width = nn.ModuleList([first]), first.grid, channels
        while len(self.stages) == 1 or math.prod(grid) > _LAST_POSITIONS:
            wider = max(channels, min(round(channels * growth), _MAX_CHANNELS))
            halve = _Patches(grid, channels, wider, [min(size, 2) for size in grid])
            grid, channels = halve.grid, wider
            self.stages.append(nn.Sequential(halve, *(_Block(grid, wider) for _ in range(blocks))))
            self.width += channels
        self.width += channels * math.prod(grid)

    def forward(self, x: Tensor) -> Tensor:
        means = []
        for stage in self.stages:
            x = stage(x)
            means.append(x.flatten(2).mean(2))
        return torch.cat([*means, x.flatten(1) / x[0, 0].numel() ** 0.5], 1)


class _Patches(nn.Module):
    """A convolution whose stride is its size, over a grid padded to whole patches."""

    def __init__(
        self, grid: Sequence[int], inputs: int, outputs: int, patch: Sequence[int]
    ) -> None:
        super().__init__()
        lacking = [-size % step for size, step in zip(grid, patch, strict=True)]
        self.grid = [math.ceil(size / step) for size, step in zip(grid, patch, strict=True)]
        self.padding = [end for cells in reversed(lacking) for end in (0, cells)]
        self.convolution = _convolution(inputs, outputs, patch, stride=tuple(patch))

    def forward(self, x: Tensor) -> Tensor:
        x = functional.pad(x, self.padding) if any(self.padding) else x
        return functional.silu(self.convolution(x))


class _Block(nn.Module):
    """x + f(x), where f starts at zero. With no batch statistics, no row affects another."""

    def __init__(self, grid: Sequence[int], channels: int) -> None:
        super().__init__()
        size = [3 if length > 1 else 1 for length in grid]
        self.spatial = _convolution(channels, channels, size, padding="same")
        self.mix = _convolution(channels, channels, [1] * len(grid))
        nn.init.zeros_(self.mix.weight)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.mix(functional.silu(self.spatial(x)))


def _convolution(inputs: int, outputs: int, size: Sequence[int], **options: Any) -> Any:
    layer = _CONVOLUTIONS[len(size)](inputs, outputs, tuple(size), **options)
    nn.init.kaiming_normal_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _squash(deviations: Tensor, gain: Tensor) -> Tensor:
    """Linear near zero and logarithmic beyond, as cells may span many orders of magnitude."""
    return deviations.abs().mul_(gain).add_(1).log_().copysign_(deviations)  # log1p is slower


def _inverse_scale(deviations: Tensor) -> Tensor:
    """For each plane, one over the typical size of the deviations that aren't zero."""
    sizes = deviations.transpose(0, 1).flatten(1).abs()
    return torch.stack([1 / plane[plane > 0].median() for plane in sizes]).nan_to_num(0)


def _whole(values: Any, what: str) -> tuple[int, ...]:
    values = list(values) if isinstance(values, Sequence) else [values]
    if not all(isinstance(value, int | np.integer) and value > 0 for value in values):
        raise InputError(f"The CNN's {what} must be positive whole numbers; got {values}.")
    return tuple(map(int, values))


def _grid(shape: Sequence[int], grid: Sequence[int] | None, planes: int) -> tuple[int, ...]:
    if grid is None:
        grid = shape[1:] if planes > 1 and shape[0] == planes else shape
        grid = [size for size in grid if size > 1] or [1]
    grid = _whole(grid, "grid")
    if len(grid) not in _CONVOLUTIONS or planes * math.prod(grid) > math.prod(shape):
        raise InputError(
            f"A CNN can't read {planes} plane(s) of {grid} cells from x of shape {tuple(shape)}: "
            "set its grid to one, two or three sizes, and planes to the number of such grids in x."
        )
    return grid


def _patch(grid: Sequence[int]) -> tuple[int, ...]:
    """The smallest patch, doubled along the longest axis in turn, that leaves few positions."""
    patch = np.ones(len(grid), int)
    while (left := np.ceil(np.divide(grid, patch))).prod() > _FIRST_POSITIONS:
        patch[left.argmax()] *= 2
    return tuple(patch.tolist())
