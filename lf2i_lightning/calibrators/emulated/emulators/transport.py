"""Real rows, carried from their own θ to any other:  x = location + scale · skews(ties · ε).

Each row's ε is kept as it is, so whatever does not depend on θ needs no model, be it a heavy tail,
a skew or a shared factor; the other four follow θ. Counts are first turned into normal scores, and
other columns may be taken by their logarithm.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.calibrators.emulated.emulators.atoms import Atoms
from lf2i_lightning.calibrators.emulated.emulators.columns import ColumnScales
from lf2i_lightning.calibrators.emulated.emulators.counts import Counts
from lf2i_lightning.calibrators.emulated.emulators.pursuit import Pursuit
from lf2i_lightning.calibrators.emulated.emulators.skews import Skews
from lf2i_lightning.calibrators.emulated.emulators.spreads import (
    FREEDOM,
    ShotNoise,
    location_step,
    log_scales,
    scale_step,
    whitener,
)
from lf2i_lightning.calibrators.emulated.emulators.ties import Untie, untied

_MOST_ROWS, _MOST_CELLS = 60_000, 3_000_000
# The share of each column's values, at each end, that the first fit of a location holds in.
_WILD = 0.002


class TransportEmulator:
    """Draws rows like `data` at any point of the cube. `ticks` are those of `Atoms`."""

    atoms, noisy = None, True

    def __init__(self, points: Tensor, data: Tensor, ticks: Tensor) -> None:
        counted, rows = Counts.among(data), min(_MOST_ROWS, _MOST_CELLS // data.shape[1])
        self._atoms, self._data = Atoms(ticks), data
        points, data = points[:rows], data[:rows]
        pursuit = Pursuit(self._atoms, table := self._atoms(points))
        self._counts = Counts(pursuit, data[:, counted]) if counted.any() else None
        self._columns = None if counted.all() else ColumnScales(points, data[:, ~counted])
        self._unit = _units(
            self._columns.forward(data[:, ~counted]) if self._columns else data[:, :0]
        )
        self._order = torch.cat([counted.nonzero(), (~counted).nonzero()])[:, 0]
        self._counted = int(counted.sum())
        self._pursuit = pursuit
        self._noise = self._standardise(self._opened(data, table), pursuit)

    @cached_property
    def _whitener(self) -> Tensor:
        return whitener(self._noise)

    @cached_property
    def _skews(self) -> Skews | None:
        return Skews.fitted(self._noise, self._pursuit)

    @cached_property
    def _untied(self) -> tuple[list[Untie], Tensor]:
        noise = (
            self._skews.forward(self._noise, self._pursuit.table) if self._skews else self._noise
        )
        return untied(noise, self._pursuit)

    def _standardise(self, y: Tensor, pursuit: Pursuit) -> Tensor:
        """Fits the location and the scale by turns, and gives the noise that they leave."""
        table, weighed = pursuit.table, None
        ends = np.quantile(y[:5000].numpy(), [_WILD, 1 - _WILD], 0)
        self._location = pursuit.fit(y.clamp(*torch.from_numpy(ends)), 1)
        location, self._shot = self._location(table), ShotNoise()
        self._scale = pursuit.fit(log_scales((y - location).float()), 0)
        log_scale = self._scale(table).float()
        for rounds in (3, 1, 0, None):
            noise = _noise(y, location, log_scale.exp())
            target, levels = scale_step(noise).add_(log_scale), self._levels(table, location)
            self._shot = ShotNoise.fitted(levels, target)
            shot = self._shot(levels)
            self._scale = pursuit.fit(target - shot, int(rounds == 0))
            log_scale = self._scale(table).float() + shot
            scale = log_scale.exp()
            noise = _noise(y, location, scale)
            if rounds is not None:
                weighed = weighed or pursuit.weighed(-log_scale.mean(1), self._location.terms)
                self._location = weighed.fit(location + location_step(noise).mul_(scale), rounds)
                location = self._location(table)
        return noise

    def log_likelihood(self, rows: Tensor, points: Tensor) -> Tensor:
        """Of the fitted data's `rows`, had they come from `points`: roughly, with fixed ties."""
        table = self._atoms(points)
        location, scale = self._parts(table)
        noise = _noise(self._opened(self._data[rows], table, rough=True), location, scale)
        misfit = ((noise @ self._whitener).square() / FREEDOM).log1p() * (FREEDOM + 1) / 2
        return -(misfit + scale.log()).sum(1)

    def weights(self, points: Tensor) -> None:
        """All draws count alike."""

    @torch.no_grad()
    def draw(self, points: Tensor, count: int, seed: int) -> Tensor:
        """`(len(points), count, width)`."""
        table, (rows, width) = self._atoms(points), self._noise.shape
        chosen = torch.from_numpy(
            np.random.default_rng(seed).integers(rows, size=len(points) * count)
        )
        ties, noise = self._untied
        noise = noise.index_select(0, chosen).view(len(points), count, width)
        if ties:
            noise = noise @ torch.linalg.inv_ex(self._untying(table)).inverse
        if self._skews:
            noise = self._skews.back(noise, table)
        location, scale = self._parts(table)
        y = noise.mul_(scale[:, None]).double().add_(location[:, None])
        counts, others = y.tensor_split([self._counted], 2)
        parts = [self._counts.back(counts, table)] if self._counts else []
        parts += [self._columns.back(others.mul_(self._unit))] if self._columns else []
        return parts[0] if len(parts) == 1 else torch.cat(parts, 2)[..., self._order.argsort()]

    def _opened(self, data: Tensor, table: Tensor, rough: bool = False) -> Tensor:
        """The counts' scores, and then the other columns."""
        counts, others = data[:, self._order].tensor_split([self._counted], 1)
        if self._counts is not None:
            counts = (self._counts.rough_scores if rough else self._counts.scores)(counts, table)
        if self._columns is not None:
            others = self._columns.forward(others) / self._unit
        return torch.cat([counts, others], 1)

    def _levels(self, table: Tensor, location: Tensor) -> Tensor:
        if self._counts is None:
            return location
        return torch.cat([self._counts.means(table), location[:, self._counted :]], 1)

    def _parts(self, table: Tensor) -> tuple[Tensor, Tensor]:
        location = self._location(table)
        log_scale = self._scale(table).float() + self._shot(self._levels(table, location))
        return location, log_scale.exp()

    def _untying(self, table: Tensor) -> Tensor:
        """`(rows, width, width)`: the ties' maps as one matrix."""
        matrix = torch.eye(self._noise.shape[1]).expand(table.shape[1], -1, -1)
        for untie in self._untied[0]:
            matrix = untie(matrix, table)
        return matrix


def _noise(y: Tensor, location: Tensor, scale: Tensor) -> Tensor:
    """Held where its square stays finite, as a column that is mostly constant has no scale."""
    return ((y - location).float() / scale.clamp(min=1e-20)).clamp(-1e6, 1e6)


def _units(y: Tensor) -> Tensor:
    """Columns of like size get the same one, so that a trend which they share stays shared."""
    sizes = (y - y.median(0).values).abs().mean(0).log10()
    return 10 ** (sizes.median() + 3 * ((sizes - sizes.median()) / 3).round())
