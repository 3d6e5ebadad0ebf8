"""θ̂ = argmin T(x; θ): the point estimate, and a start for finding narrow sets."""

import torch
from torch import Tensor

from lf2i_lightning.core.designs import sobol, with_faces
from lf2i_lightning.inference.inversion.search import Objective


def minimise(objective: Objective, count: int, dimensions: int) -> tuple[Tensor, Tensor]:
    """Points `(count, dimensions)` and the values there, by a shrinking pattern search."""
    rows, starts = torch.arange(count), min(1024, 48**dimensions)
    points = torch.from_numpy(with_faces(starts, dimensions, seed=0, share=0.05))
    value, index = objective(rows, points[None]).min(1)
    best = points[index]
    if dimensions == 0:
        return best, value
    step = torch.full((count, 1, 1), 0.7 * starts ** (-1 / dimensions), dtype=torch.float64)
    for turn in range(min(14 * dimensions, 50)):
        # The axes turn each time, so that a slanted valley is followed.
        axes = torch.linalg.qr(torch.from_numpy(sobol(dimensions, dimensions, turn)) - 0.5)[0]
        trials = (best[:, None] + step * torch.cat([axes, -axes])).clamp(0, 1)
        tried, index = objective(rows, trials).min(1)
        better = tried < value
        best, value = trials[rows, index].where(better[:, None], best), tried.minimum(value)
        step = step * torch.where(better, 0.6 if dimensions == 1 else 1.0, 0.5)[:, None, None]
    return best, value
