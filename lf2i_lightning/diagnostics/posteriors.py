"""Moments and samples from any estimator, ours or the user's, by parameter name."""

import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.core.events import Events
from lf2i_lightning.core.pairs import Observations
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.batches import map_rows, split_moments
from lf2i_lightning.estimators.user_models import as_moments, call_model

_ROWS_AT_ONCE = 4096


def names_given(estimator: Any, space: Space) -> tuple[str, ...]:
    """The order of its moments and samples, which may stop short of the nuisances."""
    own = getattr(estimator, "space", space)
    return own.interest + own.nuisances


def takes_whole(estimator: Any, x: Observations) -> bool:
    """Whether x holds datasets of many sizes that needn't be given one size at a time."""
    return isinstance(x, Events) and getattr(estimator, "pooling", None) is not None


def moments_of(estimator: Any, x: Observations) -> tuple[np.ndarray, np.ndarray]:
    if takes_whole(estimator, x):
        return estimator.moments(x)

    def of_chunk(x: Tensor) -> Tensor:
        mean, covariance = as_moments(call_model(estimator, "moments", x.double()), len(x))
        return torch.cat([mean[:, None], covariance], 1)

    return split_moments(map_rows(of_chunk, x, _ROWS_AT_ONCE))


def can_sample(estimator: Any) -> bool:
    """Whether it has `sample(x, count, seed)`; many models have a `sample` that means otherwise."""
    sample = getattr(estimator, "sample", None)
    return callable(sample) and {"count", "seed"} <= set(inspect.signature(sample).parameters)


def samples_of(estimator: Any, x: Observations, count: int, seed: int) -> np.ndarray:
    """`(N, count, parameters)`, for few enough rows to take at once.

    They follow the estimator's density, so none is moved onto the border of a constraint.
    """
    method = "sample_in_box" if hasattr(estimator, "sample_in_box") else "sample"
    if takes_whole(estimator, x):
        return getattr(estimator, method)(x, count=count, seed=seed)

    def of_chunk(x: Tensor) -> Tensor:
        return call_model(estimator, method, x.double(), count=count, seed=seed)

    return map_rows(of_chunk, x, len(x)).numpy()
