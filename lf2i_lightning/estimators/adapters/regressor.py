"""A trained regression of θ on x."""

import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import as_array
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.adapters.base import Adapter
from lf2i_lightning.estimators.batches import split_moments
from lf2i_lightning.estimators.user_models import as_moments, call_model


class Regressor(Adapter):
    """A scikit-learn or XGBoost regressor, a torch module or a function, for Waldo.

    A module or a function returns the mean, or the mean with its variances or covariance.
    `variance` is a second model, fitted to the squared residuals, or a number for each parameter.
    Without one, a model that has `predict(return_std=True)` gives its own; failing that it is a
    uniform law's, and sets are valid but don't narrow where x says more.
    """

    summary_cost = 5.0

    def __init__(self, model: Any, space: Space, variance: Any = None) -> None:
        super().__init__(model, space)
        if not _is_model(model):
            raise InputError(f"The model must be callable or have predict(x); got {model!r}.")
        self.variance = variance
        if variance is not None and not _is_model(variance):
            self.variance = as_array(variance, "variance")
            if not (np.isfinite(self.variance) & (self.variance > 0)).all():
                raise InputError(f"variance must be a model or positive numbers; got {variance}.")

    def moments(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """The mean `(N, p)` and covariance `(N, p, p)`, parameters of interest first."""
        return split_moments(self.evaluate(self._moments, x))

    def _moments(self, x: Tensor) -> Tensor:
        if not len(x):
            return x.new_zeros(0, len(self.space.interest) + 1, len(self.space.interest))
        answer = _predict(self.model, x, with_variance=self.variance is None)
        mean, variance = answer if isinstance(answer, tuple) else (answer, None)
        mean = mean.reshape(len(x), -1)
        if _is_model(self.variance):
            # A regression of squares can dip below zero, where its size is still the best guide.
            variance = _predict(self.variance, x, with_variance=False).abs()
        elif self.variance is not None or variance is None:
            ranges = (self.space.upper - self.space.lower)[
                self.space.columns(self.modelled(mean.shape[1]))
            ]
            constant = ranges**2 / 12 if self.variance is None else self.variance
            if constant.size not in (1, len(ranges)):
                raise InputError(f"variance must hold one number, or {len(ranges)}.")
            variance = torch.tensor(constant).expand(mean.shape)
        mean, covariance = as_moments((mean, variance), len(x))
        order = self.interest_first(mean.shape[1])
        return torch.cat([mean[:, None], covariance[:, order]], 1)[..., order]


def _is_model(value: Any) -> bool:
    return callable(value) or hasattr(value, "predict")


def _predict(model: Any, x: Tensor, with_variance: bool) -> Any:
    if isinstance(model, torch.nn.Module) or not hasattr(model, "predict"):
        return call_model(model, "__call__", x)
    table: Any = x.reshape(len(x), -1).numpy()
    names = getattr(model, "feature_names_in_", getattr(model, "feature_names", None))
    if names is not None:
        import pandas

        if len(names) != table.shape[1]:
            raise InputError(f"The model reads {list(names)}: give x those columns, in that order.")
        table = pandas.DataFrame(table, columns=list(names))
    predict = getattr(model, "inplace_predict", model.predict)  # XGBoost's own Booster
    if with_variance and "return_std" in inspect.signature(predict).parameters:
        mean, sd = (
            torch.from_numpy(as_array(a, "predict")) for a in predict(table, return_std=True)
        )
        return mean, sd.square()
    return torch.from_numpy(as_array(predict(table), "predict"))
