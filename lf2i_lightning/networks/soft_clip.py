"""The map between the unit cube and the unbounded space where densities are modelled."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus


class SoftClip(nn.Module):
    """u = w [softplus(z / w) − softplus((z − 1) / w)], for each of `size` coordinates.

    It is linear but for a margin w at each face, so a location family stays one, which a logit
    would spoil. A face itself is at infinite z: u is held `gaps` inside.
    """

    margin: Tensor
    gaps: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("margin", torch.full((size,), 0.05, dtype=torch.float64))
        self.register_buffer("gaps", torch.full((2, size), 1e-3, dtype=torch.float64))

    def fit(self, unit: Tensor, spread: Tensor) -> None:
        """Suit the margins to a posterior sd of about `spread`, and the gaps to the labels."""
        self.margin.copy_((spread / 2).clamp(0.01, 0.08))
        for side, distance in enumerate((unit, 1 - unit)):
            if distance.numel():
                # A prior over many decades keeps its labels very near a face.
                nearest = distance.where(distance > 0, 1).quantile(0.005, dim=0)
                self.gaps[side] = torch.minimum(0.1 * self.margin, nearest).clamp(min=1e-12)

    def forward(self, z: Tensor) -> Tensor:
        z, w = z.double(), self.margin
        return (w * (softplus(z / w, threshold=40) - softplus((z - 1) / w, threshold=40))).clamp(
            0, 1
        )

    def inverse(self, unit: Tensor, nearer: float = 1.0) -> tuple[Tensor, Tensor]:
        """z and log dz/du of the leading coordinates, the gaps being multiplied by `nearer`."""
        w, (low, high) = self.margin[: unit.shape[-1]], nearer * self.gaps[:, : unit.shape[-1]]
        unit = unit.clamp(low, 1 - high)
        above, below = -torch.expm1(-unit / w), -torch.expm1((unit - 1) / w)
        return unit + w * (above / below).log(), (1 / above + 1 / below - 1).log()

    def hold(self, z: Tensor) -> Tensor:
        """z kept within the images of the faces."""
        low, high = self.inverse(torch.stack([self.margin * 0, self.margin * 0 + 1]))[0]
        return z.double().clamp(low, high)
