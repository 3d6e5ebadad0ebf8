"""What spares ACORE and BFF a search, or an integral, for every pair."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from lf2i_lightning.networks.quadrature import Quadrature
from lf2i_lightning.networks.summit import Summit
from lf2i_lightning.networks.tiling import tiled

if TYPE_CHECKING:
    from lf2i_lightning.estimators.odds import Odds

# The pairs whose integral is worked out to be learned from, and those that judge the result.
_TAUGHT, _JUDGED = 3000, 400
FEWEST_PAIRS = _TAUGHT + _JUDGED


class LearnedReduction:
    """The odds' ℓ reduced by `summit` over all but the first `fixed` of their `order`."""

    def __init__(self, odds: "Odds", summit: Summit, fixed: int) -> None:
        self.odds, self.summit, self.fixed = odds, summit, fixed
        names = [*odds.space.interest, *odds.space.nuisances]
        self.free: Sequence[str] = names[fixed:]
        self._fixed_names = names[:fixed]

    def maximum(self, summary: Tensor, theta: Tensor) -> Tensor:
        """As `Quadrature.maximum`."""
        found = self._reduced(summary, theta)
        best = self.odds.from_unit(found[..., 2:])[..., torch.tensor(self.odds.order).argsort()]
        return torch.cat([found[..., :1], best], -1)

    def log_mean(self, summary: Tensor, theta: Tensor) -> Tensor:
        """As `Quadrature.log_mean`."""
        return self._reduced(summary, theta)[..., 1]

    @torch.no_grad()
    def fit(self, summary: Tensor, unit: Tensor) -> None:
        """On the summaries of training pairs, in a random order, and their θ in the unit cube."""
        odds, fixed = self.odds, self.fixed
        # A set's limits lie further from the estimate than most true values do.
        others = unit[:, :fixed].clone()
        if fixed and odds.summits[0].baseline.any():
            best = odds.summits[0](odds.description(summary))[0][:, :fixed]
            moved = torch.lerp(best.double(), others, 1 + torch.rand_like(others[:, :1]))
            smooth = [place for place in odds.smooth if place < fixed]
            others[:, smooth] = moved[:, smooth].clamp(0, 1)
        inputs = torch.cat([odds.description(summary), others], 1)

        def height(rows: Tensor, point: Tensor) -> Tensor:
            return odds.height(summary[rows], torch.cat([others[rows], point], 1))

        seen, known = len(unit) - _JUDGED, torch.arange(len(unit))[-_TAUGHT - _JUDGED :]
        self.summit.climb(inputs[:seen], unit[:seen, fixed:], height)
        search = Quadrature(odds.space, self.free, self._fixed_names)
        data, theta = summary[known, None].cpu(), odds.from_unit(others[known, None]).cpu()
        means = search.log_mean(odds.log_likelihood, data, theta)[:, 0]
        shares = means.to(unit) - height(known, self.summit(inputs[known])[0])
        self.summit.fit_share(inputs[known[:-_JUDGED]], shares[:-_JUDGED].clamp(-100, 0))
        data, theta = data[-_JUDGED:], theta[-_JUDGED:]
        tops, found = search.maximum(odds.log_likelihood, data, theta), self._reduced(data, theta)
        errors = [(tops - found[..., :1])[:, 0, 0].clamp(min=0), means[-_JUDGED:] - found[:, 0, 1]]
        self.summit.judge(torch.stack(errors, 1))

    @torch.no_grad()
    def _reduced(self, summary: Tensor, theta: Tensor) -> Tensor:
        """The maximum, the log mean, and the best point of the cube: `(A, B, 2 + P)`."""
        odds = self.odds

        def tile(summary: Tensor, theta: Tensor) -> Tensor:
            grid = torch.broadcast_shapes(summary.shape[:2], theta.shape[:2])
            summary, unit = summary.to(odds.device), odds.to_unit(theta.to(odds.device))
            parts = summary, odds.description(summary), unit
            summary, described, unit = (part.expand(*grid, -1).flatten(0, 1) for part in parts)
            point, share = self.summit(torch.cat([described, unit], 1))
            unit = torch.cat([unit, point], 1)
            top = odds.height(summary, unit).clamp(min=-1e30)[:, None]
            return torch.cat([top, top + share[:, None], unit], 1).unflatten(0, grid).cpu()

        return tiled(tile, summary, theta, 2048)
