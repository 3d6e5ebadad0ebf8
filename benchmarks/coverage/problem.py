"""What a problem of the coverage benchmark is: a simulator and a fixed statistic, in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Problem:
    name: str
    #: `pairs`: 30,000 pairs, up to 3 parameters. `hole`: 100,000 pairs or a million simulations,
    #: up to 6 parameters. `nuisances`: 300,000 simulations, up to 12 nuisances.
    kind: str
    #: Parameters of interest first.
    bounds: dict[str, tuple[float, float]]
    #: `simulate(theta (N, all), rng) -> x (N, ...)`
    simulate: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    #: `statistic(x, theta (N, of interest)) -> (N,)`; larger means reject.
    statistic: Callable[[np.ndarray, np.ndarray], np.ndarray]
    #: How many of the leading parameters are of interest; all by default.
    interest: int | None = None
    #: `design(count, rng) -> theta`: where the labelled pairs lie; uniform by default.
    design: Callable[[int, np.random.Generator], np.ndarray] | None = None
    #: `suspects(count, rng) -> theta`: where the author expects trouble. Only the judge reads it.
    suspects: Callable[[int, np.random.Generator], np.ndarray] | None = None
