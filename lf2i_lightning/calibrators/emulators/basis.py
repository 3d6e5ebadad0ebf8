"""Smooth functions of a point of the cube, and robust regression on them."""

from itertools import combinations_with_replacement
from math import comb

import torch
from torch import Tensor

_MAX_TERMS = 60
_MAX_DEGREE = 8


def polynomials(points: Tensor, degree: int) -> Tensor:
    """Products of Legendre polynomials up to a total `degree`, lowest first, of unit variance."""
    centred = 2 * points - 1
    single = [torch.ones_like(centred), centred]
    for n in range(1, degree):
        single.append(((2 * n + 1) * centred * single[n] - n * single[n - 1]) / (n + 1))
    table = torch.stack([each * (2 * n + 1) ** 0.5 for n, each in enumerate(single)], -1)
    axes = range(points.shape[1])
    powers = [
        [factors.count(axis) for axis in axes]
        for total in range(degree + 1)
        for factors in combinations_with_replacement(axes, total)
    ]
    return table[:, torch.arange(len(axes)), torch.tensor(powers)].prod(-1)


def terms(dimensions: int, degree: int) -> int:
    return comb(dimensions + degree, degree)


def highest_degree(dimensions: int, rows: int) -> int:
    most = min(_MAX_TERMS, rows // 30)
    return max([1] + [n for n in range(_MAX_DEGREE + 1) if terms(dimensions, n) <= most])


def network_inputs(points: Tensor) -> Tensor:
    """The point, and features that resolve the faces, where a scale may run to zero."""
    inside = points.clamp(0, 1)
    return torch.cat([4 * points - 2, (inside + 0.01).log() + 1, (1.01 - inside).log() + 1], 1)


def spread(residual: Tensor) -> Tensor:
    """Each column's robust standard deviation."""
    size = residual.abs()
    return (1.48 * size.median(0).values).maximum(0.05 * size.clamp(max=3).mean(0)).clamp(min=1e-7)


def misfit(residual: Tensor, scale: Tensor) -> Tensor:
    """Each row's negative log-likelihood under Student's t with four degrees of freedom."""
    return (2.5 * ((residual / scale).square() / 4).log1p() + scale.log()).sum(1)


def robust_fit(features: Tensor, target: Tensor) -> Tensor:
    """Least squares, reweighted so that outlying rows count for little."""
    features, target = features.double(), target.double()
    residual = target - target.median(0).values
    ridge = 1e-8 * len(features) * torch.eye(features.shape[1])
    for _ in range(5):
        weight = 1 / (4 + (residual / spread(residual)).square().mean(1, keepdim=True))
        weighted = (features * weight).T
        coefficients = torch.linalg.solve(weighted @ features + ridge, weighted @ target)
        residual = target - features @ coefficients
    return coefficients.float()


def best_polynomial(points: Tensor, target: Tensor) -> tuple[int, Tensor]:
    """The degree that the Bayesian information criterion picks, and its coefficients."""
    points, target = points[:20_000], target[:20_000]
    highest = highest_degree(points.shape[1], len(points))
    features, fits = polynomials(points, highest), []
    for degree in range(highest + 1):
        used = features[:, : terms(points.shape[1], degree)]
        coefficients = robust_fit(used, target)
        residual = target - used @ coefficients
        # One scale for all degrees would favour the first; each gets its own best.
        scale = spread(residual)
        for _ in range(3):
            weight = 5 / (4 + (residual / scale).square())
            scale = (weight * residual.square()).mean(0).sqrt().clamp(min=1e-7)
        penalty = coefficients.numel() * torch.tensor(len(points)).log() / 2
        fits.append((float(misfit(residual, scale).double().sum() + penalty), degree, coefficients))
        if degree >= min(fits)[1] + 3:
            break
    return min(fits)[1:]
