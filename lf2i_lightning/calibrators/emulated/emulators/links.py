"""The mean μ of each count as a function of θ, through the link η(μ) that takes the fewest terms.

A signal on a background is simple in μ itself, and a power law or an efficiency in its logarithm
or logit. On the angle between them, μ = n sin²(η / √n) for n trials, every count weighs the same.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from lf2i_lightning.calibrators.emulated.emulators.atoms import Expansion
from lf2i_lightning.calibrators.emulated.emulators.pursuit import Pursuit

# The least mean; and the least variance in the denominator of a step.
_LEAST, _LEAST_STEPPED = 4e-4, 0.04
# What a term costs in deviance on new rows, for having been picked from many; and a loading.
_TERM_PRICE, _LOADING_PRICE = 10, 2


@dataclass(frozen=True)
class _Link:
    """η from (μ, n); μ from (η, n); and dμ/dη from the variance."""

    forward: Callable[[Tensor, Tensor], Tensor]
    back: Callable[[Tensor, Tensor], Tensor]
    slope: Callable[[Tensor], Tensor]


_ANGLE = _Link(
    lambda mean, n: n.sqrt() * (mean / n).sqrt().asin(),
    lambda eta, n: n * (eta / n.sqrt()).clamp(0, math.pi / 2).sin().square(),
    lambda variance: 2 * variance.sqrt(),
)
_IDENTITY = _Link(lambda mean, n: mean, lambda eta, n: eta.clamp(min=0).minimum(n), torch.ones_like)
_LOGIT = _Link(
    lambda mean, n: (mean / n).logit() + n.log(),
    lambda eta, n: n * (eta.clamp(-25, 25) - n.log()).clamp(max=25).sigmoid(),
    lambda variance: variance,
)
_OTHERS = _IDENTITY, _LOGIT


@dataclass(frozen=True)
class Means:
    link: _Link
    trend: Expansion
    trials: Tensor

    def __call__(self, table: Tensor) -> Tensor:
        return self.unheld(table).clamp(min=_LEAST).minimum(self.trials - _LEAST)

    def unheld(self, table: Tensor) -> Tensor:
        return self.link.back(self.trend(table), self.trials)

    def misfit(self, data: Tensor, table: Tensor) -> float:
        """The deviance that new rows should have."""
        rank = int(torch.linalg.matrix_rank(self.trend.coefficients[1:], rtol=1e-8))
        price = _TERM_PRICE * len(self.trend.terms) + _LOADING_PRICE * rank * data.shape[1]
        return float(deviance_root(data, self(table), self.trials).square().sum()) + price


def simplest_means(pursuit: Pursuit, data: Tensor, trials: Tensor) -> Means:
    table = pursuit.table

    def climbed(link: _Link, mean: Tensor, pursuit: Pursuit, *steps: int) -> Means:
        """By Fisher's scoring. `steps` are the rounds of each pursuit."""
        for rounds in steps:
            step = (data - mean) / link.slope(_variance(mean, trials))
            fit = Means(link, pursuit.fit(link.forward(mean, trials) + step, rounds), trials)
            mean = fit.unheld(table)
        return fit

    rough = pursuit.fit(_ANGLE.forward(trials * (data + 0.25) / (trials + 0.5), trials))
    fits = [climbed(_ANGLE, Means(_ANGLE, rough, trials).unheld(table), pursuit, 1, 0, 0)]
    start = fits[0](table)
    variance = _variance(start, trials)
    for link in _OTHERS:
        noise = variance / link.slope(variance).square()
        loudness = (noise / noise.log().mean(0).exp()).mean(1)
        fits.append(climbed(link, start, pursuit.afresh(-loudness.log() / 2), 4, 0))
    return min(fits, key=lambda fit: fit.misfit(data, table))


def _variance(mean: Tensor, trials: Tensor) -> Tensor:
    return (mean * (1 - mean / trials)).clamp(min=_LEAST_STEPPED)


def deviance_root(count: Tensor, mean: Tensor, trials: Tensor) -> Tensor:
    excess, failures = count - mean, trials - count
    half = torch.xlogy(count, count) - count * mean.log()
    half = half + failures * (-excess / (trials - mean)).clamp(min=1e-12 - 1).log1p()
    return excess.sign() * (2 * half).clamp(min=1e-12).sqrt()
