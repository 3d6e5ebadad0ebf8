"""Regressions by XGBoost, tuned by cross-validation."""

import json
import math
import os
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.extras import library

# On many rows, gains too small to matter go on for long. The target has unit spread.
_PATIENCE, _LEAST_GAIN = 15, 2e-4
# A linear start is fitted to so few columns, on so many rows for each, that it cannot overfit.
_LINEAR_COLUMNS, _LINEAR_ROWS = 64, 50
# Folds take turns to judge a setting until so many rows were held out.
_JUDGING_ROWS = 20_000


class CrossValidation:
    """Cross-validated regressions on one table, which is binned once for all of them."""

    def __init__(
        self,
        table: np.ndarray,
        depths: Sequence[int],
        trees: int,
        rate: float,
        folds: int,
        seed: int,
    ) -> None:
        self.table, self.depths, self.trees, self.rate = table, depths, trees, rate
        self.threads = threads()
        fold = np.random.default_rng(seed).permutation(len(table)) % folds
        self.held = [fold == number for number in range(folds)]
        self.whole = self._binned(table)
        self.splits = []
        for held in self.held:
            kept = self._binned(table[~held])
            self.splits.append((kept, self._binned(table[held], kept)))

    def fit_mean(self, target: np.ndarray) -> tuple[Any, np.ndarray]:
        """`fit`, to what a linear regression leaves.

        On few columns, trees alone give up to a tenth of all rows the same mean. The statistic
        then has ties, and its sets over-cover.
        """
        rows, columns = self.table.shape
        if columns > min(_LINEAR_COLUMNS, rows / _LINEAR_ROWS):
            return self.fit(target)
        regressors = _regressors(self.table)
        slopes = np.linalg.lstsq(regressors - regressors.mean(0), target, rcond=1e-3)[0]
        line = regressors @ slopes
        booster, rest = self.fit(target - line)
        booster.set_attr(slopes=json.dumps(slopes.tolist()))
        return booster, line + rest

    def fit(self, target: np.ndarray, weight: np.ndarray | None = None) -> tuple[Any, np.ndarray]:
        """The best booster for E[target | x], refitted on all rows, and out-of-fold predictions."""
        weight = np.ones(len(target)) if weight is None else weight / weight.mean()
        mean = np.average(target, weights=weight)
        scale = np.sqrt(np.average((target - mean) ** 2, weights=weight)) or 1.0
        booster, options, trials = self._tuned(target, weight, mean, scale, {"base_score": 0.0})
        trees, out_of_fold = booster.num_boosted_rounds(), np.empty(len(target))
        trials += [xgboost().train(options, kept, trees) for kept, _ in self.splits[len(trials) :]]
        for held, trial in zip(self.held, trials, strict=True):
            # The folds' mean number of trees, as a fold's own has seen its held-out rows.
            stop = min(trees, trial.num_boosted_rounds())
            out_of_fold[held] = trial.inplace_predict(self.table[held], iteration_range=(0, stop))
        return booster, mean + scale * out_of_fold

    def fit_variance(self, squares: np.ndarray) -> Any:
        # A log link keeps a variance positive, and its errors relative.
        options = {"base_score": 1.0, "objective": "reg:gamma", "max_delta_step": 1.0}
        return self._tuned(squares, np.ones(len(squares)), 0.0, squares.mean(), options)[0]

    def _tuned(
        self,
        target: np.ndarray,
        weight: np.ndarray,
        shift: float,
        scale: float,
        options: dict[str, Any],
    ) -> tuple[Any, dict[str, Any], list[Any]]:
        """The booster, its options, and the models of the folds that chose them."""
        label = (target - shift) / scale
        self.whole.set_info(label=label, weight=weight)
        for held, (kept, tested) in zip(self.held, self.splits, strict=True):
            kept.set_info(label=label[~held], weight=weight[~held])
            tested.set_info(label=label[held], weight=weight[held])
        leaf = min(20, len(target) / 50)
        options = options | {"eta": self.rate, "min_child_weight": leaf, "nthread": self.threads}
        lowest = math.inf
        for depth in sorted(self.depths):
            trials = self._cross_validate(options | {"max_depth": depth})
            error = np.mean([trial.best_score for trial in trials])
            if error >= lowest - _LEAST_GAIN:
                break  # deeper trees would overfit more
            lowest, best, chosen = error, trials, options | {"max_depth": depth}
        trees = 1 + round(np.mean([trial.best_iteration for trial in best]))
        booster = xgboost().train(chosen, self.whole, trees)
        booster.set_attr(shift=str(shift), scale=str(scale), depth=str(chosen["max_depth"]))
        booster.set_attr(at_origin=str(_at_origin(booster)))
        return booster, chosen, best

    def _cross_validate(self, options: dict[str, Any]) -> list[Any]:
        folds = math.ceil(_JUDGING_ROWS / self.held[0].sum())
        stopping = partial(
            xgboost().callback.EarlyStopping, rounds=_PATIENCE, min_delta=_LEAST_GAIN
        )
        train = partial(xgboost().train, options, num_boost_round=self.trees, verbose_eval=False)
        return [
            train(kept, evals=[(tested, "held")], callbacks=[stopping()])
            for kept, tested in self.splits[:folds]
        ]

    def _binned(self, table: np.ndarray, like: Any = None) -> Any:
        return xgboost().QuantileDMatrix(table, ref=like, nthread=self.threads)


def predict(booster: Any, table: np.ndarray) -> np.ndarray:
    shift, scale = float(booster.attr("shift")), float(booster.attr("scale"))
    slopes = booster.attr("slopes")
    line = _regressors(table) @ json.loads(slopes) if slopes else 0
    return line + shift + scale * booster.inplace_predict(table).astype(np.float64)


def read_booster(raw: bytearray) -> Any:
    """An older XGBoost may misread a newer one's trees with no error, so a prediction is kept."""
    booster = xgboost().Booster({"nthread": threads()}, model_file=raw)
    saved = booster.attr("at_origin")
    if saved and not np.isclose(_at_origin(booster), float(saved), 1e-4, 1e-5):
        raise InputError(f"XGBoost {xgboost().__version__} misreads these trees: upgrade it.")
    return booster


def _at_origin(booster: Any) -> float:
    return float(booster.inplace_predict(np.zeros((1, booster.num_features())))[0])


def _regressors(table: np.ndarray) -> np.ndarray:
    """The table with its tails drawn in, and a missing value at the median."""
    return np.nan_to_num(np.arcsinh(table), copy=False).astype(np.float64)


def threads() -> int:
    """On macOS, torch and XGBoost each load an OpenMP runtime, and worker threads then crash."""
    return 1 if sys.platform == "darwin" else torch.get_num_threads()


def xgboost() -> Any:
    if sys.platform == "darwin":  # for the work that reads no `nthread`, such as loading trees
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    try:
        return library("xgboost", "xgboost", "estimator=xgboost")
    except ValueError as error:
        if "libomp" not in str(error):
            raise
        raise InputError(
            "XGBoost's library won't load, most likely for want of OpenMP: on macOS, run "
            "`brew install libomp`; on Linux, install libgomp."
        ) from error
