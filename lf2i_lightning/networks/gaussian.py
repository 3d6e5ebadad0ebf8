"""Gaussians packed into vectors, any real vector being a valid one.

A packed Gaussian is `[m, log s, a]`, of width p(p + 3)/2. With d = θ − m, the residuals
rᵢ = (dᵢ + Σⱼ₍ⱼ<ᵢ₎ aᵢⱼ dⱼ) / sᵢ are standard normal. The first k of them read only the first k
coordinates, so a leading marginal is a selection of entries.
"""

import math

import torch
from torch import Tensor


def packed_width(size: int) -> int:
    return size * (size + 3) // 2


def unpack(packed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    size = (math.isqrt(9 + 8 * packed.shape[-1]) - 3) // 2
    mean, log_scale, slopes = packed.split([size, size, packed.shape[-1] - 2 * size], -1)
    return mean, log_scale, slopes


def below_diagonal(size: int, device: torch.device | None = None) -> tuple[Tensor, Tensor]:
    rows, columns = torch.tril_indices(size, size, -1, device=device)
    return rows, columns


def leading(packed: Tensor, size: int) -> Tensor:
    """The marginal of the first `size` coordinates."""
    mean, log_scale, slopes = unpack(packed)
    kept = size * (size - 1) // 2
    return torch.cat([mean[..., :size], log_scale[..., :size], slopes[..., :kept]], -1)


def whiten(packed: Tensor, value: Tensor) -> Tensor:
    """The residuals r of `value`, `(..., p)`. Leading axes broadcast."""
    mean, log_scale, slopes = unpack(packed)
    offset = value - mean
    if packed.ndim == offset.ndim == 3 and packed.shape[1] == 1 and min(offset.shape[1:]) > 3:
        return offset @ whitening(packed[:, 0]).mT.to(offset.dtype)  # one matrix serves a row
    if mean.shape[-1] > 1:
        rows, columns = below_diagonal(mean.shape[-1], packed.device)
        offset = offset.index_add(-1, rows, slopes * offset.index_select(-1, columns))
    return offset * (-log_scale).exp()


def negative_log_prob(packed: Tensor, value: Tensor) -> Tensor:
    """−log density of `value`, less the constant p/2 log 2π."""
    return whiten(packed, value).square().sum(-1) / 2 + unpack(packed)[1].sum(-1)


def whitening(packed: Tensor) -> Tensor:
    """The lower triangular W with r = W d, so that WᵀW is the precision."""
    mean, log_scale, slopes = unpack(packed)
    matrix = torch.diag_embed(torch.ones_like(mean))
    matrix[(..., *below_diagonal(mean.shape[-1], packed.device))] = slopes
    return matrix * (-log_scale).exp()[..., None]


def cholesky(packed: Tensor) -> Tensor:
    """The lower triangular L with d = L r, so that LLᵀ is the covariance."""
    return _inverse(whitening(packed))


def pack(mean: Tensor, covariance: Tensor) -> Tensor:
    """NaN where `covariance` is not positive definite."""
    factor, failure = torch.linalg.cholesky_ex(covariance)
    scale = factor.diagonal(0, -2, -1)
    slopes = (_inverse(factor) * scale[..., None])[
        (..., *below_diagonal(mean.shape[-1], mean.device))
    ]
    packed = torch.cat([mean, scale.log(), slopes], -1)
    return packed.masked_fill(failure[..., None] != 0, torch.nan)


def covariance(residuals: Tensor) -> Tensor:
    """Of centred rows, and always positive definite."""
    matrix = residuals.T @ residuals / len(residuals)
    return matrix + torch.diag(1e-6 * matrix.diagonal() + 1e-12)


def _inverse(lower: Tensor) -> Tensor:
    # Forward substitution over all rows at once: LAPACK would be called once for each matrix.
    identity = torch.eye(lower.shape[-1], dtype=lower.dtype, device=lower.device)
    inverse = torch.zeros_like(lower)
    for row, unit in enumerate(identity):
        known = (lower[..., row, :row, None] * inverse[..., :row, :]).sum(-2)
        inverse[..., row, :] = (unit - known) / lower[..., row, row, None]
    return inverse
