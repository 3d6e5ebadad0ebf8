"""Linear maps that depend on θ, and after which the covariance of a row's noise no longer does.

Each takes noise `(rows, draws, columns)`, and the atoms' table at those rows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from lf2i_lightning.calibrators.emulated.emulators.atoms import Expansion
from lf2i_lightning.calibrators.emulated.emulators.basis import spread
from lf2i_lightning.calibrators.emulated.emulators.pursuit import Pursuit
from lf2i_lightning.calibrators.emulated.emulators.spreads import (
    ROWS,
    log_scales,
    scale_step,
    shares,
    whitener,
)

Untie = Callable[[Tensor, Tensor], Tensor]
_MOST_LAGS, _MOST_TURNS, _MOST_TERMS = 4, 3, 80
# The Z by which half of the rows must confirm what the others suggest.
_CONFIRMED = 4
# As atanh ρ.
_TIGHTEST = 5


def untied(noise: Tensor, pursuit: Pursuit) -> tuple[list[Untie], Tensor]:
    """The maps, and what they leave of `noise` `(rows, columns)`."""
    maps: list[Untie] = []
    if lags := Lags.fitted(noise, pursuit):
        maps.append(lags)
        noise = lags(noise[:, None], pursuit.table)[:, 0]
        maps.append(Turn.fitted(noise, torch.eye(noise.shape[1]), pursuit))
        noise = maps[-1](noise[:, None], pursuit.table)[:, 0]
    for _ in range(_MOST_TURNS):
        if (axes := _changing_axes(noise, pursuit)) is None:
            break
        if not _is_plausible((turn := Turn.fitted(noise, axes, pursuit)).log_scale):
            break
        maps.append(turn)
        noise = turn(noise[:, None], pursuit.table)[:, 0]
    return maps, noise


def _is_plausible(trend: Expansion) -> bool:
    """One with very many terms only chases a change of shape, which no linear map can follow."""
    return 1 < len(trend.terms) <= _MOST_TERMS


@dataclass(frozen=True)
class Lags:
    """Burg's lattice filter, for a series or a spectrum. `partials` give each lag's atanh ρ."""

    unit: Tensor
    partials: list[Expansion]

    @classmethod
    def fitted(cls, noise: Tensor, pursuit: Pursuit) -> "Lags | None":
        """As many lags as depend on θ."""
        unit = spread(noise[:ROWS])
        partials: list[Expansion] = []
        ahead = behind = noise / unit
        for _ in range(min(_MOST_LAGS, noise.shape[1] - 1)):
            ahead, behind = ahead[:, 1:], behind[:, :-1]
            # Their scales are in the ratio exp(atanh ρ).
            sums, differences = ahead + behind, ahead - behind
            partial = pursuit.fit(log_scales(sums) - log_scales(differences), 0)
            for rounds in (1, 0):
                if not _is_plausible(partial):
                    return cls(unit, partials) if partials else None
                now = partial(pursuit.table).float().clamp(-_TIGHTEST, _TIGHTEST)
                stretch = now.exp()
                both = torch.stack([sums / stretch, differences], 1)
                both *= (1 + stretch.square())[:, None].sqrt()
                share, slope = shares(both, spread(both[:ROWS].flatten(0, 1)))
                partial = pursuit.fit(now + (share[:, 0] - share[:, 1]) / slope.mean(0), rounds)
            partials.append(partial)
            ahead, behind = _stage(ahead, behind, partial(pursuit.table).float())
        return cls(unit, partials) if partials else None

    def __call__(self, noise: Tensor, table: Tensor) -> Tensor:
        ahead = behind = noise / self.unit
        firsts = []
        for partial in self.partials:
            firsts.append(ahead[..., :1])
            ahead, behind = _stage(
                ahead[..., 1:], behind[..., :-1], partial(table).float()[:, None]
            )
        return torch.cat([*firsts, ahead], -1)


def _stage(ahead: Tensor, behind: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    grown = angle.clamp(-_TIGHTEST, _TIGHTEST).exp()
    own, other = (grown + 1 / grown) / 2, (grown - 1 / grown) / 2
    return own * ahead - other * behind, own * behind - other * ahead


@dataclass(frozen=True)
class Turn:
    """Onto fixed `axes`, along each of which the noise has a log scale of its own."""

    axes: Tensor
    log_scale: Expansion

    @classmethod
    def fitted(cls, noise: Tensor, axes: Tensor, pursuit: Pursuit) -> "Turn":
        noise = noise @ axes
        log_scale = pursuit.fit(scale_step(noise), 0)
        for rounds in (1, 0) if _is_plausible(log_scale) else ():
            now = log_scale(pursuit.table).float()
            log_scale = pursuit.fit(now + scale_step(noise / now.exp()), rounds)
        return cls(axes, log_scale)

    def __call__(self, noise: Tensor, table: Tensor) -> Tensor:
        return noise @ self.axes / self.log_scale(table).float().exp()[:, None]


def _changing_axes(noise: Tensor, pursuit: Pursuit) -> Tensor | None:
    """Those of the covariance's largest change along any simple trend in θ."""
    whitening, half, width = whitener(noise), len(noise) // 2, noise.shape[1]
    white = (noise - noise[:ROWS].median(0).values) @ whitening
    white /= (1 + white.square().mean(1, keepdim=True) / 4).sqrt()
    trends = pursuit.trends()

    def changes(rows: slice) -> Tensor:
        centred = trends[:, rows] - trends[:, rows].mean(1, keepdim=True)
        return torch.stack([((white[rows].T * each) @ white[rows]).flatten() for each in centred])

    first = changes(slice(half))
    blend = torch.linalg.eigh(first @ first.T)[1][:, -1]
    along = (white[half:] @ (blend @ first).view(width, -1) * white[half:]).sum(1)
    matches = blend @ trends[:, half:] * (along - along.mean())
    if matches.sum() <= _CONFIRMED * matches.norm():
        return None
    second = changes(slice(half, None))
    blend = torch.linalg.eigh(first @ second.T + second @ first.T)[1][:, -1]
    change = (blend @ (first + second)).view(width, -1)
    return whitening @ torch.linalg.eigh(change)[1]
