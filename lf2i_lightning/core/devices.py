"""The device on which a statistic's networks run."""

from typing import Any

import torch

from lf2i_lightning.core.errors import InputError

Device = str | torch.device


def as_device(device: Device | None) -> torch.device | None:
    """A device that this machine has, and that holds float64; None for "leave it where it is"."""
    if device is None:
        return None
    try:
        trial = torch.zeros(1, dtype=torch.float64, device=torch.device(device))
        trial.cpu()
    except Exception as error:  # each backend refuses in its own way
        known = ["cpu", *(f"cuda:{number}" for number in range(torch.cuda.device_count()))]
        cause = str(error).strip().splitlines()[0].partition(". ")[0].rstrip(".")
        raise InputError(
            f"The device {device!r} can't be used here ({cause}): choose among {known}."
        ) from None
    return trial.device


def move(model: Any, device: Device) -> None:
    """In place, if `model` has a `to` as torch's modules do. Any other stays on the CPU."""
    if hasattr(model, "to"):
        model.to(device)
