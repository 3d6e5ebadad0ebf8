"""Likelihood-free frequentist inference: confidence sets that cover at every parameter value."""

from importlib import import_module
from typing import Any

# Names load on first use, so that `--help` and config errors don't wait for torch.
_HOMES = {
    "ACORE": "statistics.acore",
    "BFF": "statistics.bff",
    "Categories": "core.space",
    "ConfidenceSets": "inference.sets",
    "Events": "core.events",
    "InputError": "core.errors",
    "Pairs": "core.pairs",
    "Posterior": "statistics.posterior",
    "PosteriorRatio": "statistics.posterior_ratio",
    "Procedure": "inference.procedure",
    "RunError": "core.errors",
    "Simulator": "simulation.simulator",
    "Space": "core.space",
    "Waldo": "statistics.waldo",
    "calibrate": "inference.calibrate",
    "load": "inference.procedure",
    "measure": "inference.measurement",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
