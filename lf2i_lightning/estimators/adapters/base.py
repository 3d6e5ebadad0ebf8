"""What the adapters share."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from lf2i_lightning.core.devices import Device
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import as_observations
from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.batches import map_rows


class Adapter(Saveable):
    """A trained `model` of all the space's parameters in its order, or of those of interest.

    The model is not saved: `lf.load(path, model=model)` takes it again.
    """

    def __init__(self, model: Any, space: Space) -> None:
        if not isinstance(space, Space):
            raise InputError(f"{type(self).__name__} takes the model, and then an lf.Space.")
        self.model, self.space = model, space

    def to(self, device: Device) -> Self:
        """Move the models that are torch modules, in place."""
        for part in vars(self).values():
            if isinstance(part, torch.nn.Module):
                part.to(device)
        return self

    def modelled(self, size: int) -> tuple[str, ...]:
        """The parameters that a model with `size` outputs stands for, in its order."""
        for names in (self.space.names, self.space.interest):
            if len(names) == size:
                return names
        raise InputError(
            f"The model gives {size} parameters, and the space has {list(self.space.names)}: "
            "give it one entry for each of the model's, in the model's order."
        )

    def interest_first(self, size: int) -> list[int]:
        names = self.modelled(size)
        return [names.index(name) for name in (*self.space.interest, *self.space.nuisances)[:size]]

    def evaluate(self, function: Callable[[Tensor], Tensor], x: Any, rows: int = 8192) -> Tensor:
        with torch.no_grad():
            return map_rows(lambda chunk: function(chunk.double()), as_observations(x), rows)
