"""Where a hole may lie, as told by networks that assume nothing about its shape."""

from collections.abc import Sequence

from torch import Tensor, nn

from lf2i_lightning.core.saveable import Saveable


def excesses(layers: Sequence[Tensor], points: Tensor) -> Tensor:
    """Each network's, `(members, rows)`. Sines come first, as a hole is narrow on the cube."""
    inner, phase, middle, bias, outer, offset = layers
    waves = (inner @ ((points.T - 0.5) * 12**0.5) + phase).sin()
    hidden = nn.functional.silu(3 / middle.shape[-1] ** 0.5 * middle @ waves + bias)
    return 1.5 * ((outer @ hidden)[:, 0] + offset).sigmoid() - 0.05


class HoleOutline(Saveable):
    """0 where the networks' mean excess is under `outside`, and rising to 1 at `inside`."""

    def __init__(self, layers: Sequence[Tensor], outside: float, inside: float) -> None:
        self.layers, self.outside, self.inside = layers, outside, inside

    def __call__(self, points: Tensor) -> Tensor:
        excess = excesses(self.layers, points).mean(0)
        return ((excess - self.outside) / (self.inside - self.outside + 1e-9)).clamp(0, 1)
