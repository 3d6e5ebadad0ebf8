"""Small problems, quick fits, and the estimators and statistics that the package holds."""

import inspect
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch

import lf2i_lightning as lf
from lf2i_lightning.core.pairs import as_observations
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.estimators import density, truncated
from lf2i_lightning.estimators.base import Estimator
from lf2i_lightning.estimators.batches import read_batch
from lf2i_lightning.networks.fitting import descend
from lf2i_lightning.protocols import Statistic
from tests.discovery import kinds

# The parameter of interest comes second, so that a muddled order shows.
SPACE = lf.Space({"b": (10, 14), "a": (-3, 3)}, interest=["a"])
NOISE = 0.4


ESTIMATORS = kinds("estimators", Estimator)
STATISTICS = [
    kind
    for kind in kinds("statistics", Statistic)
    if "estimator" in inspect.signature(kind.__init__).parameters
]


def pairs(count, seed=0):
    """x is a noisy `a`, that noise's variance, and a noisy `b`."""
    rng = np.random.default_rng(seed)
    theta = SPACE.from_unit(rng.random((count, 2)))
    noisy = theta + NOISE * rng.standard_normal((count, 2))
    return theta, np.column_stack([noisy[:, 1], np.full(count, NOISE**2), noisy[:, 0]])


@contextmanager
def brief_distilling():
    """For a fit whose moments need only be rough."""
    with patch.object(density, "_STEPS", 60), patch.object(truncated, "_STEPS", 60):
        yield


def fit(kind, space, theta, x, steps=60, shape=None, finish=True, **options):
    data = lf.Pairs(theta, as_observations(x))
    with seeded(0):
        estimator = kind(space, shape or data.x.shape[1:], **options)
        estimator.prepare(data)
        if estimator.trainable:

            def loss(rows):
                return estimator.loss(torch.tensor(theta[rows]), read_batch(data.x, rows.numpy()))

            trained = [weights for weights in estimator.parameters() if weights.requires_grad]
            descend(trained, loss, len(data), steps, rate=5e-3, batch=256)
        if finish:
            estimator.eval().finish(data, data.take(np.arange(10)))
    return estimator.eval()
