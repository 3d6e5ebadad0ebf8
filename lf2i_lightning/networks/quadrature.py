"""Maxima and integrals of log likelihoods over some of the parameters, in batches."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from lf2i_lightning.core.designs import lattice, sobol
from lf2i_lightning.core.limits import refuse_above
from lf2i_lightning.core.space import Space
from lf2i_lightning.networks import laplace
from lf2i_lightning.networks.axes import Axes
from lf2i_lightning.networks.tiling import tiled

#: Summaries `(A, B, k)` and θ `(A, B, G, all parameters)` to `(A, B, G)`; A or B of 1 broadcasts.
LogLikelihood = Callable[[Tensor, Tensor], Tensor]

_LINE_NODES, _MOST_NODES, _MOST_LABELLINGS = 33, 512, 1000
#: Integers are listed like categories while all have no more combinations than this.
_MOST_LISTED = 64
#: Nodes further from a peak than this squared distance, in sd, belong to other modes.
_FAR = 25


class Quadrature:
    """Profiles or marginalises the parameters `free`; θ holds the others, in the order `fixed`.

    Categories are enumerated. Continuous parameters are scanned on nodes that all rows share; a
    row whose peak falls between them goes on by itself. A Gaussian comes out all but exact.
    """

    def __init__(self, space: Space, free: Sequence[str], fixed: Sequence[str] = ()) -> None:
        listed = space.listed(free, _MOST_LISTED)
        labels, counts = list(listed), list(map(len, listed.values()))
        refuse_above(
            _MOST_LABELLINGS, math.prod(counts), "combinations of categories", "merge some"
        )
        continuous = [name for name in free if name not in labels]
        self.size = size = len(continuous)
        self._labellings = torch.tensor(lattice(list(listed.values())))
        self._order = [[*fixed, *labels, *continuous].index(name) for name in space.names]
        self._space, self._columns = space, space.columns(continuous)
        self._axes = Axes([space.axes[name] for name in continuous])
        self._log_count = math.log(math.prod(counts))
        if size == 1:
            self._nodes = torch.linspace(0, 1, _LINE_NODES, dtype=torch.float64)[:, None]
            weights = 1 - ((self._nodes == 0) | (self._nodes == 1))[:, 0].double() / 2
        else:
            # Nodes at a fixed θ are paid for by every pair, so the climb does more of the work.
            count = min(16 * 2**size, _MOST_NODES) if fixed else _MOST_NODES
            self._nodes = torch.from_numpy(sobol(count if size else 1, size, 0))
            weights = torch.ones(len(self._nodes), dtype=torch.float64)
        self._weights = weights / weights.sum()
        self._spacing = len(self._nodes) ** (-1 / max(size, 1)) / 2
        self._draws = 32 * size

    def cost(self, shared: float, alone: float, integral: bool) -> float:
        """Rough microseconds for one result, from those for a height at a shared node or not."""
        own = (
            laplace.climbing_cost(self.size) + integral * self._draws
            if self.size > 1
            else 2 + 4 * integral
        )
        return len(self._labellings) * (len(self._nodes) * shared + own * (alone + 0.1))

    def maximum(self, log_likelihood: LogLikelihood, summary: Tensor, theta: Tensor) -> Tensor:
        """The greatest height, then the θ of all parameters that has it: `(A, B, 1 + P)`."""

        def best(summary: Tensor, theta: Tensor) -> Tensor:
            tops = torch.stack(
                [self._top(log_likelihood, summary, t) for t in self._labelled(theta)]
            )
            chosen = tops[..., :1].argmax(0, keepdim=True).expand(1, *tops.shape[1:])
            return tops.gather(0, chosen)[0]

        return self._tiled(best, summary, theta)

    def log_mean(self, log_likelihood: LogLikelihood, summary: Tensor, theta: Tensor) -> Tensor:
        """The log of the mean of exp(height) over the free parameters, `(A, B)`."""

        def mean(summary: Tensor, theta: Tensor) -> Tensor:
            parts = [self._log_mean(log_likelihood, summary, t) for t in self._labelled(theta)]
            return torch.stack(parts).logsumexp(0) - math.log(len(parts))

        return self._tiled(mean, summary, theta)

    def log_volume(self, theta: Tensor) -> Tensor:
        """What to add to heights at θ `(..., P)`, to make `log_mean` a physical integral.

        The mean is even on the parameters' own axes, and each category or integer counts as 1.
        """
        unit = self._axes.to_unit(theta[..., self._columns])
        return self._axes.slopes(unit).log().sum(-1) + self._log_count

    def _tiled(self, function: LogLikelihood, summary: Tensor, theta: Tensor) -> Tensor:
        pairs = torch.broadcast_shapes(summary.shape[:2], theta.shape[:2]).numel()
        # Work on θ takes the most memory, so tiles are larger the more rows share each θ.
        sharing = pairs // max(theta.shape[:2].numel(), 1)
        return tiled(function, summary, theta, 2**15 * min(sharing, 16) // len(self._nodes))

    def _labelled(self, theta: Tensor) -> list[Tensor]:
        return [
            torch.cat([theta, row.expand(*theta.shape[:2], -1)], -1) for row in self._labellings
        ]

    def _complete(self, theta: Tensor, points: Tensor) -> Tensor:
        """θ `(A, B, ·)` and unit `points` `(A, B, G, q)` as all parameters, `(A, B, G, P)`."""
        grid = torch.broadcast_shapes((*theta.shape[:2], 1), points.shape[:-1])
        free = self._axes.from_unit(points, rounded=True).expand(*grid, -1)
        return torch.cat([theta[:, :, None].expand(*grid, -1), free], -1)[..., self._order]

    def _heights(
        self, log_likelihood: LogLikelihood, summary: Tensor, theta: Tensor, points: Tensor
    ) -> Tensor:
        every = self._complete(theta, points)
        heights = log_likelihood(summary, every).clamp(min=-1e30)
        if not self._space.is_constrained:
            return heights
        admitted = self._space.admits(every.flatten(0, 2).numpy(), lenient=True)
        outside = ~torch.from_numpy(admitted).view(every.shape[:3])
        if points is self._nodes:  # a slice of the space may be too thin to hold any
            outside &= ~outside.all(-1, keepdim=True)
        return heights.masked_fill(outside, -1e30).nan_to_num(-1e30)

    def _top(self, log_likelihood: LogLikelihood, summary: Tensor, theta: Tensor) -> Tensor:
        heights = self._heights(log_likelihood, summary, theta, self._nodes)
        height, best = heights.max(-1)
        point, sharp = self._nodes[best], torch.full_like(best, self.size > 1, dtype=torch.bool)
        if self.size == 1:
            middle = best.clamp(1, _LINE_NODES - 2)
            left, centre, right = heights.gather(
                -1, middle[..., None] + torch.arange(-1, 2)
            ).unbind(-1)
            bend = 2 * centre - left - right
            shift = ((right - left) / 2 / bend.clamp(min=1e-12)).clamp(-1, 1).nan_to_num(0)
            vertex = ((middle + shift) / (_LINE_NODES - 1))[..., None]
            there = self._heights(log_likelihood, summary, theta, vertex[..., None])[..., 0]
            point, height = vertex.where((there > height)[..., None], point), there.maximum(height)
            sharp = bend > 4
        if sharp.any():
            own = self._of_rows(log_likelihood, summary, theta, sharp)
            peak = laplace.climb(own, point[sharp], height[sharp], self._spacing)
            point[sharp], height[sharp] = peak.point, peak.height
        return torch.cat([height[..., None], self._complete(theta, point[:, :, None])[:, :, 0]], -1)

    def _log_mean(self, log_likelihood: LogLikelihood, summary: Tensor, theta: Tensor) -> Tensor:
        heights = self._heights(log_likelihood, summary, theta, self._nodes)
        height, best = heights.max(-1)
        terms = (heights - height[..., None]).clamp(min=-60).exp() * self._weights
        total = terms.sum(-1)
        result = height + total.log()
        effective_nodes = total.square() / terms.square().sum(-1)
        sharp = effective_nodes < (0, 2.5, 60)[min(self.size, 2)]
        if sharp.any():
            own = self._of_rows(log_likelihood, summary, theta, sharp)
            peak = laplace.climb(own, self._nodes[best[sharp]], height[sharp], self._spacing)
            offsets = self._nodes - peak.point[:, None]
            far = ((offsets @ peak.precision) * offsets).sum(-1) > _FAR
            elsewhere = height[sharp] + (terms[sharp] * far).sum(-1).log()
            result[sharp] = laplace.log_mass(own, peak, self._draws).logaddexp(elsewhere)
        return result

    def _of_rows(
        self, log_likelihood: LogLikelihood, summary: Tensor, theta: Tensor, rows: Tensor
    ) -> laplace.Heights:
        summary, theta = (part.expand(*rows.shape, -1)[rows][:, None] for part in (summary, theta))
        heights = partial(self._heights, log_likelihood)

        def at(points: Tensor) -> Tensor:
            size = 2**15 // points.shape[1]
            parts = zip(summary.split(size), theta.split(size), points.split(size), strict=True)
            return torch.cat([heights(s, t, p[:, None])[:, 0] for s, t, p in parts])

        return at


def nothing_fixed() -> Tensor:
    """The θ that goes with a quadrature over all parameters."""
    return torch.zeros(1, 1, 0, dtype=torch.float64)
