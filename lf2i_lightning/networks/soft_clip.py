"""The map between the unit cube and the unbounded space where densities are modelled."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

# The share of the labels that tell how sharp the posterior is at a face, and the fewest that can.
_NEAR, _FEWEST = 0.03, 200


class SoftClip(nn.Module):
    """u = v softplus(z / v) − w softplus((z − 1) / w), for each of `size` coordinates.

    It is linear but for `margin`s v and w at the faces, so a location family stays one, which a
    logit would spoil. A face itself is at infinite z: u is held `gaps` inside.
    """

    margin: Tensor
    gaps: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("margin", torch.full((2, size), 0.05, dtype=torch.float64))
        self.register_buffer("gaps", torch.full((2, size), 1e-3, dtype=torch.float64))

    def fit(self, unit: Tensor, spread: Tensor, errors: Callable[[Tensor, Tensor], Tensor]) -> None:
        """Suit the margins to a posterior sd of about `spread`, and the gaps to the labels.

        No set is shorter than a gap, so a margin shrinks where the posterior is sharp at its face:
        `errors(rows, targets)` are the residuals of a regression on the x of those rows.
        """
        self.margin.copy_((spread / 2).clamp(0.01, 0.08))
        for side, distances in enumerate((unit, 1 - unit)):
            for column, distance in enumerate(distances.T):
                near = distance.argsort()[: int(_NEAR * len(unit))]
                if len(near) >= _FEWEST:
                    left = errors(near, distance[near, None]).std()
                    if 0 < left < 0.7 * distance[near].std():
                        self.margin[side, column].clamp_(max=left / 2)
                # A prior over many decades keeps its labels very near a face.
                nearest = distance.where(distance > 0, 1).quantile(0.005)
                self.gaps[side, column] = nearest.minimum(0.1 * self.margin[side, column])
        self.gaps.clamp_(min=1e-12)

    def forward(self, z: Tensor) -> Tensor:
        z, (v, w) = z.double(), self.margin[:, : z.shape[-1]]
        unit = v * softplus(z / v, threshold=40) - w * softplus((z - 1) / w, threshold=40)
        return unit.clamp(0, 1)

    def inverse(self, unit: Tensor, nearer: float = 1.0) -> tuple[Tensor, Tensor]:
        """z and log dz/du of the leading coordinates, the gaps being multiplied by `nearer`."""
        size = unit.shape[-1]
        (v, w), (low, high) = self.margin[:, :size], nearer * self.gaps[:, :size]
        unit = unit.clamp(low, 1 - high)
        above, below = -torch.expm1(-unit / v), -torch.expm1((unit - 1) / w)
        return unit + v * above.log() - w * below.log(), (1 / above + 1 / below - 1).log()

    def hold(self, z: Tensor) -> Tensor:
        """z kept within the images of the faces."""
        low, high = self.inverse(self.gaps.new_tensor([[0], [1]]).expand_as(self.gaps))[0]
        return z.double().clamp(low, high)

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        if (margin := state.get(f"{prefix}margin")) is not None:
            state[f"{prefix}margin"] = margin.expand(2, -1)  # earlier runs have one for both faces
        super()._load_from_state_dict(state, prefix, *args)
