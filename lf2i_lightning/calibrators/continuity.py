"""A continuity correction for datasets of few events.

The empty dataset, and others that tell little apart from their count, give the law of T steps. A
smooth critical value would run along one, and lose all its mass wherever it dipped below. So the
calibration values are spread upwards over part of a step, which can only raise the quantiles.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree

from lf2i_lightning.calibrators.problem import Sample
from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.space import Space

_NEIGHBOURS, _REFERENCES = 32, 20_000


def corrected(sample: Sample, space: Space) -> Sample:
    """T + U s / (1 + n), for a uniform U, T's spread s at nearby θ, and a dataset of n events."""
    if len(sample) < _NEIGHBOURS:
        return sample
    points, values = space.to_cube(sample.theta), sample.value.numpy()
    tree, spread = KDTree(points[:_REFERENCES]), np.empty(len(sample))
    for rows in chunks(len(sample), 2**15):
        nearby = values[tree.query(points[rows], _NEIGHBOURS)[1]]
        spread[rows] = abs(nearby - np.median(nearby, 1, keepdims=True)).mean(1)
    shares = np.random.default_rng(len(sample)).random(len(sample))
    sizes = sample.summaries.x[:, 0].numpy()
    return replace(sample, value=torch.from_numpy(values + shares * spread / (1 + sizes)))
