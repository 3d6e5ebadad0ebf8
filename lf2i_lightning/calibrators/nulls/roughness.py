"""What a fit gets wrong at each θ, as far as that is known: a mean m and a scatter τ, in z."""

import math

import torch
from torch import Tensor, nn

from lf2i_lightning.calibrators.base import Coordinates
from lf2i_lightning.calibrators.nulls.quantiles import TOP
from lf2i_lightning.calibrators.nulls.surfaces import Lookup, network_inputs, tiled_lookup
from lf2i_lightning.core.batching import in_chunks
from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.networks.fitting import perceptron

_USUAL = 0.05


def mean_and_scatter(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """m and τ from a network's `(..., 2)`, which are 0 for no mean and the usual scatter."""
    mean, scatter = outputs.unbind(-1)
    return _USUAL * mean, (scatter + math.log(_USUAL)).sigmoid()


class Roughness(nn.Module, Saveable):
    """A surface that raises each normal score by (m + κ τ − δ)₊, up to `most`; `caution` is (κ, δ).

    Within `rim` of a face, τ is at least what it is that far in. Groups on the face all meet a
    ripple at one phase, so they show no scatter, and would hide what lies just beside them. With
    `by_axis`, that also holds for each face alone, as τ may grow along it into a corner.
    """

    centre: Tensor
    stepped = False
    knots = torch.tensor([-TOP, TOP], dtype=torch.float64)

    def __init__(
        self,
        dimensions: int,
        members: int,
        width: int,
        caution: tuple[float, float],
        rim: float = 0.0,
        most: float = TOP,
        by_axis: bool = False,
    ) -> None:
        super().__init__()
        self.dimensions, self.caution, self.rim, self.most = dimensions, caution, rim, most
        moves = [torch.ones(1, dimensions), torch.eye(dimensions)][: 1 + by_axis]
        self._moved = torch.cat(moves).bool()
        self.members = nn.ModuleList(
            perceptron(3 * dimensions, width, width, 2) for _ in range(members)
        )
        self.register_buffer("centre", torch.zeros(2))
        self.trust, self.offset = nn.Parameter(torch.ones(2) / 2), nn.Parameter(torch.zeros(2))

    def trusted(self, outputs: Tensor) -> Tensor:
        """The members' outputs, with only the real share of how they vary."""
        return self.offset + self.trust * (outputs - self.centre)

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """m and τ."""
        inputs = network_inputs(points)
        outputs = self.trusted(torch.stack([member(inputs) for member in self.members]))
        means, scatters = mean_and_scatter(outputs)
        return means.mean(0), scatters.square().mean(0).sqrt()

    def evened(self, points: Tensor, scores: Tensor) -> Tensor:
        """`scores`, less the mean and the scatter that the fit's error gives them."""

        def of(rows: slice) -> Tensor:
            mean, scatter = self(points[rows])
            return (scores[rows] - mean) / (1 + scatter.square()).sqrt()

        return in_chunks(of, len(scores), 8192)

    def margin(self, points: Tensor) -> Tensor:
        (mean, scatter), (confidence, tolerated) = self(points), self.caution
        for axes in self._moved:
            inner = points.clamp(self.rim, 1 - self.rim).where(axes, points)
            near = (inner != points).any(1)
            scatter[near] = scatter[near].maximum(self(inner[near])[1])
        return (mean + confidence * scatter - tolerated).clamp(0, self.most)

    def capped(self, most: float) -> "Roughness":
        other = self.replace(most=most)
        other.load_state_dict(self.state_dict())
        return other.requires_grad_(False)

    def bound(self, points: Tensor) -> Tensor:
        """`(rows, knots)`."""
        return self.knots.float() + self.margin(points)[:, None]

    def at(self, points: Coordinates, lowest: bool = False) -> Lookup:
        return tiled_lookup(self.bound, points, len(self.knots))
