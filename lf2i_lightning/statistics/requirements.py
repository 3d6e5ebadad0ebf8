"""What a statistic requires of its estimator and space."""

from typing import Any

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space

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
