"""A trained regression of θ on x."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import as_array, column_names
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.adapters.base import Adapter
from lf2i_lightning.estimators.batches import split_moments
from lf2i_lightning.estimators.user_models import as_moments, call_model


class Regressor(Adapter):
    """A scikit-learn or XGBoost regressor, a torch module or a function, for Waldo.

    A module or a function returns the mean, or the mean with its variances or covariance.
    `variance` is a second model, fitted to the squared residuals, or a number for each parameter.
    Without one, a model that has `predict(return_std=True)` gives its own, also from within a
    pipeline, a search or a multi-output wrapper. Failing that it is a uniform law's, and sets are
    valid but don't narrow where x says more.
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
        self.require_columns(column_names(x))
        return split_moments(self.evaluate(self._moments, x))

    def require_columns(self, columns: Sequence[str] | None) -> None:
        """The model reads x by position, so its own columns in another order would be misread."""
        for names in map(_feature_names, (self.model, self.variance)):
            if names and columns and names != list(columns) and set(names) == set(columns):
                raise InputError(f"The model reads {names}: give x's columns in that order.")

    def _own_variance(self, table: Any) -> tuple[Any, Any] | None:
        return _mean_and_variance(self.model, table)

    def _moments(self, x: Tensor) -> Tensor:
        if not len(x):
            return x.new_zeros(0, len(self.space.interest) + 1, len(self.space.interest))
        answer = _predict(self.model, x, self._own_variance if self.variance is None else None)
        mean, variance = answer if isinstance(answer, tuple) else (answer, None)
        mean = mean.reshape(len(x), -1)
        if _is_model(self.variance):
            # A regression of squares can dip below zero, where its size is still the best guide.
            variance = _predict(self.variance, x).abs()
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


def _feature_names(model: Any) -> list[str] | None:
    names = getattr(model, "feature_names_in_", getattr(model, "feature_names", None))
    return None if names is None else list(names)


def _predict(model: Any, x: Tensor, with_variance: Callable[[Any], Any] | None = None) -> Any:
    if isinstance(model, torch.nn.Module) or not hasattr(model, "predict"):
        return call_model(model, "__call__", x)
    table: Any = x.reshape(len(x), -1).numpy()
    if (names := _feature_names(model)) is not None:
        import pandas

        if len(names) != table.shape[1]:
            raise InputError(f"The model reads {names}: give x those columns, in that order.")
        table = pandas.DataFrame(table, columns=names)
    if with_variance and (both := with_variance(table)):
        return tuple(torch.from_numpy(as_array(part, "predict")) for part in both)
    predict = getattr(model, "inplace_predict", model.predict)  # XGBoost's own Booster
    return torch.from_numpy(as_array(predict(table), "predict"))


def _mean_and_variance(model: Any, table: Any) -> tuple[Any, Any] | None:
    """From `predict(return_std=True)`, of the model or of those that scikit-learn wraps in it."""
    if has_std(model):
        mean, sd = model.predict(table, return_std=True)
        return mean, sd**2
    if hasattr(model, "best_estimator_"):
        return _mean_and_variance(model.best_estimator_, table)
    if hasattr(model, "steps"):
        *transforms, last = (step for _, step in model.steps if step not in (None, "passthrough"))
        for step in transforms:
            table = step.transform(table)
        return _mean_and_variance(last, table)
    if type(model).__name__ == "MultiOutputRegressor":
        parts: Any = [_mean_and_variance(each, table) for each in model.estimators_]
        if all(parts):
            means, variances = zip(*parts, strict=True)
            return np.column_stack(means), np.column_stack(variances)
    return None


def has_std(model: Any) -> bool:
    return "return_std" in inspect.signature(model.predict).parameters
