"""Taking the region in which a simulator always fails out of a space.

No observation can come from there. But no pair could reject it either, so it would be in every set.
"""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lf2i_lightning.core.designs import place, sobol
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.core.space import Space
from lf2i_lightning.core.working import WorkingRegion
from lf2i_lightning.networks.fitting import descend, perceptron

log = logging.getLogger(__name__)

#: A region is left out only on this many failures, and if the log odds of success are below this.
_FEWEST_FAILURES, _HOPELESS = 50, -5.0
#: What is this near to a success, in the cube, stays.
_REACH = 0.01
_MOST_MOVED, _WIDTH, _STEPS = 2000, 32, 600


def without_failing(space: Space, tried: np.ndarray, succeeded: np.ndarray, seed: int) -> Space:
    """`space`, less any region that holds many of the θ `tried`, and is far from every success.

    A classifier of success orders the space, and the cut lies below all successes, each moved
    by `_REACH`. So a region where the simulator fails only often is kept.
    """
    if (~succeeded).sum() < _FEWEST_FAILURES or not succeeded.any():
        return space
    box = space.box(space.names)
    cube = box.to_cube(tried)
    with seeded(seed), torch.inference_mode(False):
        classifier = WorkingRegion(box, _classifier(cube, succeeded), 0, 0)
    heights = classifier.heights(cube)
    order = heights.argsort()

    def around(rows: np.ndarray, reach: float) -> np.ndarray:
        steps = reach * np.eye(cube.shape[1])
        moves = np.vstack([0 * steps[:1], steps, -steps])
        moved = (cube[rows[:_MOST_MOVED]] + moves[:, None]).clip(0, 1)
        return classifier.heights(moved.reshape(-1, cube.shape[1]))

    least = around(order[succeeded[order]], _REACH).min()
    threshold = float(min(least, heights[succeeded].min() - 1, _HOPELESS))
    if (heights < threshold).sum() < _FEWEST_FAILURES:
        return space
    # Failures that are as high as the successes come by chance, anywhere.
    usual = max(np.median(heights[succeeded]) - 2, threshold)
    highest = order[~succeeded[order] & (heights[order] < usual)][::-1]
    sure = float(min(around(highest, _REACH / 3).max(), usual))
    return space.replace(works=WorkingRegion(box, classifier.layers, threshold, sure))


def left_out(space: Space) -> dict[str, Any]:
    """A note on the region that `without_failing` took out, which is also logged."""
    if space.works is None:
        return {}
    theta = place(space.replace(works=None), sobol(2**14, len(space.names), 0))
    failing = theta[~space.works.holds(theta)]
    if not len(failing):
        return {}
    share, limits = len(failing) / len(theta), ", ".join(_limits(space, failing))
    summary = (
        f"The simulator always fails in {share:.1%} of the space, within {limits}. That region is "
        "left out of every set: if it should not be, fix the simulator there."
    )
    log.warning(summary)
    return {"left_out": {"share": share, "summary": summary}}


def _limits(space: Space, theta: np.ndarray) -> Sequence[str]:
    return [
        f"{name} in {[space.categories[name][int(index)] for index in np.unique(values)]}"
        if name in space.categories
        else f"{values.min():.3g} ≤ {name} ≤ {values.max():.3g}"
        for name, values in zip(space.names, theta.T, strict=True)
    ]


def _classifier(cube: np.ndarray, succeeded: np.ndarray) -> list[np.ndarray]:
    inputs, labels = torch.tensor(cube - 0.5).float(), torch.tensor(succeeded).float()
    network = perceptron(cube.shape[1], _WIDTH, _WIDTH, 1, activation=nn.Tanh)
    layers = [layer for layer in network if isinstance(layer, nn.Linear)]
    layers[0].weight.data *= 4  # a border is sharp

    def loss(rows: Tensor) -> Tensor:
        logits = network(inputs[rows])[:, 0]
        return nn.functional.binary_cross_entropy_with_logits(logits, labels[rows])

    descend(network.parameters(), loss, len(cube), _STEPS, rate=3e-2)
    return [torch.vstack([layer.weight.T, layer.bias]).numpy(force=True) for layer in layers]
