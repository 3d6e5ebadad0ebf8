"""The region in which a simulator works."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.saveable import Saveable

if TYPE_CHECKING:
    from lf2i_lightning.core.space import Space


class WorkingRegion(Saveable):
    """Where a perceptron on the cube of `box` is at least `threshold`.

    `layers` holds each one's weights, with the bias as a last row, and tanh lies between them.
    The simulator may still fail at the rim of that region, but not from the height `sure` up.
    """

    def __init__(
        self, box: "Space", layers: Sequence[np.ndarray], threshold: float, sure: float
    ) -> None:
        self.box, self.layers, self.threshold, self.sure = box, layers, threshold, sure

    def without_rim(self) -> "WorkingRegion":
        return WorkingRegion(self.box, self.layers, self.sure, self.sure)

    def holds(self, theta: np.ndarray) -> np.ndarray:
        return self.heights(self.box.to_cube(theta)) >= self.threshold

    def heights(self, cube: np.ndarray) -> np.ndarray:
        heights = np.empty(len(cube))
        for rows in chunks(len(cube), 4096):
            values = cube[rows].astype(np.float32)
            for number, layer in enumerate(self.layers):
                values = (np.tanh(values) if number else values - 0.5) @ layer[:-1] + layer[-1]
            heights[rows] = values[:, 0]
        return heights
