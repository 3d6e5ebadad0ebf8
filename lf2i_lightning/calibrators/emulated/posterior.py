"""The posterior of a `QuantileNetwork`'s weights β, in Laplace's approximation.

The quantiles Qₖ(u) cut the line into bins of known probability pⱼ, and a pair tells only
the bin that its y falls in, so no tail is too heavy. Moving them by δzₖ = δQₖ / (dQ/dz) moves the
bins' probabilities by δpⱼ = φⱼ δzⱼ − φⱼ₋₁ δzⱼ₋₁, and to second order the log-likelihood by

    ℓ = Σᵢ [δp_j(i) / p_j(i) − ½ Σⱼ δpⱼ² / pⱼ]

Fisher scoring climbs ℓ plus the log prior, with Levenberg and Marquardt's damping. Between steps,
each group's prior variance is set to |β|² / γ, which maximises the evidence; γ is the number of its
weights that the pairs determine (MacKay 1992).
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from lf2i_lightning.calibrators.emulated.priors import WeightPrior
from lf2i_lightning.calibrators.nulls.network import QuantileNetwork
from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.distinct import distinct

_DRAWS = 16
# Draws of a trend that is shrunk further than this would not stay linear.
_LEAST_SHARE = 0.2
# A draw moves the pairs by Σ δz² ≈ γ, or less. This many times that is ruled out.
_LOOSEST = 3
# A change of the quantiles, as a root mean square in z.
_NEGLIGIBLE = 0.007
# Rows in a chunk, which stays in the cache, and in one estimate of the information.
_CHUNK, _SAMPLED = 8192, 4096
# A width's own prior: worth half a weight, of a tenth of the usual size.
_HYPER_WEIGHTS, _HYPER_SIZE = 0.5, 0.1


@dataclass(frozen=True)
class _Bins:
    """For some rows: Q, dQ/dz and φ at each knot, and 1 / p of each bin.

    Below the floor y is censored, and says nothing of a quantile (Powell 1986). So knots under it
    are left out, and their bins merged.
    """

    quantiles: Tensor
    slope: Tensor
    density: Tensor
    rarity: Tensor

    @classmethod
    def of(cls, quantiles: Tensor, slope: Tensor, knots: Tensor, floor: float) -> "_Bins":
        z, seen = knots.float()[:, None], quantiles > floor
        mass = _per_bin(torch.special.ndtr(z) * seen)
        density = (-z.square() / 2).exp() / math.sqrt(2 * math.pi) * seen
        return cls(quantiles.detach(), slope, density, (mass > 0) / (mass + 1e-9))

    def score(self, y: Tensor, row: Tensor) -> Tensor:
        """dℓ/dQ, of all the y that each `row` has."""
        edges = self.quantiles.masked_fill(self.density == 0, -math.inf)
        cell = (y > edges.gather(1, row.expand(len(edges), -1))).sum(0) * edges.shape[1] + row
        observed = cell.bincount(minlength=self.rarity.numel()).view_as(self.rarity)
        return self._towards(observed * self.rarity)

    def random_score(self) -> Tensor:
        """With the covariance that `score` has if the quantiles are right."""
        return self._towards(self.rarity.sqrt() * (2.0 * torch.randint(2, self.rarity.shape) - 1))

    def distance(self, change: Tensor) -> Tensor:
        """Σⱼ δpⱼ² / pⱼ for each row."""
        moved = pad(self.density * change / self.slope, (0, 0, 1, 1)).diff(dim=0)
        return (moved.square() * self.rarity).sum(0)

    def _towards(self, weights: Tensor) -> Tensor:
        return self.density / self.slope * weights.diff(dim=0)


@dataclass(frozen=True)
class Grouped:
    """Pairs by their distinct `points`, at each of which the network need only be run once."""

    points: Tensor
    counts: Tensor
    y: Tensor
    #: The point of each y, rising.
    row: Tensor
    #: What each pair counts for. Less than 1 makes a fit as stiff as on fewer, with less noise.
    worth: float

    @classmethod
    def of(cls, points: Tensor, y: Tensor, worth: float = 1.0) -> "Grouped":
        points, row, counts = distinct(points)
        row, order = row.sort()
        return cls(points, worth * counts.float(), y[order], row, worth)

    def of_rows(self, rows: slice) -> tuple[Tensor, Tensor]:
        """Their y, and each one's point among them."""
        own = slice(*torch.searchsorted(self.row, torch.tensor([rows.start, rows.stop])).tolist())
        return self.y[own], self.row[own] - rows.start


def _per_bin(cumulative: Tensor) -> Tensor:
    return pad(pad(cumulative, (0, 0, 1, 0)), (0, 0, 0, 1), value=1).diff(dim=0)


class WeightPosterior:
    """Its mode is `weights`, and `determined` is γ over all of them."""

    def __init__(self, network: QuantileNetwork, prior: WeightPrior, floor: float) -> None:
        self.network, self._prior, self._floor = network, prior, floor
        self.weights, self.determined, self._share = prior.start, 0.0, 1.0
        self._factors = torch.ones(len(prior.start), dtype=torch.float64)

    def extend(self, network: QuantileNetwork, prior: WeightPrior) -> None:
        """To a `network` with more weights, after the present ones."""
        self.network, self._prior = network, self._prior + prior
        self.weights = torch.cat([self.weights, prior.start])
        self._factors = pad(self._factors, (0, len(prior.start)), value=1)

    def shrink(self, share: float) -> None:
        """Keep this share of the trend, until the next `climb`. Its error stays what it was."""
        self.weights, self._share = self.network.shrunk(self.weights, share), share

    def climb(self, pairs: Grouped, steps: int, settling: int = 2) -> None:
        """Stops sooner, once a step promises little against the noise in the mode.

        No prior narrows while `settling`, as a unit that has not yet found its use would be lost.
        """
        self._pairs, self._inputs = pairs, self.network.inputs(pairs.points)
        self._attention, self._share = torch.ones(len(pairs.points)), 1.0
        self._information, damping = self._sampled_information(), 0.3
        for step in range(steps):
            gradient, rows = self._linearised()
            if step >= settling:
                self._weigh_evidence()
            gradient = gradient - self._precision * (self.weights - self._prior.mean)
            for _ in range(6):
                change = torch.cholesky_solve(gradient[:, None], self._factor(damping))[:, 0]
                curvature = self._information @ change + self._precision * change
                promised = float(change @ (gradient - curvature / 2))
                share = self._gain(change, rows) / (promised + 1e-12)
                damping = (
                    damping / 4 if share > 0.6 else damping if share > 0.25 else 4 * damping + 1
                )
                if share > 0:
                    self.weights = self.weights + change
                self._information = (self._information + self._sampled_information()) / 2
                if share > 0:
                    break
            little = 1 + self.determined / 20 + len(pairs.y) * _NEGLIGIBLE**2 / 2
            if step > settling + 1 and promised * (1 + damping / 10) < little:
                break
        # A running mean lags behind the mode, and the margins rest on this one.
        self._information = torch.stack([self._sampled_information() for _ in range(2)]).mean(0)

    def deviations(self) -> Tensor:
        """Draws of β, less the mode: `(draws, weights)`.

        Far from a window the likelihood is flat in its weights, so Laplace's draws may lay it over
        pairs that rule it out. A draw is shrunk until it moves them no more than chance allows.
        """
        noise = torch.randn(len(self.weights), _DRAWS, dtype=torch.float64)
        draws = torch.linalg.solve_triangular(self._factor().T, noise, upper=True).T.float()
        # The layers' errors largely cancel, which they go on doing only if the draws shrink too.
        draws = self.network.shrunk(draws.T, self._share).T.contiguous()
        draws /= max(self._share, _LEAST_SHARE)
        weights, pairs = self.weights.float(), len(self._pairs.y)
        inputs = self._inputs[:, self._pairs.row[torch.randint(pairs, (_SAMPLED,))]]
        slope = self.network.quantiles(weights[:, None], inputs)[1]
        for _ in range(8 if self.network.windows else 0):
            moved = self.network.moves(weights, draws, inputs, slope)[0].clamp(-3, 3).square()
            excess = pairs * moved.view(2, _DRAWS, -1).mean((0, 2)) > _LOOSEST * self.determined
            if not excess.any():
                break
            draws[excess] *= 0.7
        return draws

    @property
    def _precision(self) -> Tensor:
        return (self._factors * self._prior.size) ** -2

    def _factor(self, damping: float = 0) -> Tensor:
        """Cholesky's, of the posterior's precision. The last term outweighs single precision."""
        diagonal = self._precision + damping / self._prior.size**2
        diagonal = diagonal + 1e-5 * self._information.diagonal()
        return torch.linalg.cholesky(self._information + diagonal.diag())

    def _bins(self, weights: Tensor, rows: Tensor | slice) -> tuple[Tensor, _Bins]:
        quantiles, slope = self.network.quantiles(weights, self._inputs[:, rows])
        return quantiles, _Bins.of(quantiles, slope, self.network.knots, self._floor)

    @torch.enable_grad()
    def _linearised(self) -> tuple[Tensor, list[tuple[slice, _Bins, Tensor]]]:
        """dℓ/dβ; and the bins and dℓ/dQ of each chunk."""
        weights, parts = self.weights.float()[:, None].requires_grad_(), []
        for rows in chunks(self._inputs.shape[1], _CHUNK):
            quantiles, bins = self._bins(weights, rows)
            score = self._pairs.worth * bins.score(*self._pairs.of_rows(rows))
            parts.append((rows, bins, score))
            quantiles.backward(score)
        assert weights.grad is not None
        return weights.grad[:, 0].double(), parts

    def _gain(self, change: Tensor, parts: list[tuple[slice, _Bins, Tensor]]) -> float:
        """Of ℓ and the log prior. The rows that the step moves most get more attention."""
        weights, offset = (self.weights + change).float()[:, None], self.weights - self._prior.mean
        gain, distances = -float(self._precision @ (change * (offset + change / 2))), []
        for rows, bins, score in parts:
            moved = self.network.quantiles(weights, self._inputs[:, rows])[0] - bins.quantiles
            distances.append(bins.distance(moved))
            gain += float((score * moved).sum() - self._pairs.counts[rows] @ distances[-1] / 2)
        if not math.isfinite(gain):
            return -math.inf
        distance = torch.cat(distances)
        self._attention.lerp_(distance / (distance.mean() + 1e-20), 0.3)
        return gain

    @torch.enable_grad()
    def _sampled_information(self) -> Tensor:
        """Fisher's, from rows sampled by attention: a corner or a thin window has few of them."""
        count, counts = min(_SAMPLED, 8 * len(self._attention)), self._pairs.counts
        chance = counts * (self._attention + 0.5) / (counts @ (self._attention + 0.5))
        evenly = (torch.arange(count) + torch.rand(1)) / count
        rows = torch.searchsorted(chance.cumsum(0), evenly).clamp(max=len(chance) - 1)
        weights = self.weights.float()[:, None].expand(-1, count).requires_grad_()
        quantiles, bins = self._bins(weights, rows)
        scores = bins.random_score() / (count * chance[rows] / counts[rows]).sqrt()
        (gradients,) = torch.autograd.grad(quantiles, weights, scores)
        gradients = gradients.masked_fill_(gradients.abs() < 1e-15, 0)  # denormals are slow
        return (gradients @ gradients.T).double()

    def _weigh_evidence(self) -> None:
        prior = self._prior
        shares = 1 - self._precision * torch.cholesky_inverse(self._factor()).diagonal()
        squares = ((self.weights - prior.mean) / prior.size).square()
        total, count = (prior.group.bincount(each)[prior.group] for each in (squares, shares))
        factors = ((total + _HYPER_WEIGHTS * _HYPER_SIZE**2) / (count + _HYPER_WEIGHTS)).sqrt()
        factors = factors.clamp(self._factors / 2, self._factors * 2)
        self._factors, self.determined = factors.where(prior.group > 0, 1), float(shares.sum())
