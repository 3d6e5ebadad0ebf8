"""SOAP (Vyas et al., arXiv:2409.11321): AdamW in the eigenbasis of each matrix's gradients."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

#: A longer side of a matrix is left unrotated, as its eigenvectors would cost more than they gain.
_LONGEST = 256
_REFRESH = 20


class SOAP(Optimizer):
    """For a gradient G, Adam's moments are those of Uᵀ G V, and its step is rotated back.

    U and V are the eigenvectors of running means of G Gᵀ and Gᵀ G. That undoes the correlations
    among a layer's inputs and outputs, which are what keeps Adam from fitting a sharp posterior.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float = 2e-2,
        weight_decay: float = 0.01,
        betas: tuple[float, float] = (0.9, 0.99),
    ) -> None:
        if not (learning_rate >= 0 and weight_decay >= 0 and all(0 <= b < 1 for b in betas)):
            raise ValueError(
                "learning_rate and weight_decay can't be negative; betas are in [0, 1)"
            )
        settings = {"lr": learning_rate, "weight_decay": weight_decay, "betas": tuple(betas)}
        super().__init__(parameters, settings)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for weights in group["params"]:
                if weights.grad is not None and weights.numel():
                    with torch.no_grad(), torch.autocast(weights.device.type, enabled=False):
                        change = _direction(self.state[weights], weights.grad, *group["betas"])
                        weights.mul_(1 - group["lr"] * group["weight_decay"])
                        weights.sub_(change.reshape(weights.shape), alpha=group["lr"])
        return loss


def _direction(state: dict[str, Any], gradient: Tensor, first: float, second: float) -> Tensor:
    matrix = gradient.reshape(len(gradient), -1) if gradient.ndim > 1 else gradient.reshape(1, -1)
    sides = [side for side in (0, 1) if gradient.ndim > 1 and 1 < matrix.shape[side] <= _LONGEST]
    if not state:
        state.update(count=0, mean=torch.zeros_like(matrix), square=torch.zeros_like(matrix))
        state["bases"] = {side: torch.eye(matrix.shape[side]).to(matrix) for side in sides}
        state["products"] = {side: torch.zeros_like(state["bases"][side]) for side in sides}
    count = state["count"] = state["count"] + 1
    for side, product in state["products"].items():
        rows = matrix.T if side else matrix
        product.addmm_(rows, rows.T, beta=second)
        if count % _REFRESH == 0 or count in (1, 3, 8):
            _refresh(state, side)
    for side, basis in state["bases"].items():
        matrix = _rotated(matrix, basis, side)
    mean = state["mean"].lerp_(matrix, 1 - first)
    square = state["square"].mul_(second).addcmul_(matrix, matrix, value=1 - second)
    change = mean / square.sqrt().add_(1e-8)
    for side, basis in state["bases"].items():
        change = _rotated(change, basis.T, side)
    return change.mul_((1 - second**count) ** 0.5 / (1 - first**count))


def _refresh(state: dict[str, Any], side: int) -> None:
    """New eigenvectors for one side, with Adam's moments carried over to them."""
    product = state["products"][side]
    scaled = (product / (product.trace() + 1e-30)).nan_to_num(0)
    # On the CPU, as CUDA's solver may not converge on a matrix of low rank.
    scaled = scaled.cpu()
    basis = torch.linalg.eigh(scaled + 1e-9 * torch.eye(len(product)).to(scaled))[1].to(product)
    turn = state["bases"][side].T @ basis
    state["mean"] = _rotated(state["mean"], turn, side)
    state["square"] = _rotated(state["square"], turn.square(), side)
    state["bases"][side] = basis


def _rotated(matrix: Tensor, basis: Tensor, side: int) -> Tensor:
    return matrix @ basis if side else basis.T @ matrix
