"""A mixture of Gaussians: the law of what is left after a location and a scale."""

import math

import torch
from torch import Tensor, nn

from lf2i_lightning.calibrators.nulls.density import LabelDensity

# Starting partitions, as (shells around the centre, slices along the widest direction).
_STARTS = ((1, 1), (2, 1), (4, 1), (1, 3), (1, 8), (2, 6))
_ROWS, _THINNEST = 5000, 0.007


class ResidualMixture(nn.Module):
    """Component k is `means[k] + inverse(whiteners[k]) ε`, with lower-triangular whiteners."""

    def __init__(self, weights: Tensor, means: Tensor, covariances: Tensor) -> None:
        super().__init__()
        whiteners = torch.linalg.inv(torch.linalg.cholesky(covariances)).float()
        diagonal = whiteners.diagonal(dim1=1, dim2=2)
        # Offsets are in each component's own units, so one learning rate suits narrow and wide.
        self.start, self.unit = means.float(), 1 / diagonal
        self.logits = nn.Parameter(weights.log().float())
        self.offsets = nn.Parameter(torch.zeros_like(self.start))
        self.log_diagonal = nn.Parameter(diagonal.log())
        self.shear = nn.Parameter(whiteners / diagonal[..., None])

    @classmethod
    def fitted(cls, rows: Tensor) -> "ResidualMixture":
        """By expectation maximisation, with the components that the data can pay for."""
        rows = rows[:_ROWS].double()
        each = 1 + rows.shape[1] * (rows.shape[1] + 3) // 2
        starts = [s for s in _STARTS if s == (1, 1) or math.prod(s) * each <= len(rows) // 10]
        fits = [_expectation_maximisation(rows, *start) for start in starts]
        price = each * math.log(len(rows)) / 3
        return cls(*max(fits, key=lambda fit: fit[0] - price * len(fit[1]))[1:])

    @property
    def changes(self) -> int:
        """The width of `change`: for each component, a logit, a move and a stretch."""
        return self.start.shape[0] * (1 + 2 * self.start.shape[1])

    def _parts(self, change: Tensor | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        count, width = self.start.shape
        if change is None:
            change = torch.zeros(1, self.changes)
        logits, move, stretch = change.reshape(-1, count, 1 + 2 * width).split([1, width, width], 2)
        whiteners = self.log_diagonal.exp()[..., None] * (self.shear.tril(-1) + torch.eye(width))
        means = self.start + (self.offsets + move) * self.unit
        return (self.logits + logits[..., 0]).log_softmax(1), means, stretch.clamp(-8, 8), whiteners

    def log_prob(self, rows: Tensor, change: Tensor | None = None) -> Tensor:
        log_weights, means, stretch, whiteners = self._parts(change)
        white = ((rows[:, None] - means) * (-stretch).exp()).transpose(0, 1) @ whiteners.mT
        volume = (self.log_diagonal - stretch).sum(2)
        return (log_weights + volume - white.square().sum(2).T / 2).logsumexp(1)

    def draw(self, uniform: Tensor, change: Tensor | None = None) -> Tensor:
        """`(len(change) or 1, draws, width)`, from `uniform` `(draws, 1 + width)`."""
        log_weights, means, stretch, whiteners = self._parts(change)
        noise = torch.special.ndtri(uniform[:, 1:]).float() @ torch.linalg.inv(whiteners).mT
        choice = uniform[:, 0].float().expand(len(means), -1).contiguous()
        component = torch.searchsorted(log_weights.exp().cumsum(1)[:, :-1].contiguous(), choice)
        index = component[..., None].expand(-1, -1, means.shape[2])
        own = noise[component, torch.arange(len(uniform))]
        return means.gather(1, index) + stretch.exp().gather(1, index) * own


def label_density(points: Tensor) -> LabelDensity:
    rows = points[: 2 * _ROWS].double()
    # In units of a twentieth of the labels' spread, where a unit covariance is a small one.
    unit = rows.std(0).clamp(min=1e-3) / 20
    slices = min(max(len(rows) // 500, 1), 20)
    _, weights, means, covariances = _expectation_maximisation(rows / unit, 1, slices, floor=10)
    whiteners = torch.linalg.inv(torch.linalg.cholesky(covariances)) / unit
    parts = weights.float(), (means * unit).float(), whiteners.float()
    log_prob = LabelDensity(*parts, 0, 0).log_prob(points[: 10 * _ROWS])
    return LabelDensity(*parts, float(log_prob.median()), float(log_prob.quantile(_THINNEST)))


def _expectation_maximisation(
    rows: Tensor, shells: int, slices: int, floor: float = 0.1
) -> tuple[float, Tensor, Tensor, Tensor]:
    """The log-likelihood, weights, means and covariances."""
    count, width = rows.shape
    centred = (rows - rows.median(0).values).clamp(-5, 5)
    along = centred @ torch.linalg.eigh(centred.T @ centred)[1][:, -1]
    shell = (centred.norm(dim=1).argsort().argsort() / count) ** 2 * shells // 1
    part = shell.long() * slices + along.argsort().argsort() * slices // count
    shares = nn.functional.one_hot(part, shells * slices).T.double() + 1e-6
    for _ in range(1 if shells * slices == 1 else 25):
        totals = shares.sum(1) + 1e-9
        means = shares @ rows / totals[:, None]
        gaps = rows - means[:, None]
        # A little of a unit covariance keeps a component from collapsing onto a few rows.
        scatter = (gaps * shares[..., None]).mT @ gaps + floor * torch.eye(width)
        covariances = scatter / totals[:, None, None]
        covariances = covariances + 1e-8 * covariances.diagonal(dim1=1, dim2=2).diag_embed()
        whiteners = torch.linalg.inv(torch.linalg.cholesky(covariances))
        volume = whiteners.diagonal(dim1=1, dim2=2).log().sum(1) + (totals / count).log()
        joint = volume[:, None] - (gaps @ whiteners.mT).square().sum(2) / 2
        shares = joint.softmax(0)
    return float(joint.logsumexp(0).sum()), totals / count, means, covariances
