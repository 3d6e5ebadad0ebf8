"""θ's mean and full covariance from gradient-boosted trees."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lf2i_lightning.core.batching import progress
from lf2i_lightning.core.errors import InputError, RunError
from lf2i_lightning.core.limits import refuse_above
from lf2i_lightning.core.pairs import Pairs, as_observations
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.base import Estimator
from lf2i_lightning.estimators.batches import read_batch, split_moments, subsample
from lf2i_lightning.estimators.boosting import CrossValidation, predict, read_booster, xgboost
from lf2i_lightning.estimators.neural import require_positive
from lf2i_lightning.networks import circles
from lf2i_lightning.networks.encoders import observations
from lf2i_lightning.networks.scaling import Scaler

_MAX_COLUMNS, _MAX_VALUES, _SAMPLE_VALUES = 10_000, 500_000_000, 10_000_000
# A dataset is read as its size, and these quantiles, the mean and the sd of each column.
_QUANTILES = (0.0, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0)
# The least residual, as a share of the parameter's range.
_RESOLUTION = 1e-6


class BoostedMoments(Estimator):
    """E[θ | x] and Cov[θ | x] by XGBoost, the covariance from out-of-fold residuals.

    The covariance is L D Lᵀ, so it is always positive definite: Lᵢⱼ(x) is the slope of residual i
    on what is new in residual j, and Dᵢ(x) the mean square of what is then left. Every regression
    takes its depth from `depths`, and up to `trees` trees, by cross-validation over `folds`.
    """

    trainable = False

    def __init__(
        self,
        space: Space,
        shape: Sequence[int],
        n: Sequence[int] | None = None,
        missing: Sequence[int] = (),
        embedding: nn.Module | None = None,
        depths: Sequence[int] = (2, 4, 6, 9),
        trees: int = 1000,
        learning_rate: float = 0.1,
        folds: int = 3,
        seed: int = 0,
    ) -> None:
        super().__init__(space, shape, n, missing)
        xgboost()
        refuse_above(_MAX_COLUMNS, math.prod(self.shape), "columns for trees", "use estimator=cnn")
        if embedding is not None:
            raise InputError("Trees can't train an embedding: drop it, or use estimator=mlp.")
        self.depths = list(depths) if isinstance(depths, Sequence) else [depths]
        for depth in self.depths or [0]:
            require_positive(depths=depth, trees=trees, folds=folds)
        if folds < 2 or not 0 < learning_rate <= 1:
            raise InputError(
                "XGBoost needs two or more folds and a learning_rate in (0, 1]; "
                f"got {folds} and {learning_rate}."
            )
        self.trees, self.learning_rate, self.folds, self.seed = trees, learning_rate, folds, seed
        self.scaler = Scaler(math.prod(self.shape), self.missing)
        self.boosters: dict[str, Any] = {}
        size = len(self.order)
        #: Rough microseconds for one row.
        self.summary_cost = 2.0 * size * (size + 3) / 2 + 0.3 * math.prod(self.shape) * max(
            self.n or [0]
        )

    def prepare(self, training: Pairs) -> None:
        training, columns = self.pooled(training), math.prod(self.shape)
        most = _SAMPLE_VALUES // (columns * max(self.n or [1])) + 32
        rows = subsample(len(training), most)
        x: Any = self.shaped(read_batch(as_observations(training.x), rows, self.device))
        self.scaler.fit((x if self.n is None else observations(x)).reshape(-1, columns))

    def finish(self, training: Pairs, validation: Pairs) -> None:
        """Fit every regression. Cross-validation holds out its own rows, so both splits serve."""
        splits = [pairs for pairs in (training, validation) if len(pairs)]
        count = sum(map(len, splits))
        refuse_above(_MAX_VALUES, count * math.prod(self.shape), "values of x", "use estimator=mlp")
        if count < 2 * self.folds:
            raise InputError(f"{count} pairs are too few for {self.folds} folds: give more pairs.")
        table = torch.cat([self.evaluate(self._table, pairs.x) for pairs in splits]).numpy()
        theta = np.concatenate([self.space.as_theta(pairs.theta) for pairs in splits])
        if not (np.isfinite(theta).all() and _is_valid(table).all()):
            raise InputError("The training pairs hold NaN or inf: drop them, or declare `missing`.")
        search = CrossValidation(
            table, self.depths, self.trees, self.learning_rate, self.folds, self.seed
        )
        news: list[np.ndarray] = []
        boosters = {}
        ordered, periodic = torch.from_numpy(theta[:, self.order]), self.axes.periodic
        # Trees cut the labels into even parts, so the best axis is one on which they are spread.
        self.axes.fit(ordered, self.continuous, lambda targets: targets)
        unit = self.axes.spread(ordered)
        directions = circles.on_circle(unit[:, periodic])
        for i, target in enumerate(directions.T.numpy().copy()):
            boosters[f"direction {i}"], fitted = search.fit_mean(target)
            directions[:, i] = torch.from_numpy(fitted)
        unit = circles.turn(unit, periodic, directions)
        for i, target in enumerate(progress(unit.numpy().T, "Boosting")):
            boosters[f"mean {i}"], mean = search.fit_mean(target)
            residual = target - mean.clip(0, 1)
            for j, new in enumerate(news):
                # Least squares of residual − slope × new, written as a weighted regression.
                boosters[f"slope {i} {j}"], slope = search.fit(residual / new, weight=new**2)
                residual = residual - slope * new
            news.append(np.copysign(np.hypot(residual, _RESOLUTION), residual))
            boosters[f"variance {i}"] = search.fit_variance(news[-1] ** 2)
        self.boosters = boosters

    def moments(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """Posterior mean `(N, p)` and covariance `(N, p, p)`, parameters of interest first."""
        if not self.boosters:
            raise RunError("The trees are not fitted yet: call prepare, and then finish.")
        return split_moments(self.evaluate(self._moments, x))

    def tuning(self) -> dict[str, dict[str, int]]:
        """The depth and the number of trees that cross-validation chose for each regression."""
        return {
            name: {"depth": int(booster.attr("depth")), "trees": booster.num_boosted_rounds()}
            for name, booster in self.boosters.items()
        }

    def get_extra_state(self) -> dict[str, Tensor]:
        """The trees, in XGBoost's own binary JSON, as part of the `state_dict`."""
        return {
            name: torch.frombuffer(booster.save_raw("ubj"), dtype=torch.uint8)
            for name, booster in self.boosters.items()
        }

    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        self.boosters = {
            name: read_booster(bytearray(raw.cpu().numpy())) for name, raw in state.items()
        }

    def _table(self, x: Tensor) -> Tensor:
        """What the trees read. NaN is a missing value, and inf marks a row that is not valid."""
        raw = x.reshape(len(x), 1 if self.n is None else x.shape[1], math.prod(self.shape))
        # Trees compare in float32, which a large offset would leave with no digits.
        scaled = self.scaler(raw)
        invalid = scaled.isnan().flatten(1).any(1, keepdim=True)
        scaled = scaled.masked_fill(raw.isnan(), torch.nan)
        if self.n is not None and len(x):
            scaled = scaled.sort(1).values  # so that rounding is the same in any order
            mean = scaled.nanmean(1, keepdim=True)
            spread = (scaled - mean).square().nanmean(1, keepdim=True).sqrt()
            quantiles = scaled.nanquantile(scaled.new_tensor(_QUANTILES), 1).transpose(0, 1)
            present = scaled.isfinite().sum(1, keepdim=True)
            scaled = torch.cat([mean, spread, quantiles, present], 1)
        return scaled.flatten(1).masked_fill(invalid, torch.inf)

    def _moments(self, x: Tensor) -> Tensor:
        table, size = self._table(x).cpu().numpy(), len(self.order)
        valid = _is_valid(table)
        mean = np.full((len(table), size), np.nan)
        factor = np.full((len(table), size, size), np.nan)
        directions = np.zeros((len(table), 2 * len(self.axes.periodic)))

        def read(name: str) -> np.ndarray:
            return predict(self.boosters[name], table[valid])

        if valid.any():
            factor[valid] = np.eye(size)
            for i in range(directions.shape[1]):
                directions[valid, i] = read(f"direction {i}")
            for i in range(size):
                mean[valid, i] = read(f"mean {i}")
                for later in range(i + 1, size):
                    factor[valid, later, i] = read(f"slope {later} {i}")
                factor[valid, :, i] *= np.sqrt(read(f"variance {i}"))[:, None]
        centre = torch.from_numpy(mean)
        centre = circles.turn(centre, self.axes.periodic, torch.from_numpy(directions), back=True)
        return self.in_physical_units(centre, torch.from_numpy(factor))


def _is_valid(table: np.ndarray) -> np.ndarray:
    return ~np.isinf(table).any(1)
