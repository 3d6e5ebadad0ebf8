"""Calls to a model of the user's, which may be any object."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import VARIES, Events
from lf2i_lightning.core.pairs import as_array
from lf2i_lightning.estimators.base import Estimator, frozen
from lf2i_lightning.networks.tiling import tiled

#: The columns that lead a raw summary, holding the shape of one row of x.
_AXES = 5
_VALUES_AT_ONCE = 2**21


def call_model(model: Any, method: str, *inputs: Tensor, **options: Any) -> Any:
    """Call the user's `method` on tensors, and return its array or arrays as float64 tensors.

    A torch module gets the dtype and device of its weights; anything else gets float64.
    """
    module = model if isinstance(model, nn.Module) else nn.Module()
    if not isinstance(model, Estimator):
        like = next(module.parameters(), torch.empty(0, dtype=torch.float64))
        inputs = tuple(value.to(like, copy=True) for value in inputs)
    with frozen(module):
        answer = getattr(model, method)(*inputs, **options)
    if isinstance(answer, tuple):
        return tuple(torch.from_numpy(as_array(part, method)) for part in answer)
    return torch.from_numpy(as_array(answer, method))


def as_moments(answer: Any, rows: int) -> tuple[Tensor, Tensor]:
    """A mean with its covariance or variances, as `(rows, p)` and `(rows, p, p)`."""
    parts = answer if isinstance(answer, tuple) else (answer,)
    if len(parts) == 2 and parts[0].ndim in (1, 2) and len(parts[0]) == rows:
        mean, covariance = parts[0][:, None].flatten(1), parts[1]
        if covariance.shape in (mean.shape, mean.shape[: 1 if mean.shape[1] == 1 else 2]):
            covariance = torch.diag_embed(covariance.reshape(mean.shape))
        if covariance.shape == (*mean.shape, mean.shape[1]):
            return mean, covariance
    raise InputError(
        "The model's moments must be a mean (N, p) and a covariance (N, p, p) or variances (N, p); "
        f"for N = {rows} it gave {[tuple(part.shape) for part in parts]}."
    )


def raw_summary(x: Tensor | Events) -> Tensor:
    """x itself, flat and led by its shape, for a model that reads it afresh for every θ.

    A dataset of any size has that size next, and zeros after its events.
    """
    if isinstance(x, Events):
        lengths = x.sizes * math.prod(x.shape[2:])
        summary = np.zeros((len(x), _AXES + 1 + lengths.max(initial=0)))
        summary[:, : len(x.shape) - 1], summary[:, _AXES] = x.shape[1:], x.sizes
        events = summary[:, _AXES + 1 :]
        events[np.arange(events.shape[1]) < lengths[:, None]] = x.flat().ravel()
        return torch.from_numpy(summary)
    shape = x.new_tensor([*x.shape[1:], *[0] * (_AXES + 1 - x.ndim)])
    return torch.cat([shape.expand(len(x), -1), x[..., None].flatten(1)], 1)


def call_by_size(
    function: Callable[[Tensor, Tensor], Tensor], summary: Tensor, theta: Tensor
) -> Tensor:
    """`function(x, theta)` for raw summaries of `Events` and θ that broadcast, `(A, B)`.

    It is called for each size in turn, with x as `(N, n, ...)`.
    """
    grid = torch.broadcast_shapes(summary.shape[:2], theta.shape[:2])
    values = torch.empty(grid.numel(), dtype=torch.float64)
    if not len(values):
        return values.reshape(grid)
    shape = [int(size) for size in summary[0, 0, 1:_AXES] if size]
    sizes, cells = summary[..., _AXES].expand(grid).flatten().sort(stable=True)
    sizes, counts = sizes.unique_consecutive(return_counts=True)
    summary, theta = summary[..., _AXES + 1 :].expand(*grid, -1), theta.expand(*grid, -1)
    for n, own in zip(sizes.long().tolist(), cells.split(counts.tolist()), strict=True):
        length = n * math.prod(shape)
        for part in own.split(_VALUES_AT_ONCE // (length + 64) + 1):
            at = part // grid[1], part % grid[1]
            values[part] = function(summary[..., :length][at].view(len(part), n, *shape), theta[at])
    return values.reshape(grid)


def call_on_pairs(
    model: Any, method: str, summary: Tensor, theta: Tensor, axes: int | None = None
) -> Tensor:
    """`method(theta, x)` for raw summaries and θ that broadcast, `(A, B)`.

    If a row of x has more than `axes` axes it is a dataset, and its terms are summed. One whose
    size is data is given whole, as that size has a term too.
    """

    def call(x: Tensor, theta: Tensor) -> Tensor:
        values = call_model(model, method, theta, x)
        if not isinstance(values, Tensor) or values.numel() != len(x):
            raise InputError(f"{method}(theta, x) must return one number for each row, (N,).")
        return values.flatten()

    if summary.numel() and summary[0, 0, 0] == VARIES:
        return call_by_size(call, summary, theta)

    def terms(summary: Tensor, theta: Tensor) -> Tensor:
        grid = torch.broadcast_shapes(summary.shape[:2], theta.shape[:2])
        shape = [int(size) for size in summary[0, 0, :_AXES] if size]
        count = shape.pop(0) if axes is not None and len(shape) > axes else 1
        x = summary[..., _AXES:].expand(*grid, -1).reshape(-1, *shape)
        theta = theta.expand(*grid, -1).flatten(0, 1).repeat_interleave(count, 0)
        return call(x, theta).reshape(*grid, count).sum(-1)

    return tiled(terms, summary, theta, min(32_768, _VALUES_AT_ONCE // summary.shape[-1] + 1))


def call_on_grid(
    model: Any, method: str, summary: Tensor, theta: Tensor, axes: int | None
) -> Tensor:
    """The same for G values of θ at each pair: `(A, B, k)` and `(A, B, G, p)` to `(A, B, G)`."""
    grid = torch.broadcast_shapes(summary.shape[:2], theta.shape[:2])
    if theta.shape[2] == 1:
        return call_on_pairs(model, method, summary, theta[:, :, 0], axes)[..., None]
    summary, theta = summary.expand(*grid, -1).flatten(0, 1), theta.expand(*grid, -1, -1)
    return call_on_pairs(model, method, summary[:, None], theta.flatten(0, 1), axes).unflatten(
        0, grid
    )
