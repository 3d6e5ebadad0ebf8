"""An amortised estimate of the nuisances, for each observation and each value of interest."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from lf2i_lightning.calibrators.base import Coordinates
from lf2i_lightning.calibrators.problem import Problem
from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.networks.fitting import descend, perceptron
from lf2i_lightning.statistics.summaries import Summaries, coarsened


class Profile(nn.Module, Saveable):
    """ν̂(μ, x), quadratic in μ, with coefficients that a network reads from `Summaries.<field>`.

    A poor estimate costs set size and never validity, as the test is calibrated with it.
    """

    def __init__(self, field: str, scaling: Tensor, interest: int, nuisances: int) -> None:
        super().__init__()
        self.field, self.scaling, self.interest, self.count = field, scaling, interest, nuisances
        self.width = nuisances * (1 + 2 * interest)
        self.body = perceptron(scaling.shape[1], 32, 32, self.width)

    @torch.no_grad()
    def coefficients(self, summaries: Summaries) -> Tensor:
        rows = getattr(summaries, self.field)
        is_whole = rows.shape[1] == self.scaling.shape[1]
        return self.body(self._scaled(rows if is_whole else coarsened(rows)))

    def nuisances(self, coefficients: Tensor, at: Coordinates, reach: float = 0) -> list[Tensor]:
        estimates = []
        for own in coefficients.chunk(self.count, -1):
            estimate = 0.5 + own[..., 0]
            for i, coordinate in enumerate(at[: self.interest]):
                mu = coordinate.float() - 0.5
                estimate = estimate + mu * (own[..., 1 + 2 * i] + mu * own[..., 2 + 2 * i])
            estimates.append(estimate.clamp(-reach, 1 + reach))
        return estimates

    @classmethod
    def fitted(
        cls,
        problem: Problem,
        field: str,
        features: Tensor,
        points: Tensor,
        log_likelihood: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> "Profile":
        """Regress ν on (μ, x), then climb `log_likelihood(rows, points)`, if there is one.

        The regression alone shrinks away from the faces, where the worst case usually is.
        """
        interest, known, points = len(problem.interest), problem.known, points[:100_000]
        features = features[: len(points)].nan_to_num()
        low, centre, high = features[:50_000].quantile(features.new_tensor([0.1, 0.5, 0.9]), 0)
        scaling = torch.stack([centre, (high - low).where(high > low, 1)])
        profile = cls(field, scaling, interest, points.shape[1] - known)
        inputs = profile._scaled(features)

        def estimate(rows: Tensor, reach: float) -> Tensor:
            at = points[rows].unbind(1)
            return torch.stack(profile.nuisances(profile.body(inputs[rows]), at, reach), 1)

        def distance(rows: Tensor) -> Tensor:
            return (estimate(rows, 10) - points[rows, known:]).square().mean()

        def misfit(rows: Tensor) -> Tensor:
            assert log_likelihood is not None
            free = estimate(rows, 10)
            held = free.clamp(-0.1, 1.1)
            moved = torch.cat([points[rows, :known], held], 1)
            return (free - held).square().mean() - log_likelihood(rows, moved).mean()

        descend(profile.parameters(), distance, len(points), 300, batch=256)
        if log_likelihood is not None:
            descend(profile.parameters(), misfit, len(points), 300, rate=4e-3, batch=256)
        return profile

    def _scaled(self, features: Tensor) -> Tensor:
        return 2 * ((features.nan_to_num() - self.scaling[0]) / self.scaling[1]).asinh().float()
