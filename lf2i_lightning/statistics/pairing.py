"""How a statistic checks and calls its estimator, which may be any object of the user's."""

from typing import Any

import torch
from torch import Tensor, nn

from lf2i_lightning.errors import InputError
from lf2i_lightning.estimators.base import Estimator, frozen
from lf2i_lightning.estimators.batches import tiled
from lf2i_lightning.pairs import as_array
from lf2i_lightning.space import Space

_OFFERED_BY = {
    "moments": "flow, flow_matching, mlp, cnn or xgboost",
    "log_prob": "flow or flow_matching",
    "log_odds": "odds",
}
#: The columns that lead a raw summary, holding the shape of one row of x.
_AXES = 5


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


def ask(model: Any, method: str, *inputs: Tensor) -> Any:
    """Call the user's `method` on tensors, and return its array or arrays as float64 tensors.

    A torch module gets the dtype and device of its weights; anything else gets float64.
    """
    module = model if isinstance(model, nn.Module) else nn.Module()
    if not isinstance(model, Estimator):
        like = next(module.parameters(), torch.empty(0, dtype=torch.float64))
        inputs = tuple(value.to(like, copy=True) for value in inputs)
    with frozen(module):
        answer = getattr(model, method)(*inputs)
    if isinstance(answer, tuple):
        return tuple(torch.from_numpy(as_array(part, method)) for part in answer)
    return torch.from_numpy(as_array(answer, method))


def raw_summary(x: Tensor) -> Tensor:
    """x itself, flat and led by its shape, for a model that reads it afresh for every θ."""
    shape = x.new_tensor([*x.shape[1:], *[0] * (_AXES + 1 - x.ndim)])
    return torch.cat([shape.expand(len(x), -1), x[..., None].flatten(1)], 1)


def ask_pairs(
    model: Any, method: str, summary: Tensor, theta: Tensor, axes: int | None = None
) -> Tensor:
    """`method(theta, x)` for raw summaries and θ that broadcast, `(A, B)`.

    If a row of x has more than `axes` axes it is a dataset, and its terms are summed.
    """

    def terms(summary: Tensor, theta: Tensor) -> Tensor:
        grid = torch.broadcast_shapes(summary.shape[:2], theta.shape[:2])
        shape = [int(size) for size in summary[0, 0, :_AXES] if size]
        count = shape.pop(0) if axes is not None and len(shape) > axes else 1
        x = summary[..., _AXES:].expand(*grid, -1).reshape(-1, *shape)
        theta = theta.expand(*grid, -1).flatten(0, 1).repeat_interleave(count, 0)
        values = ask(model, method, theta, x)
        if not isinstance(values, Tensor) or values.numel() != len(x):
            raise InputError(f"{method}(theta, x) must return one number for each row, (N,).")
        return values.reshape(*grid, count).sum(-1)

    return tiled(terms, summary, theta, min(32_768, 2**21 // summary.shape[-1] + 1))


def ask_grid(model: Any, method: str, summary: Tensor, theta: Tensor, axes: int | None) -> Tensor:
    """`ask_pairs` for G values of θ at each pair: `(A, B, k)` and `(A, B, G, p)` to `(A, B, G)`."""
    grid = torch.broadcast_shapes(summary.shape[:2], theta.shape[:2])
    if theta.shape[2] == 1:
        return ask_pairs(model, method, summary, theta[:, :, 0], axes)[..., None]
    summary, theta = summary.expand(*grid, -1).flatten(0, 1), theta.expand(*grid, -1, -1)
    return ask_pairs(model, method, summary[:, None], theta.flatten(0, 1), axes).unflatten(0, grid)
