"""A task made from the user's own function."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space
from lf2i_lightning.simulation.loading import NamedFunction
from lf2i_lightning.simulation.simulator import Simulator
from lf2i_lightning.tasks.base import Task


class FunctionTask(Task):
    """`function` is a callable, `my_file.py:name` or `my_package.module:name`.

    `options` are passed to it by keyword, and `running` to `Simulator`.
    """

    def __init__(
        self,
        function: str | Callable[..., Any] | None,
        bounds: Mapping[str, Any] | None,
        interest: Sequence[str] | None = None,
        columns: Sequence[str] | None = None,
        conditions: Sequence[str] = (),
        missing: Sequence[str] = (),
        observation: Any = None,
        options: Mapping[str, Any] | None = None,
        log: Sequence[str] = (),
        periodic: Sequence[str] = (),
        integer: Sequence[str] = (),
        where: str | None = None,
        **running: Any,
    ) -> None:
        if function is None or not bounds:
            raise InputError(
                "Name your simulator and its parameters, as in "
                "task.function=my_sim.py:simulate 'task.bounds={mu:[0,5],nu:[0.6,1.4]}'."
            )
        self.space = Space(
            bounds, interest, log=log, periodic=periodic, integer=integer, where=where
        )
        self.columns, self.conditions, self.missing = columns, conditions, missing
        self.observation, self.running = observation, running
        function = function if callable(function) else NamedFunction(function)
        self.function = partial(function, **options) if options else function

    def draw(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.simulator()(theta, int(rng.integers(2**32)))

    def simulator(self, cache: str | Path | None = None) -> Simulator:
        if isinstance(self.function, Simulator):
            return self.function
        running = {"scheduler": self.scheduler} | self.running
        return Simulator(self.function, cache=cache, **running)
