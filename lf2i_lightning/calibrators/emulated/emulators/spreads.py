"""How the size of each column's noise depends on θ."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lf2i_lightning.calibrators.emulated.emulators.basis import spread

#: Steps follow Student's t, which costs Gaussian noise little and withstands any tail.
FREEDOM = 8
#: The rows that tell a column's spread.
ROWS = 2048
_CELLS = 100_000
# A column that is mostly one value has no slope, and would take endless steps.
_LEAST_SLOPE = 0.1
# The χ² that a dependence on the level must earn, and the least share of it that must lie
# between the columns of a row, where no trend in θ could stand in for it.
_CLEAR, _DISTINCT = 30, 0.02


def log_scales(noise: Tensor) -> Tensor:
    """A noisy reading of each value's log scale, which no range of scales upsets."""
    return (noise.abs() + 1e-3 * spread(noise[:ROWS])).log()


def shares(noise: Tensor, unit: Tensor) -> tuple[Tensor, Tensor]:
    """A bounded measure of each value's size, and its mean slope against the log scale."""
    squares = (noise / unit).square_()
    share = squares.div_(squares + FREEDOM)
    return share, (2 * share[:ROWS] * (1 - share[:ROWS])).mean(0).clamp(min=_LEAST_SLOPE)


def scale_step(noise: Tensor) -> Tensor:
    """Newton's step for each value's log scale, against that of its column."""
    share, slope = shares(noise, spread(noise[:ROWS]))
    return share.sub_(share.mean(0)).div_(slope)


def location_step(noise: Tensor) -> Tensor:
    damping = (noise / spread(noise[:ROWS])).square_().div_(FREEDOM).add_(1).reciprocal_()
    slope = (damping[:ROWS] * (2 * damping[:ROWS] - 1)).mean(0).clamp(min=_LEAST_SLOPE)
    return damping.mul_(noise).div_(slope)


def whitener(noise: Tensor) -> Tensor:
    """The matrix that gives the bulk of `noise` a unit covariance, and turns it least."""
    unit = spread(noise[:ROWS])
    held = ((noise - noise[:ROWS].median(0).values) / unit).clamp_(-4, 4)
    sizes, axes = torch.linalg.eigh(held.T @ held / len(held))
    return axes / sizes.clamp(min=1e-4).sqrt() @ axes.T / unit[:, None]


@dataclass(frozen=True)
class ShotNoise:
    """Noise that grows with its own column's level: `power` × log(|level| + `floor`)."""

    floor: float = 1.0
    power: float = 0.0

    @classmethod
    def fitted(cls, levels: Tensor, readings: Tensor) -> "ShotNoise":
        """Only to what differs both from row to row and from column to column."""
        rows = _CELLS // levels.shape[1]
        levels, target = levels[:rows].abs().float(), readings[:rows].float()
        floors = (levels.max() + 1e-30) * torch.logspace(-3, 0, 10)
        features = (levels + floors[:, None, None]).log_()
        whole = features.sub_(features.mean(1, keepdim=True)).square().sum((1, 2))
        features -= features.mean(2, keepdim=True)
        target = target - target.mean(0)
        target -= target.mean(1, keepdim=True)
        signal = features.flatten(1) @ target.flatten()
        norm = features.square().sum((1, 2)) + 1e-20
        gain, best = (signal.square() / norm * (norm > _DISTINCT * whole)).max(0)
        if gain <= _CLEAR * target.var():
            return cls()
        return cls(float(floors[best]), float(signal[best] / norm[best]))

    def __call__(self, levels: Tensor) -> Tensor | float:
        return self.power and (levels.abs().float() + self.floor).log() * self.power
