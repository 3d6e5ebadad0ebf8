"""Signs of a poor estimator. These cost set size, and never the calibrated sets' coverage."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lf2i_lightning.core.pairs import Pairs
from lf2i_lightning.core.space import Space
from lf2i_lightning.diagnostics.posteriors import moments_of, names_given
from lf2i_lightning.estimators.base import Estimator, axes_of
from lf2i_lightning.networks.circles import nearest_turn

Losses = Mapping[str, Sequence[tuple[float, float]]]

# A finding must be this large, and three standard errors from nothing.
_BIAS, _WIDTH_RATIO = 0.1, 1.1
_MASS_OUTSIDE = 0.01
# A late rise of the loss is unstable past this share of its whole fall, and this size.
_RISE_SHARE, _MIN_RISE = 0.2, 0.05


@dataclass(frozen=True)
class Estimates:
    """One parameter's true values, with the estimator's mean and standard deviation for each."""

    truth: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    #: m − θ along the estimator's own axis, in physical units at m; None where that is linear.
    errors: np.ndarray | None = None

    @property
    def pulls(self) -> np.ndarray:
        """(m − θ) / √V: of mean 0 and mean square 1, for exact moments under the prior."""
        return (self.mean - self.truth if self.errors is None else self.errors) / self.deviation

    def as_dict(self) -> dict[str, float]:
        pulls, root = self.pulls, np.sqrt(len(self.truth))
        spread = np.sqrt(np.mean(pulls**2))
        return {
            "bias": pulls.mean(),
            "bias_error": pulls.std() / root,
            "pull_rms": spread,
            "pull_rms_error": (pulls**2).std() / root / (2 * max(spread, 1e-12)),
            "rms_error": np.sqrt(np.mean((self.mean - self.truth) ** 2)),
        }


@dataclass(frozen=True)
class Health:
    """`under_prior` says that the pairs followed the training prior, as these checks assume."""

    estimates: dict[str, Estimates]
    under_prior: bool
    mass_outside: float | None
    losses: Losses
    #: What would shorten the sets.
    remedies: Sequence[str] = ()

    def findings(self) -> list[str]:
        found = loss_findings(self.losses)
        for name, estimates in self.estimates.items():
            found += _moment_findings(name, **estimates.as_dict())
        if self.mass_outside is not None and self.mass_outside > _MASS_OUTSIDE:
            found.append(f"{self.mass_outside:.1%} of the posterior's mass is outside the bounds.")
        return [*found, *self.remedies]

    def as_dict(self) -> dict[str, Any]:
        return {
            "findings": self.findings(),
            "under_prior": self.under_prior,
            "mass_outside": self.mass_outside,
            "parameters": {name: one.as_dict() for name, one in self.estimates.items()},
        }


def estimates_of(estimator: Any, space: Space, pairs: Pairs) -> dict[str, Estimates]:
    """For each continuous parameter that the estimator's `moments` describe."""
    mean, covariance = moments_of(estimator, pairs.x)
    names, axes, found = names_given(estimator, space), axes_of(estimator, space), {}
    theta = torch.from_numpy(pairs.theta[:, space.columns(names)])
    truths = (axes.spread if isinstance(estimator, Estimator) else axes.to_unit)(theta)
    means = axes.to_unit(torch.from_numpy(mean))
    gaps = means - nearest_turn(
        truths[:, : mean.shape[1]], [i for i in axes.periodic if i < mean.shape[1]], means
    )
    errors = (gaps * axes.slopes(means)).numpy()
    for number, name in enumerate(names[: mean.shape[1]]):
        variance = covariance[:, number, number]
        usable = np.isfinite(mean[:, number] + variance) & (variance > 0)
        if name not in space.categories and usable.any():
            truth = pairs.theta[usable, space.names.index(name)]
            error = errors[usable, number]
            beside = truth + error if name in space.periodic else mean[usable, number]
            found[name] = Estimates(truth, beside, np.sqrt(variance[usable]), error)
    return found


def loss_findings(losses: Losses) -> list[str]:
    curves = {name: np.array([value for _, value in points]) for name, points in losses.items()}
    if not all(np.isfinite(curve).all() for curve in curves.values()):
        return ["The loss was not finite at some steps: lower the learning rate."]
    validation = curves.get("val_loss", np.zeros(0))
    if len(validation) < 4:
        return []
    fall = max(curve[0] for curve in curves.values() if len(curve)) - validation.min()
    rise = (validation - np.minimum.accumulate(validation))[len(validation) // 2 :].max()
    if rise <= max(_RISE_SHARE * fall, _MIN_RISE):
        return []
    return [
        f"The loss is unstable: late in training, the validation loss rose {rise:.2g} above its "
        "best. Lower the learning rate or, if it rose steadily, train on more pairs."
    ]


def _moment_findings(
    name: str, bias: float, bias_error: float, pull_rms: float, pull_rms_error: float, **_: float
) -> list[str]:
    found = []
    if abs(bias) > max(_BIAS, 3 * bias_error):
        found.append(f"The estimate of {name} is biased by {bias:+.2f} of its standard deviation.")
    if abs(pull_rms - 1) > 3 * pull_rms_error and not 1 / _WIDTH_RATIO < pull_rms < _WIDTH_RATIO:
        found.append(
            f"The posterior of {name} is too {'narrow' if pull_rms > 1 else 'wide'}: "
            f"its errors are {pull_rms:.2f} times as large as it claims."
        )
    return found
