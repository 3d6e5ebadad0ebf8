"""What the layers expect of each other."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, runtime_checkable

from torch import Tensor

from lf2i_lightning.core.devices import Device, move
from lf2i_lightning.core.pairs import Pairs
from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.core.space import Space


@runtime_checkable
class HasMoments(Protocol):
    def moments(self, x: Any) -> tuple[Any, Any]:
        """Posterior mean `(N, p)` and covariance `(N, p, p)`, parameters of interest first."""


@runtime_checkable
class HasDensity(Protocol):
    def log_prob(self, theta: Any, x: Any) -> Any:
        """log p(θ | x), `(N,)`, for the parameters of interest with nuisances marginalised."""


@runtime_checkable
class FitsItself(Protocol):
    """A `log_likelihood` with fits of its own, which a measurement prefers to general ones."""

    def fit(self, x: Any, theta: Any) -> Any:
        """The best `(N, all parameters)`, with those of interest at `theta` unless it is None."""

    def deviance(self, x: Any) -> Any:
        """`(N,)`: twice the log likelihood that the best θ lacks against the saturated model."""


class Statistic(Saveable, ABC):
    """T(x; θ) in two steps, so that the work on an observation is done once.

    Tensors come and go on the CPU, in physical units; `x` and `theta` come as float64. `theta`
    holds the parameters of interest. T is deterministic, and no row depends on another.
    """

    estimator: Any = None
    #: `chi_squared_factor * T` is χ² in the large-sample limit; None where it is not.
    chi_squared_factor: float | None = None
    #: Rough microseconds for one `score`, and for one row of `summarize`. They size the
    #: calibrator's and the diagnostics' work; a measured time would make runs irreproducible.
    score_cost: float = 0.1
    summary_cost: float = 0.5
    #: Whether any real vector is a valid summary, so that a calibrator may emulate summaries.
    free_summary: bool = False
    #: Whether `summarize` takes `Events` whole. If not, it gets the datasets of each size in turn.
    takes_events: bool = False
    #: Whether T has one minimum in θ, so that no other need be sought; and whether `likely` works.
    unimodal: bool = False
    has_draws: bool = False

    @abstractmethod
    def summarize(self, x: Tensor) -> Tensor:
        """`(N, ...)` observations, or `(N, n, ...)` datasets, to `(N, k)`."""

    @abstractmethod
    def score(self, summary: Tensor, theta: Tensor) -> Tensor:
        """`(A, B, k)` and `(A, B, p)` to `(A, B)`; an A or a B of 1 broadcasts."""

    def estimate(self, summary: Tensor) -> Tensor | None:
        """A point estimate `(N, p)`, if there is a cheaper one than the minimum of T."""
        return None

    def likely(self, summary: Tensor, count: int) -> Tensor:
        """`(N, count, p)` fixed draws from a density that is high where T is low, for a search."""
        raise NotImplementedError

    def likely_log_density(self, summary: Tensor, theta: Tensor) -> Tensor:
        """That density of physical θ, with shapes as in `score`. By default it is exp(−T)."""
        return -self.score(summary, theta)

    def for_shape(self, shape: tuple[int, ...]) -> "Statistic":
        """This statistic for rows of x of that shape, should `score` depend on it."""
        return self

    def to(self, device: Device) -> Self:
        """Run the networks on `device` from now on. The estimator moves in place."""
        move(self.estimator, device)
        return self

    def accepts_missing(self) -> Sequence[int]:
        """The columns of x in which NaN means a declared missing value."""
        return getattr(getattr(self.estimator, "pooling", None) or self.estimator, "missing", ())

    def __call__(self, x: Tensor, theta: Tensor) -> Tensor:
        return self.score(self.summarize(x)[:, None], theta[:, None])[:, 0]


@dataclass(frozen=True)
class Budget:
    """Leave to simulate `rows` observations, at parameter values of the calibrator's choosing.

    `n` holds the dataset sizes to calibrate; None stands for single observations.
    """

    simulator: Callable[[Any], Any]
    rows: int
    n: Sequence[int] | None = None


class Source(ABC):
    """Where a run's pairs come from. The splits are disjoint, and the same at every call."""

    space: Space
    #: The shape of one observation. A first axis of -1 marks datasets whose size is data.
    shape: tuple[int, ...]
    #: The dataset sizes n; None for single observations.
    n: Sequence[int] | None = None
    #: The names of x's columns, by which observations are matched; None if x is no table row.
    columns: Sequence[str] | None = None
    #: The columns of x that calibration and diagnostics are conditional on.
    conditions: Sequence[int] = ()
    #: The columns of x that may hold NaN for a missing value.
    missing: Sequence[int] = ()
    #: The training prior, where it is known.
    prior: Any = None

    @abstractmethod
    def training(self) -> Pairs: ...

    @abstractmethod
    def calibration(self) -> Pairs | Budget: ...

    @abstractmethod
    def diagnostics(self) -> Pairs:
        """Pairs for the check. From a simulator, some repeat θ at faces and corners."""

    @abstractmethod
    def reserve(self) -> Pairs:
        """Fresh pairs like `diagnostics`, for the second check of a repaired procedure."""

    def example(self) -> Any:
        """An observation to draw in the report, with a leading axis of 1; None for any."""
        return None

    def reading(self) -> dict[str, Any]:
        """JSON for the procedure's `metadata`: how to turn a file's rows into x."""
        return {}

    def notes(self) -> dict[str, Any]:
        """JSON for `metrics.json`, such as rows dropped or simulations failed."""
        return {}
