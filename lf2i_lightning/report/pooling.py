"""The jobs of a sweep that differ only in their seed, pooled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lf2i_lightning.diagnostics.methods import OURS
from lf2i_lightning.diagnostics.tally import Tally
from lf2i_lightning.report.curves import Curve

Job = tuple[Mapping[str, Any], Mapping[str, Any] | None]


@dataclass(frozen=True)
class Setting:
    """One choice of what was varied, with the metrics of each seed that finished."""

    varied: dict[str, str]
    runs: list[Mapping[str, Any]]
    unfinished: int

    def levels(self) -> list[str]:
        return sorted({level for run in self.runs for level in run["levels"]}, key=float)

    def methods(self) -> list[str]:
        return list(dict.fromkeys(name for run in self.runs for name in run["methods"]))

    def figures(self, level: str, method: str = OURS) -> dict[str, Any] | None:
        """As a run's `levels` entry. The worst coverage is the lowest of any seed."""
        found = [figures for _, figures in self._results(level, method)]
        if not found:
            return None
        coverage, error = _pooled(*_columns(found, "coverage", "error", "count"))
        size, size_error = _pooled(*_columns(found, "mean_size", "mean_size_error", "size_count"))
        return {
            "coverage": coverage,
            "error": error,
            "worst": min((one["worst"] for one in found), key=lambda worst: worst["coverage"]),
            "mean_size": size,
            "mean_size_error": size_error,
        }

    def curves(self, level: str, method: str = OURS) -> dict[str, tuple[Curve, Curve]]:
        """Coverage and mean size against each variable, in the bins of the first seed."""
        results, curves = self._results(level, method), {}
        for name, variable in (results[0][0]["variables"] if results else {}).items():
            own = [(run, one["curves"][name]) for run, one in results if name in one["curves"]]
            centres = np.concatenate([run["variables"][name]["centres"] for run, _ in own])
            bins = np.searchsorted(variable["edges"][1:-1], centres, "right")
            members = [bins == index for index in range(len(variable["centres"]))]
            rates, counts = _columns([curve for _, curve in own], "coverage", "count")
            hits = np.nan_to_num(rates) * counts
            tally = Tally(*np.array([(hits[one].sum(), counts[one].sum()) for one in members]).T)
            sizes = _columns([curve["size"] for _, curve in own], "mean", "error", "count")
            mean, error = np.array([_pooled(*sizes[:, one]) for one in members]).T
            size = Curve.of_size(variable, mean, error, np.array(members) @ sizes[2])
            curves[name] = Curve.of_coverage(variable, tally), size
        return curves

    def _results(self, level: str, method: str) -> list[tuple[Mapping[str, Any], Any]]:
        levels = [run["methods"].get(method, {}).get("levels", {}) for run in self.runs]
        return [
            (run, one[level]) for run, one in zip(self.runs, levels, strict=True) if level in one
        ]


def settings_of(jobs: Sequence[Job]) -> list[Setting]:
    """A job whose metrics are None or empty did not finish."""
    pooled: dict[tuple[tuple[str, str], ...], list[Any]] = {}
    for varied, metrics in jobs:
        choice = [(key, str(value)) for key, value in varied.items()]
        key = tuple(item for item in choice if item[0].split(".")[-1] != "seed")
        pooled.setdefault(key, []).append(metrics)
    return [
        Setting(dict(key), [run for run in runs if run], sum(not run for run in runs))
        for key, runs in pooled.items()
    ]


def _columns(entries: Sequence[Mapping[str, Any]], *keys: str) -> np.ndarray:
    return np.array([np.hstack([entry[key] for entry in entries]) for key in keys], dtype=float)


def _pooled(values: np.ndarray, errors: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The mean, with its sampling error or the scatter between seeds, whichever is larger."""
    known = np.isfinite(values)
    if not known.any():
        return np.nan, np.nan
    values, weights = values[known], counts[known] / counts[known].sum()
    sampling = np.sqrt(np.nansum((weights * errors[known]) ** 2))
    scatter = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else 0.0
    return float(weights @ values), float(max(sampling, scatter))
