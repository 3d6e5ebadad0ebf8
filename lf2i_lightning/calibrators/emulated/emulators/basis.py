"""Smooth functions of a point of the cube, and robust regression on them."""

import math
from itertools import combinations_with_replacement

import torch
from scipy.stats import chi2
from torch import Tensor

from lf2i_lightning.calibrators.nulls.surfaces import network_inputs

_MAX_TERMS = 60
_MAX_DEGREE = 8


class Polynomials:
    """Polynomials of rising total degree, orthonormal over the `points` given.

    Logarithms of the distances to the faces come between the squares and the cubes.
    """

    def __init__(self, points: Tensor) -> None:
        axes, most = range(points.shape[1]), min(_MAX_TERMS, len(points) // 30)
        affordable = [n for n in range(_MAX_DEGREE + 1) if math.comb(len(axes) + n, n) <= most]
        self._powers = torch.tensor(
            [
                [factors.count(axis) for axis in axes]
                for total in range(max([1, *affordable]) + 1)
                for factors in combinations_with_replacement(axes, total)
            ]
        )
        degrees = self._powers.sum(1)
        self._highest, self._low = int(degrees[-1]), int((degrees <= 2).sum())
        logs = torch.full((2 * len(axes),), min(self._highest, 2) + 1)
        self.degrees = torch.cat([degrees[: self._low], logs, degrees[self._low :] + 1])
        raw = self._raw(points).double()
        # The ridge keeps the high degrees tame: in any part of the cube that has no points, and
        # where they all but repeat the logarithms.
        ridge = torch.diag(torch.where(self.degrees > 2, 1e-3, 1e-8)).double()
        whitener = torch.linalg.inv(torch.linalg.cholesky(raw.T @ raw / len(raw) + ridge))
        self._whitener, self._ridge = whitener.float(), whitener @ ridge @ whitener.T

    def __call__(self, points: Tensor) -> Tensor:
        return self._raw(points) @ self._whitener.T

    def _raw(self, points: Tensor) -> Tensor:
        centred = 2 * points - 1
        single = [torch.ones_like(centred), centred]
        for n in range(1, self._highest):
            single.append(((2 * n + 1) * centred * single[n] - n * single[n - 1]) / (n + 1))
        table = torch.stack([each * (2 * n + 1) ** 0.5 for n, each in enumerate(single)], -1)
        products = table[:, torch.arange(points.shape[1]), self._powers].prod(-1)
        logs = network_inputs(points)[:, points.shape[1] :]
        return torch.cat([products[:, : self._low], logs, products[:, self._low :]], 1)

    def fit(self, features: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Least squares in which outlying rows count for little, and the coefficients' errors."""
        features, target = features.double(), target.double()
        residual = target - target.median(0).values
        for _ in range(5):
            weight = 1 / (4 + (residual / spread(residual)).square().mean(1, keepdim=True))
            gram = (features * weight).T @ features + self._ridge * weight.sum()
            coefficients = torch.linalg.solve(gram, (features * weight).T @ target)
            residual = target - features @ coefficients
        scatter = features.square().T @ (weight * residual).square()
        return coefficients.float(), (
            1.3 * scatter.sqrt() / gram.diagonal()[:, None] + 1e-12
        ).float()

    def regress(self, features: Tensor, target: Tensor) -> Tensor:
        """Coefficients `(terms, columns)`, zero for each term that the data don't call for.

        Whole degrees are kept as far as they pay their way, and single terms if they stand out.
        The bars are high, as a needless term does its harm on the faces, where few pairs tell.
        """
        coefficients, errors = self.fit(features, target)
        evidence, price = (coefficients / errors).square(), math.log(len(target))
        gains = (evidence - price - 4 * (self.degrees[:, None] > 2)).cumsum(0)[
            self.degrees.bincount().cumsum(0) - 1
        ]
        kept = self.degrees[:, None] <= gains.argmax(0)
        kept |= evidence > 2 * math.log(evidence.numel()) + 12
        # Columns often share a trend, such as a common noise level, that none shows alone.
        shared = evidence.clamp(max=12).sum(1) > chi2.isf(0.002 / len(evidence), target.shape[1])
        return coefficients * (kept | shared[:, None])


def spread(residual: Tensor) -> Tensor:
    """Each column's robust standard deviation."""
    size = residual.abs()
    floor = 0.05 * size.clamp(max=3).mean(0)
    return (1.48 * size.median(0).values).maximum(floor).clamp(min=1e-7)


def log_sizes(residual: Tensor) -> Tensor:
    """A noisy reading of each residual's log scale."""
    return ((residual / spread(residual)).abs() + 0.2).log()


def misfit(residual: Tensor, scale: Tensor) -> Tensor:
    """Negative log-likelihood under Student's t with four degrees of freedom."""
    return 2.5 * ((residual / scale).square() / 4).log1p() + scale.log()
