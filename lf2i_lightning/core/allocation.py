"""A bound on the memory that building objects from a file's sizes may take."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_FACTORIES = {
    *(torch.empty, torch.zeros, torch.ones, torch.full, torch.eye),
    *(torch.rand, torch.randn, torch.arange, torch.linspace),
}
#: Roughly what a small layer costs in Python objects, in bytes for each of its tensors.
_OVERHEAD = 16_384


class Allowance(TorchFunctionMode):
    """While active, raises `OverflowError` before new tensors would exceed `size` bytes in all."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.left = size

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _FACTORIES:
            self.left -= _OVERHEAD + function(*args, **kwargs | {"device": "meta"}).nbytes
            if self.left < 0:
                raise OverflowError("its sizes take far more memory than its weights")
        return function(*args, **kwargs)
