"""A classifier of true against mismatched pairs, whose logit is the log likelihood."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lf2i_lightning.core.pairs import Pairs, as_observations, take
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.base import frozen
from lf2i_lightning.estimators.batches import subsample
from lf2i_lightning.estimators.neural import NeuralEstimator, paired_rows, require_positive
from lf2i_lightning.estimators.profiles import FEWEST_PAIRS, LearnedReduction
from lf2i_lightning.networks import circles, gaussian
from lf2i_lightning.networks.backbone import zero_outputs
from lf2i_lightning.networks.encoders import Batch, observations, sizes_of, totals
from lf2i_lightning.networks.fitting import descend, perceptron
from lf2i_lightning.networks.soap import SOAP
from lf2i_lightning.networks.summit import Summit

#: A training step reads at most this many observations of each dataset, at random.
_MOST_READ = 8
# `finish` reads at most these many pairs and observations.
_ROWS, _OBSERVATIONS = 30_000, 10_000_000
_SHARPENING, _SHARPENING_RATE, _RIVALS = 1000, 0.3, 7


class Odds(NeuralEstimator):
    """o(x; θ) = ⟨f(x), g(θ)⟩, which is log p(x | θ) up to a term in x.

    Each x learns to pick its own θ among those of its batch. The towers hold a Gaussian likelihood
    exactly, and `rank` learned features beside it. A dataset's log odds need only the sum of f,
    so any n is served, and a grid of θ is a matrix product.
    """

    centre: Tensor
    spread: Tensor
    reach: Tensor
    prior_precision: Tensor

    def __init__(
        self,
        space: Space,
        shape: Sequence[int],
        n: Sequence[int] | None = None,
        missing: Sequence[int] = (),
        embedding: nn.Module | None = None,
        width: int | None = None,
        depth: int = 3,
        rank: int = 32,
        dropout: float | None = None,
    ) -> None:
        super().__init__(space, shape, n or (1,), missing)
        self.dropout = dropout
        require_positive(rank=rank)
        size, width = len(self.order) + len(space.periodic), self.choose_width(width)
        self.build(embedding, size, rank, width, depth, pooled=False)
        self.tower = perceptron(size + sum(self.counts), *[width] * depth, rank + 1)
        zero_outputs(self.tower[-1])
        self.register_buffer("centre", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("spread", torch.ones(size, dtype=torch.float64))
        self.register_buffer("reach", torch.tensor([[-2.0], [2.0]]).repeat(1, size))
        self.register_buffer("prior_precision", torch.eye(size, dtype=torch.float64))
        jumping = {*self.labels, *self.axes.integer, *self.axes.periodic}
        #: The places in `order` of the parameters along which ℓ can be climbed.
        self.smooth = [place for place in range(len(self.order)) if place not in jumping]
        described, tested = gaussian.packed_width(size) + rank + 1, len(space.interest)
        fixed = (0, tested) if space.nuisances else ()
        self.summits: Any = nn.ModuleList(Summit(described + n, len(self.order) - n) for n in fixed)

    @property
    def steps(self) -> int:
        return 700 if self._is_small else 1200

    @property
    def summary_cost(self) -> float:
        return (super().summary_cost + 0.5) * float(np.mean(self.n or 1))

    def fit_scales(self, unit: Tensor, x: Batch) -> None:
        unit = self._seamless(unit)
        self.centre.copy_(unit.mean(0))
        self.spread.copy_(unit.std(0).clamp(min=1e-6))
        standard = (unit - self.centre) / self.spread
        # A little beyond the labels: n would magnify a kink between the last of them and a face.
        self.reach.copy_(torch.stack([standard.amin(0) - 0.2, standard.amax(0) + 0.2]))
        identity = torch.eye(unit.shape[1], device=unit.device)
        self.prior_precision.copy_((standard.T @ standard / len(unit) + 1e-6 * identity).inverse())
        self.backbone.fit_baseline(observations(x), standard.repeat_interleave(sizes_of(x), 0))

    def loss(self, theta: Tensor, x: Batch) -> Tensor:
        x = self.shaped(x)
        sizes, candidates = sizes_of(x), self._of_theta(theta).T
        own = torch.arange(len(theta), device=theta.device)
        turns = torch.arange(min(_MOST_READ, int(sizes.max())), device=theta.device)
        first = torch.randint_like(sizes, 2**30) if self.training else torch.zeros_like(sizes)
        rows = (sizes.cumsum(0) - sizes)[:, None] + (first[:, None] + turns) % sizes[:, None]
        present = turns < sizes[:, None]
        each = candidates.new_zeros(*present.shape, len(candidates))
        each[present] = self._of_x(observations(x)[rows[present]])
        # Sums matter too, as a dataset's log odds multiply any error in θ by n.
        summaries = [each[:, 0], each.sum(1)][: len(turns)]
        losses = [
            nn.functional.cross_entropy((summary @ candidates).float(), own)
            for summary in summaries
        ]
        return torch.stack(losses).mean()

    def finish(self, training: Pairs, validation: Pairs) -> None:
        """Fit g to whole datasets, if they are large; then learn where ℓ peaks."""
        large = max(self.n or ()) > _MOST_READ
        if not (large or self.summits):
            return
        rows = subsample(len(training), min(_ROWS, int(_OBSERVATIONS / np.mean(self.n or 1)) + 500))
        order = torch.randperm(len(rows))
        summary = self.summarize(take(as_observations(training.x), rows))[order].to(self.device)
        theta = torch.as_tensor(self.space.as_theta(training.theta[rows]), device=self.device)
        unit = self.to_unit(theta[order][:, self.order])
        if large:
            self._sharpen(summary, unit)
        if self.space.is_constrained or len(rows) < FEWEST_PAIRS:
            return
        self.tower.requires_grad_(False)
        for reduction in self.reductions():
            if set(range(reduction.fixed, len(self.order))) <= set(self.smooth):
                reduction.fit(summary, unit)
        self.tower.requires_grad_(True)

    def reductions(self) -> list[LearnedReduction]:
        """With nuisances, that over all parameters and that over the nuisances."""
        fixed = 0, len(self.space.interest)
        return [LearnedReduction(self, *each) for each in zip(self.summits, fixed, strict=False)]

    def summarize(self, x: Any) -> Tensor:
        """f summed over each dataset, `(N, k)`."""
        return self.evaluate(lambda chunk: totals(self._of_x(observations(chunk)), chunk), x)

    def log_likelihood(self, summary: Tensor, theta: Tensor) -> Tensor:
        """ℓ `(A, B, G)` of summaries `(A, B, k)` at θ `(A, B, G, all parameters)`."""
        with frozen(self):
            parts = theta.flatten(0, 2).to(self.device).split(4096)
            features = torch.cat([self._of_theta(part) for part in parts])
        features = features.unflatten(0, theta.shape[:3])
        return torch.einsum("abk,abgk->abg", summary.to(features), features).cpu()

    def log_odds(self, theta: Any, x: Any) -> np.ndarray:
        """log p(x | θ) up to a term in x, `(N,)`, for all parameters in the space's order."""
        rows, summary = paired_rows(torch.tensor(self.space.as_theta(theta)), self.summarize(x))
        return self.log_likelihood(summary, rows[:, None])[:, 0, 0].numpy()

    def height(self, summary: Tensor, unit: Tensor) -> Tensor:
        """ℓ `(N,)`, row with row, at points of the unit cube."""
        return (summary * self._of_unit(unit.double())).sum(1)

    def description(self, summary: Tensor) -> Tensor:
        """A summary as a network can read it: its Gaussian, its mean features, and log n."""
        size, n = len(self.centre), summary[..., -1:]
        linear, quadratic = summary[..., 1 : 1 + size], summary[..., 1 + size :][..., : size**2]
        precision = self.prior_precision - 2 * (quadratic / n).unflatten(-1, (size, size))
        covariance = torch.linalg.inv_ex(precision)[0]
        packed = gaussian.pack((covariance * (linear / n)[..., None, :]).sum(-1), covariance)
        packed = packed.nan_to_num(0, 0, 0)  # a precision may round to a singular one
        return torch.cat([packed, summary[..., 1 + size + size**2 : -1] / n, n.log()], -1)

    def _sharpen(self, summary: Tensor, unit: Tensor) -> None:
        """Each whole dataset picks its own θ among near rivals, which a batch would seldom hold.

        θ and its rivals scatter alike about a centre, so none is the likelier before x is seen.
        """
        free = torch.zeros_like(unit[0])
        free[[*self.smooth, *self.axes.periodic]] = 1
        bounded = torch.zeros_like(free, dtype=torch.bool)
        bounded[self.smooth] = True

        def loss(rows: Tensor) -> Tensor:
            own, root = unit[rows, None], summary[rows, -1, None, None].sqrt()
            # From a posterior's width, by the baseline's errors, up to that of the space.
            least = (self.spread.min() * self.backbone.spread.min() / root).clamp(max=0.3)
            reach = least ** torch.rand_like(least).sqrt()
            steps = free * reach * torch.randn(len(rows), _RIVALS + 1, len(free)).to(unit)
            points = own + steps - steps[:, :1]
            outside = ((points - 0.5).abs() > 0.5)[..., bounded].any(2)
            outside[:, 0] = False
            features = self._of_unit(points.flatten(0, 1)).unflatten(0, points.shape[:2])
            heights = (summary[rows, None] * features).sum(2).masked_fill(outside, -torch.inf)
            return -heights.log_softmax(1)[:, 0].mean()

        rate = min(0.02, _SHARPENING_RATE / max(self.n or ()) ** 0.5)
        steps = min(_SHARPENING, 1 + len(unit) // 4)
        descend(self.tower.parameters(), loss, len(unit), steps, rate, 256, optimizer=SOAP)
        self.tower.zero_grad()

    def _of_x(self, x: Tensor) -> Tensor:
        # log N(t; m, V) − log N(t; 0, P) as a polynomial in t, whose terms cancel: so, float64.
        packed, learned = (part.double() for part in self.backbone(x))
        whitening = gaussian.whitening(packed)
        mean = (whitening * gaussian.unpack(packed)[0][:, None]).sum(2, keepdim=True)
        quadratic = (self.prior_precision - whitening.mT @ whitening).flatten(1) / 2
        constant = -mean.square().sum(1) / 2
        linear = (whitening * mean).sum(1)
        return torch.cat([constant, linear, quadratic, learned, torch.ones_like(constant)], 1)

    def _seamless(self, unit: Tensor) -> Tensor:
        """With each periodic coordinate as its cosine and sine."""
        if not (periodic := self.axes.periodic):
            return unit
        others = [place for place in range(unit.shape[1]) if place not in periodic]
        return torch.cat([unit[:, others], circles.on_circle(unit[:, periodic])], 1)

    def _of_theta(self, theta: Tensor) -> Tensor:
        return self._of_unit(self.to_unit(theta[:, self.order]))

    def _of_unit(self, unit: Tensor) -> Tensor:
        standard = (self._seamless(unit) - self.centre) / self.spread
        inputs = [standard.float().clamp(*self.reach)]
        for place, count in zip(self.labels, self.counts, strict=True):
            index = (unit[:, place, None] * (count - 1)).round()
            inputs.append(index == torch.arange(count).to(unit))
        learned = self.tower(torch.cat(inputs, 1))
        quadratic = (standard[:, None] * standard[..., None]).flatten(1)
        return torch.cat([torch.ones_like(standard[:, :1]), standard, quadratic, learned], 1)
