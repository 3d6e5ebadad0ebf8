"""What a trend may have missed at each corner, edge and face of the pairs."""

from torch import Tensor

from lf2i_lightning.core.saveable import Saveable


def ramps(points: Tensor, slopes: Tensor, offsets: Tensor) -> Tensor:
    """(slope · u − offset)₊, `(rows, rims)`: 1 at the outermost pair, and little more beyond."""
    return (points @ slopes.T - offsets).clamp(0, 1.4)


class Rims(Saveable):
    """A shift in z of Σⱼ aⱼ rampⱼ(u), where a is normal: `mean` + `root` ε."""

    def __init__(self, slopes: Tensor, offsets: Tensor, mean: Tensor, root: Tensor) -> None:
        self.slopes, self.offsets, self.mean, self.root = slopes, offsets, mean, root

    def __call__(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Its mean, where that is above 0, and its variance."""
        features = ramps(points, self.slopes, self.offsets)
        return (features @ self.mean).clamp(min=0), (features @ self.root).square().sum(1)
