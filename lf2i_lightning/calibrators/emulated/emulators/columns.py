"""Each column on a scale that suits a location, a scale and a mixture, and the way back."""

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.calibrators.emulated.emulators.basis import (
    Polynomials,
    log_sizes,
    misfit,
    spread,
)

_PLAIN, _LOG, _LOGIT = range(3)
_ROWS = 5000


class ColumnScales:
    """Drops constant columns, spreads counts over their steps, and opens up bounds at 0 and 1."""

    def __init__(self, points: Tensor, data: Tensor) -> None:
        self._lower, self._upper = data.amin(0), data.amax(0)
        self._varies = self._upper > self._lower
        lower, upper = self._lower[self._varies], self._upper[self._varies]
        data = data[:20_000, self._varies]
        self._origin = data[0]
        self._step = torch.tensor([_step(column) for column in data.numpy().T], dtype=data.dtype)

        self._widen(data, lower, upper)

        # Counts move up by a step, so that 0 has a logarithm.
        positive = (lower + self._step / 2 > 0) & (upper > 3 * (lower + self._step))
        allowed = torch.stack([positive | True, positive, positive & (upper + 2 * self._step < 1)])
        self._warp = torch.zeros(len(lower), dtype=torch.long)
        if positive.any():
            self._warp = _best_warps(points[:_ROWS], self._spread(data[:_ROWS]), allowed)

    def _widen(self, data: Tensor, lower: Tensor, upper: Tensor) -> None:
        """Let draws pass the range seen, but not counts, a pile-up at its end, or 0 and ±1."""
        for limits, end, way in ((self._lower, lower, -1), (self._upper, upper, 1)):
            free = (self._step == 0) & ((data == end).sum(0) < 3)
            reach = free * (upper - lower) / 2
            for wall in (-1, 0, 1):
                ahead = way * (wall - end)
                reach = reach.minimum((0.999 * ahead).where(ahead >= 0, reach))
            limits[self._varies] = end + way * reach

    def forward(self, data: Tensor) -> Tensor:
        data = self._spread(data[:, self._varies])
        for warp, opened in ((_LOG, torch.log), (_LOGIT, torch.logit)):
            if (chosen := self._warp == warp).any():
                data = opened(data).where(chosen, data)
        return data

    def back(self, rows: Tensor) -> Tensor:
        """Held to the values that the data seem able to take, on which a statistic is defined."""
        for warp, undo in ((_LOG, torch.exp), (_LOGIT, torch.sigmoid)):
            if (chosen := self._warp == warp).any():
                rows = undo(rows).where(chosen, rows)
        if self._step.any():
            rows = rows - self._step
            counted = ((rows - self._origin) / self._step).round() * self._step + self._origin
            rows = counted.where(self._step > 0, rows)
        if not self._varies.all():
            varying, rows = rows, self._lower.repeat(*rows.shape[:-1], 1)
            rows[..., self._varies] = varying
        return rows.clamp(self._lower, self._upper)

    def _spread(self, data: Tensor) -> Tensor:
        return data + self._step * (torch.rand_like(data) + 0.5) if self._step.any() else data


def _best_warps(points: Tensor, data: Tensor, allowed: Tensor) -> Tensor:
    """For each column, the warp under which a quick location and scale fit is most likely."""
    polynomials = Polynomials(points)
    features = polynomials(points)
    log_slopes = (torch.zeros_like(data), -data.log(), -data.log() - (-data).log1p())
    scores = []
    for warped, log_slope in zip((data, data.log(), data.logit()), log_slopes, strict=True):
        warped = warped.nan_to_num(0, 0, 0)
        unit = warped.std(0) + 1e-300
        scaled = ((warped - warped.mean(0)) / unit).float()
        residual = scaled - features @ polynomials.fit(features, scaled)[0]
        scale = (features @ polynomials.fit(features, log_sizes(residual))[0]).exp()
        scale = 0.9 * scale * spread(residual / scale)
        scores.append((misfit(residual, scale) + unit.log() - log_slope).mean(0))
    scores[_PLAIN] = scores[_PLAIN] - 0.02
    return torch.stack(scores).masked_fill(~allowed, torch.inf).argmin(0)


def _step(column: np.ndarray) -> float:
    """The spacing of a column whose values repeat on a regular lattice, such as counts; else 0."""
    values = np.unique(column)
    if not 1 < len(values) <= 0.9 * len(column):
        return 0.0
    step = np.ptp(values) / round(np.ptp(values) / np.diff(values).min())
    places = (values - values[0]) / step
    return float(step) if abs(places - places.round()).max() < 0.01 else 0.0
