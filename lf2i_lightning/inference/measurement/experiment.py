"""The inputs of a measurement, checked and put into one form."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.core.designs import near_faces, place, sobol, with_faces
from lf2i_lightning.core.devices import Device, as_device
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import Events, join, one_dataset, varies, with_shape
from lf2i_lightning.core.pairs import Pairs, as_array, as_observations, by_name, by_size
from lf2i_lightning.core.seeds import stream
from lf2i_lightning.core.space import Space
from lf2i_lightning.inference.failing import left_out, without_failing
from lf2i_lightning.protocols import Statistic
from lf2i_lightning.simulation.decades import stretched
from lf2i_lightning.simulation.failures import failed_rows
from lf2i_lightning.simulation.outputs import until_settled
from lf2i_lightning.simulation.simulator import (
    Simulator,
    as_count,
    as_simulator,
    require_fresh_noise,
    simulate,
    simulate_first,
)
from lf2i_lightning.statistics.function import as_statistic
from lf2i_lightning.statistics.summaries import observe, score_rows

_PROBES, _FURTHER = 8, 256
# The first rows may be tried with each kind of array.
_RETRIES = 2 * _PROBES
_DEFAULT_MICROSECONDS = 40e6
_DEFAULT_TOYS = 20_000, 10_000_000
_SMALLEST_BUDGET = 200
# The most toys, and numbers in them, that look for a region in which the simulator fails.
_SURVEYED, _SURVEYED_VALUES = 20_000, 2**24


@dataclass(frozen=True, eq=False)
class Experiment:
    statistic: Statistic
    #: Where sets may reach. Toys are thrown in `space`.
    whole: Space
    #: The observation or dataset, with a leading axis of 1, and its summary.
    x: Any
    summary: Tensor
    simulator: Simulator
    #: The simulator's rows in one toy; None for a single observation.
    n: int | None
    log_likelihood: Callable[[Tensor, Tensor], Any] | None
    budget: int | None
    #: The rows that it took to try the simulator, which count against every question.
    probed: int
    seed: int
    #: The numbers in a usual toy.
    width: int

    @classmethod
    def of(
        cls,
        statistic: Callable[..., Any],
        space: Space,
        x: Any,
        simulator: Callable[..., Any],
        log_likelihood: Callable[..., Any] | None,
        budget: int | None,
        seed: int,
        reshape: bool = True,
        device: Device | None = None,
    ) -> "Experiment":
        """With `reshape`, x's axes of length 1 follow the simulator's; else toys follow x's."""
        if not isinstance(space, Space) or not callable(statistic):
            raise InputError("measure takes a callable statistic(x, theta), an lf.Space, and x.")
        if not (log_likelihood is None or callable(log_likelihood)):
            raise InputError("log_likelihood must be a function of (x, theta), or None.")
        budget = None if budget is None else as_count(budget, "budget", _SMALLEST_BUDGET)
        seed, simulator = as_count(seed, "seed", 0), as_simulator(simulator).steady()
        device = as_device(device)
        theta = place(space, 0.4 + 0.2 * sobol(3 * _PROBES, len(space.names), 0))
        (first, probed), (space, rows) = until_settled(
            lambda: (
                _probe(simulator, space, theta, x, seed),
                stretched(space, simulator, seed, None, budget or math.inf),
            )
        )
        if isinstance(first, Events):
            if not (reshape or isinstance(x, Events)):
                raise InputError(
                    "The simulator's datasets vary in size, and the procedure's did not: "
                    "calibrate with this simulator, or with extended=True."
                )
            n, x = None, x if not reshape else one_dataset(x, first.shape[2:], simulator.columns)
            example, width = join([x, with_shape(first[:1], x.shape[2:])]), first.size // _PROBES
        elif isinstance(x, Events):
            n, example, width = None, x[[0, 0]], 0
        else:
            x = _as_values(x, simulator)
            n = _dataset_size(x, first.shape[1:])
            x = x.reshape(1, *([n] if n else []), *first.shape[1:]) if reshape else x[None]
            example, width = x.repeat(2, 0), 0
        test = as_statistic(statistic, space, Pairs(theta[:2], example), device)
        test = test.for_shape(x.shape[1:])
        seen = observe(test, x)
        if not seen.valid.all():
            raise InputError("x holds NaN or inf: give the observation's values.")
        options = log_likelihood, budget, probed + rows, seed, max(width, x.size)
        return cls(test, space, x, seen.summary, simulator, n, *options)

    @cached_property
    def space(self) -> Space:
        works = self.whole.works
        return self.whole if works is None else self.whole.replace(works=works.without_rim())

    def where_it_works(self, spent: int) -> "Experiment | None":
        """This one, less a region in which the simulator always fails; None if there is none.

        The rows that it takes, and those `spent` in vain, count against every question.
        """
        left = self.toys_allowed(1) - spent // (self.n or 1)
        count = min(left // 4, _SURVEYED, _SURVEYED_VALUES // self.width)
        if self.whole.works is not None or count < 1:
            return None
        seed = stream(self.seed, "failing")
        theta = place(self.space, near_faces(count, len(self.space.names), seed))
        x = simulate(self.simulator, theta, seed, self.n)
        succeeded = ~failed_rows(x, self.statistic.accepts_missing())
        whole = without_failing(self.whole, theta, succeeded, seed)
        probed = self.probed + spent + count * (self.n or 1)
        return replace(self, whole=whole, probed=probed) if left_out(whole) else None

    def of_any_size(self) -> "Experiment":
        """This one, once the simulator's datasets have turned out to vary in size."""
        statistic = getattr(self.statistic, "function", self.statistic)
        options = self.simulator, self.log_likelihood, self.budget, self.seed
        device = getattr(self.statistic, "device", None)
        return Experiment.of(statistic, self.whole, self.x[0], *options, device=device)

    @property
    def precision(self) -> float:
        """The relative Monte Carlo error at which a limit is good enough.

        Toys at fitted nuisances are an approximation already, which more of them can't mend.
        """
        return 0.01 if self.space.nuisances else 0.004

    def toys_allowed(self, scores: int) -> int:
        """For one question, in which the statistic is scored so often for each toy."""
        if self.budget is not None:
            return max(self.budget - self.probed, 0) // (self.n or 1)
        cost = self.statistic.summary_cost + scores * self.statistic.score_cost
        cost += self.width * (0.5 if self.simulator.batched or varies(self.x.shape[1:]) else 30)
        return int(np.clip(_DEFAULT_MICROSECONDS / cost, *_DEFAULT_TOYS))

    def scores_within(self, space: Space, theta: np.ndarray) -> np.ndarray:
        """The data's T at rows of `space`'s parameters; inf outside it, and where T is NaN."""
        values, held = np.full(len(theta), np.inf), space.holds(theta)
        values[held] = self.score(self.summary, theta[held])
        return np.where(np.isnan(values), np.inf, values)

    def equals(self, x: Any) -> np.ndarray:
        """Which toys are the data itself. They tie with it, however a batch's size rounds them."""
        if isinstance(x, Events):
            same = x.sizes == self.x.sizes[0]
            if same.any():
                toys = x.dense(np.flatnonzero(same)) == self.x[0]
                same[same] = toys.all(tuple(range(1, toys.ndim)))
            return same
        return (x == self.x).reshape(len(x), -1).all(1)

    def score(self, summary: Tensor, theta: Any) -> np.ndarray:
        """T for row i with row i of the parameters of interest; one row of either serves all."""
        theta = self.space.of_interest.wrapped(np.reshape(theta, (-1, len(self.space.interest))))
        theta = torch.tensor(theta, dtype=torch.float64)
        rows = len(theta) if len(summary) == 1 else len(summary)
        if not rows:
            return np.zeros(0)
        return score_rows(self.statistic, summary.expand(rows, -1), theta.expand(rows, -1)).numpy()

    @torch.no_grad()
    def log_density(self, x: Any, theta: np.ndarray) -> np.ndarray:
        """`log_likelihood` for row i with row i; one row of either serves all."""
        assert self.log_likelihood is not None
        rows = max(len(x), len(theta))
        if isinstance(x, Events):
            values = np.empty(rows)
            for own, dense in by_size(x):
                at: Any = slice(None) if len(x) == 1 else own
                values[at] = self.log_density(dense, theta if len(theta) == 1 else theta[at])
            return values
        x, theta = (np.broadcast_to(part, (rows, *part.shape[1:])) for part in (x, theta))
        values = self.log_likelihood(torch.tensor(x), torch.tensor(theta))
        values = as_array(values, "log_likelihood's value")
        if values.size != rows:
            raise InputError(
                f"log_likelihood must give one value per row, shape ({rows},), but gave "
                f"{values.shape} for x {x.shape} and theta {theta.shape}."
            )
        return np.where(np.isnan(values), -np.inf, values).reshape(rows)


def _probe(
    simulator: Simulator, space: Space, theta: np.ndarray, x: Any, seed: int
) -> tuple[Any, int]:
    """The simulator's output for the first rows of `theta`, and the rows that trying it took."""
    first, more = simulate_first(simulator, theta, _PROBES, stream(seed, "probe"))
    more += require_fresh_noise(simulator, theta, first, stream(seed, "probe"))
    if simulator.layout.may_vary and not isinstance(x, Events):
        try:
            _dataset_size(_as_values(x, simulator), first.shape[1:])
        except InputError:  # the sizes may have agreed by chance
            simulator(
                place(space, with_faces(_FURTHER, len(space.names), 0)), stream(seed, "sizes")
            )
            raise
    return first, _PROBES + _RETRIES + more


def _as_values(x: Any, simulator: Simulator) -> np.ndarray:
    """A dict or a frame is matched to the simulator's keys, if it has any."""
    if simulator.columns is not None and by_name(x, simulator.columns) is not None:
        x = as_observations(x, simulator.columns)
    return as_array(x, "x")


def _dataset_size(x: np.ndarray, shape: tuple[int, ...]) -> int | None:
    """How many of the simulator's observations x holds; None if it is a single one."""
    given, one = x.squeeze().shape, np.empty(shape).squeeze().shape
    if given == one:
        return None
    if given[1:] != one or not x.size:
        raise InputError(
            f"x has shape {x.shape}, and the simulator's observations have shape {shape}: give "
            "one such observation, or a dataset with one in each row."
        )
    return x.size // math.prod(shape)
