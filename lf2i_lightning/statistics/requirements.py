"""What a statistic requires of its estimator and space, and what is required of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from lf2i_lightning import storage
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import Pairs
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.core.space import Space
from lf2i_lightning.protocols import Statistic
from lf2i_lightning.statistics.summaries import observe, score_rows

_OFFERED_BY = {
    "moments": "flow, flow_matching, mlp, cnn or xgboost",
    "log_prob": "flow, flow_matching or mixture",
    "log_odds": "odds",
}


def require(estimator: Any, method: str, statistic: str) -> None:
    if not callable(getattr(estimator, method, None)):
        lacking = (
            "there is no estimator"
            if estimator is None
            else f"the estimator {type(estimator).__name__} has none"
        )
        raise InputError(
            f"statistic={statistic} needs {method}(), and {lacking}: "
            f"use estimator={_OFFERED_BY[method]}, or another statistic."
        )


def space_of(estimator: Any, space: Space | None) -> Space:
    own = getattr(estimator, "space", None)
    space = space or own
    if not isinstance(space, Space):
        raise InputError(
            "The estimator has no `space`: give the statistic one, as space=lf.Space(...)."
        )
    if isinstance(own, Space) and (own.names, own.categories) != (space.names, space.categories):
        raise InputError(f"The estimator is for {own}: give a space with the same parameters.")
    return space


def require_fit_to_calibrate(
    statistic: Statistic, space: Space, example: Pairs, columns: Sequence[str] | None
) -> None:
    """Refuse a model that would misread x's columns, and a T that depends on the other rows.

    The law of such a T is that of calibration's batches, and of no observation on its own.
    """
    if hasattr(statistic.estimator, "require_columns"):
        statistic.estimator.require_columns(columns)
    if not storage.holds_own_code(statistic):
        return
    x: Any = example.x
    theta = example.theta[:, space.columns(space.interest)]
    statistic, half = statistic.for_shape(x.shape[1:]), len(x) // 2

    def first_half(rows: np.ndarray) -> np.ndarray:
        with seeded(0):
            summary = observe(statistic, x[rows]).summary
            return score_rows(statistic, summary, torch.from_numpy(theta[rows]))[:half].numpy()

    every = np.arange(len(x))
    values, again, beside_copies = map(first_half, (every, every, every * (every < half)))
    # A random T can't be told from one that depends on its batch.
    known = np.isfinite(values) & (values == again)
    if known.sum() > half / 2:
        changed = ~np.isclose(beside_copies[known], values[known], 1e-3, 1e-3 * values[known].std())
        if changed.mean() > 0.5:
            raise InputError(
                "The statistic of a row changes with the other rows of its batch: put a network "
                "in eval() mode, and scale x by fixed numbers, not by the batch's own."
            )
