"""What a calibrator is given, and what it returns.

A null distribution speaks in normal scores: z = Φ⁻¹(1 − p), so that z ≤ Φ⁻¹(level) is accepted.
It lives on the unit cube of one stratum: continuous parameters of interest first, then
conditions, then continuous nuisances. Each category and dataset size is a stratum of its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor

from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.core.space import Space
from lf2i_lightning.statistics.summaries import Summaries

if TYPE_CHECKING:
    from lf2i_lightning.calibrators.problem import Problem

#: One tensor for each axis of the cube. They broadcast, so a shared axis is worked on once.
Coordinates = Sequence[Tensor]


class Null(Saveable, ABC):
    """The law of T, given the parameters of interest and the conditions."""

    #: The m of `context`.
    context_width: int = 0
    #: Whether thresholds jump between tied values, so that a set may have tiny pieces.
    ragged: bool = False

    def context(self, summaries: Summaries) -> Tensor:
        """`(N, m)`: whatever else the law reads from an observation."""
        return summaries.x[:, :0]

    @abstractmethod
    def normal_score(self, value: Tensor, at: Coordinates, context: Tensor) -> Tensor:
        """z for values of T. `context` is `(..., m)`, and all three broadcast."""

    @abstractmethod
    def critical_value(self, z: Tensor, at: Coordinates, context: Tensor) -> Tensor:
        """The largest T whose normal score is within `z`."""


class Calibrator(ABC):
    #: The share of a simulation budget to spend, evenly over the space, before `fit`.
    upfront: float = 1.0
    #: Whether to repair a failed check. Reference methods are left as they are, for comparison.
    repairs: bool = False
    #: Whether the null is learned, so that the number of pairs limits the levels.
    learns: bool = True

    def validate(self, statistic: Callable[..., Any], space: Space) -> None:  # noqa: B027
        """Raise `InputError` if this calibrator can't serve them."""

    @abstractmethod
    def fit(self, problem: "Problem") -> Null: ...

    def repair(self, null: Null, problem: "Problem") -> Null:
        """If it `repairs`: `null`, raised where the pairs of a failed check show it short."""
        return null
