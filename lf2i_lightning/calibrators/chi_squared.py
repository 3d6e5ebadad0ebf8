"""The large-sample cut-off, for comparison: it uses no pairs and promises nothing."""

from collections.abc import Callable
from typing import Any

import torch
from scipy.stats import chi2
from torch import Tensor
from torch.special import ndtr, ndtri

from lf2i_lightning.calibrators.base import Calibrator, Coordinates, Null
from lf2i_lightning.calibrators.problem import Problem
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space
from lf2i_lightning.protocols import Statistic


class ChiSquaredNull(Null):
    """`factor` · T is χ² with `degrees` of freedom."""

    def __init__(self, degrees: int, factor: float) -> None:
        self.degrees, self.factor = degrees, factor

    def normal_score(self, value: Tensor, at: Coordinates, context: Tensor) -> Tensor:
        return -ndtri(torch.as_tensor(chi2.sf(self.factor * value.numpy(), self.degrees)))

    def critical_value(self, z: Tensor, at: Coordinates, context: Tensor) -> Tensor:
        return torch.as_tensor(chi2.isf(ndtr(-z).numpy(), self.degrees) / self.factor)


class ChiSquared(Calibrator):
    """For Waldo and ACORE. A callable opts in with an attribute `chi_squared_factor`."""

    upfront = 0.1
    learns = False

    def validate(self, statistic: Callable[..., Any], space: Space) -> None:
        factor = getattr(statistic, "chi_squared_factor", None)
        if factor is None or set(space.interest) & set(space.categories):
            raise InputError(
                "The χ² cut-off holds only for Waldo and ACORE on continuous parameters: "
                "choose one of those, or the default calibrator."
            )

    def null(self, statistic: Statistic, space: Space) -> Null:
        self.validate(statistic, space)
        return ChiSquaredNull(len(space.interest), statistic.chi_squared_factor or 1.0)

    def fit(self, problem: Problem) -> Null:
        return self.null(problem.statistic, problem.space)
