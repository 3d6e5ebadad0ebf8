"""Where in the space a simulator fails."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lf2i_lightning.core.events import Events
from lf2i_lightning.core.space import Space

_BINS = 5


def failed_rows(x: Any, missing: Sequence[int] = ()) -> np.ndarray:
    """Which rows hold NaN or inf. NaN in one of the `missing` columns is a value."""
    if isinstance(x, Events):
        failed = np.zeros(len(x), bool)
        for rows in x.blocks():
            events = (part := x[rows]).flat().reshape(-1, math.prod(x.shape[2:]))
            failed[rows] = part.reduce(np.logical_or, failed_rows(events, missing), False)
        return failed
    bad = ~np.isfinite(x)
    if len(missing):
        blank = np.isnan(x).all(-1, keepdims=True)
        bad[..., list(missing)] = np.isinf(x[..., list(missing)]) | blank
    return bad.any(tuple(range(1, x.ndim)))


class Failures:
    """Simulations and failures, counted in each fifth (or category) of each parameter."""

    def __init__(self, space: Space, missing: Sequence[int] = ()) -> None:
        self.space, self.missing = space, missing
        bins = [len(space.categories.get(name, range(_BINS))) for name in space.names]
        self._counts = [np.zeros((count, 2), dtype=np.int64) for count in bins]

    def count(self, theta: np.ndarray, x: np.ndarray) -> None:
        failed = failed_rows(x, self.missing)
        for counts, unit in zip(self._counts, self.space.to_cube(theta).T, strict=True):
            bins = (unit * len(counts)).astype(int).clip(0, len(counts) - 1)
            counts += np.bincount(2 * bins + failed, minlength=counts.size).reshape(-1, 2)

    def as_dict(self) -> dict[str, Any]:
        """The totals, and the regions with failures, the worst first."""
        regions: list[dict[str, Any]] = [
            {"region": self._describe(column, number), "rows": good + bad, "failed": bad}
            for column, counts in enumerate(self._counts)
            for number, (good, bad) in enumerate(counts.tolist())
            if bad
        ]
        regions.sort(key=lambda region: -region["failed"] / region["rows"])
        good, bad = self._counts[0].sum(0).tolist()
        return {"rows": good + bad, "failed": bad, "failed_by_region": regions}

    def describe(self) -> str:
        """One sentence on the failures; empty if there were none."""
        counts = self.as_dict()
        if not counts["failed"]:
            return ""
        worst = counts["failed_by_region"][0]
        return (
            f"{counts['failed']:,} of {counts['rows']:,} simulations failed, most often at "
            f"{worst['region']} ({worst['failed'] / worst['rows']:.0%}). "
            "Coverage is stated given that the simulation succeeds."
        )

    def _describe(self, column: int, number: int) -> str:
        name = self.space.names[column]
        if name in self.space.categories:
            return f"{name} = {self.space.categories[name][number]}"
        edges = self.space.axes[name].from_unit(np.linspace(0, 1, _BINS + 1), rounded=False)
        return f"{name} in [{edges[number]:.10g}, {edges[number + 1]:.10g}]"
