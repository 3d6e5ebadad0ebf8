"""A multimodal problem with a fixed statistic."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """`modes(x, theta)` gives points `(N, M, d)` near T's minima. Only the reference sees them."""

    name: str
    bounds: list[tuple[float, float]]
    simulate: Callable
    statistic: Callable
    modes: Callable
