"""A simulated problem: a space, and a way to draw x given θ."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lf2i_lightning.core.events import is_listed
from lf2i_lightning.core.space import Space
from lf2i_lightning.simulation.simulator import Simulator


class Task(ABC):
    space: Space
    #: The names of x's columns; None for `x0`, `x1`, ..., or where x is no table row.
    columns: Sequence[str] | None = None
    #: The columns, by name, that calibration and diagnostics are conditional on.
    conditions: Sequence[str] = ()
    #: The columns, by name, in which NaN is a missing value and no failure.
    missing: Sequence[str] = ()
    #: One observation to draw in the report.
    observation: Any = None
    #: log p(x | θ) as `lf.measure` takes it, where it is known.
    log_likelihood: Any = None
    #: The training prior where the config names none; None for a uniform one.
    prior: Any = None
    #: The Dask scheduler that simulates; None for this machine.
    scheduler: Any = None

    @abstractmethod
    def draw(self, theta: np.ndarray, rng: np.random.Generator) -> Any:
        """x `(N, ...)`, or whatever else a simulator may give, for θ `(N, all parameters)`."""

    def simulate(self, theta: Any, rng: np.random.Generator | None = None) -> Any:
        """`draw` for θ in any form. Without `rng`, it follows NumPy's global seed."""
        rng = rng or np.random.default_rng(np.random.randint(2**31))
        x = self.draw(self.space.as_theta(theta), rng)
        return x if is_listed(x) or isinstance(x, Mapping) else np.asarray(x, dtype=np.float64)

    def simulator(self, cache: str | Path | None = None) -> Simulator:
        """How a run simulates. Formulas are faster than a disk, so by default nothing is cached."""
        return Simulator(self.simulate, arrays="numpy", scheduler=self.scheduler)
