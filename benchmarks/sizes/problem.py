"""What a problem of the size benchmark is: a simulator and its exact likelihood, in NumPy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Problem:
    name: str
    #: One to three parameters, those of interest first.
    bounds: dict[str, tuple[float, float]]
    #: `simulate(theta (N, all), rng) -> x (N, ...)`: one observation for each row.
    simulate: Callable[[np.ndarray, np.random.Generator], Any]
    #: `log_likelihood(data (N, 1, k), theta (N or 1, G, all)) -> (N, G)`, up to a term in x. It is
    #: finite on the whole box, faces included.
    log_likelihood: Callable[[np.ndarray, np.ndarray], np.ndarray]
    #: The θ, of all parameters, at which size and coverage are judged. Some lie on faces.
    probes: Sequence[Sequence[float]]
    #: How many of the leading parameters are of interest; all by default.
    interest: int | None = None
    #: If set, x is a dataset `(N, n, ...)` of n independent observations.
    n: int | None = None
    #: x to the `(N, k)` that `log_likelihood` reads: sufficient statistics, or by default all of x.
    sufficient: Callable[[Any], np.ndarray] = lambda x: x.reshape(len(x), -1)
    #: What a user would declare of the parameters: `log`, `periodic`, `integer` or `where`.
    kinds: Mapping[str, Any] = field(default_factory=dict)
    #: What else a user would type after `train.py experiment=simulator`.
    overrides: Sequence[str] = ()

    @property
    def tested(self) -> int:
        return self.interest or len(self.bounds)
