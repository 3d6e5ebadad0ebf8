"""All that exists only to open runs saved in format 1. Nothing here is fitted."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from lf2i_lightning.calibrators.base import Coordinates, Null
from lf2i_lightning.calibrators.nulls.quantiles import QuantileTable
from lf2i_lightning.calibrators.nulls.scales import Squash
from lf2i_lightning.calibrators.nulls.surfaces import GridSurface, Nodes, Surface
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.adapters.regressor import Regressor, has_std
from lf2i_lightning.estimators.adapters.sbi import SbiPosterior
from lf2i_lightning.statistics.summaries import Summaries

_RENAMED_ARGUMENTS = {"Procedure": {"witness": "reference_values"}, "Check": {"mended": "repaired"}}
_RENAMED_CLASSES = {"Regressor": "Format1Regressor", "SbiPosterior": "Format1SbiPosterior"}
# Just past the last knot, in z, where nothing is known of how high T may go.
_PAST = 1e-6
_NEIGHBOURS = (8, 12, 16, 24)
# By dimension: the nodes along each axis of a lattice that spares the search for neighbours.
_SIDES = {2: 129, 3: 41}


class Raised(Null):
    """`null` with higher thresholds inside a box, fading out around it.

    The threshold at normal score `knots[i]` moves to `raised[i]`, but for the sake of that no
    further than T = `ceilings[i]`. All three rise strictly.
    """

    def __init__(
        self,
        null: Null,
        lower: Sequence[float],
        upper: Sequence[float],
        knots: Tensor,
        raised: Tensor,
        ceilings: Tensor | None = None,
    ) -> None:
        self.null, self.lower, self.upper = null, lower, upper
        self.knots, self.shifts, self.ceilings = knots, raised - knots, ceilings
        self.context_width, self.ragged = null.context_width, null.ragged

    def context(self, summaries: Summaries) -> Tensor:
        return self.null.context(summaries)

    def normal_score(self, value: Tensor, at: Coordinates, context: Tensor) -> Tensor:
        z, weight = self.null.normal_score(value, at, context), self._weight(at)
        lowered = z - weight * _between(
            z, self.knots + weight[..., None] * self.shifts, self.shifts
        )
        if self.ceilings is None:
            return lowered
        least = _between(value, self.ceilings, self.knots) + _PAST * (value > self.ceilings[-1])
        return lowered.maximum(z.minimum(least.masked_fill(value <= self.ceilings[0], -torch.inf)))

    def critical_value(self, z: Tensor, at: Coordinates, context: Tensor) -> Tensor:
        shift = self._weight(at) * _between(z, self.knots, self.shifts)
        value = self.null.critical_value(z + shift, at, context)
        if self.ceilings is None or not shift.any():
            return value
        ceiling = _between(z, self.knots, self.ceilings)
        ceiling = ceiling.masked_fill(z >= self.knots[-1] + _PAST, torch.inf)
        return value.minimum(self.null.critical_value(z, at, context).maximum(ceiling))

    def _weight(self, at: Coordinates) -> Tensor:
        weight = torch.tensor(1.0, dtype=torch.float64)
        for coordinate, lower, upper in zip(at, self.lower, self.upper, strict=True):
            outside = (lower - coordinate).maximum(coordinate - upper)
            weight = weight.minimum((1 - outside / (0.02 + (upper - lower) / 3)).clamp(0, 1))
        return weight


def _between(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Linear between the knots, and constant beyond them."""
    passed = ((x[..., None] - knots[..., :-1]) / knots.diff()).clamp(0, 1)
    return values[0] + (passed * values.diff()).sum(-1)


class Fringe(Saveable):
    """y's `location` and `scale` at each of the `gaps`, the log distance to nearby `labels`."""

    def __init__(
        self, labels: np.ndarray, gaps: np.ndarray, location: np.ndarray, scale: np.ndarray
    ) -> None:
        self.labels, self.gaps, self.location, self.scale = labels, gaps, location, scale
        self._tree = KDTree(labels)

    def flatten(self, y: Tensor, at: Coordinates) -> Tensor:
        location, scale = self._at(at)
        return (y - location) / scale

    def restore(self, flat: Tensor, at: Coordinates) -> Tensor:
        location, scale = self._at(at)
        return location + scale * flat

    def _at(self, at: Coordinates) -> list[Tensor]:
        at = at[: self.labels.shape[1]]
        if len(at) in _SIDES:
            return [surface.at(at)(torch.tensor(0)).double() for surface in self._lattices]
        return self._near(torch.stack(torch.broadcast_tensors(*at), -1))

    def _near(self, points: Tensor) -> list[Tensor]:
        gaps = _gaps(self._tree, points.numpy(), reach=3 * np.exp(self.gaps[-1]))
        return [
            torch.from_numpy(np.interp(gaps, self.gaps, y)) for y in (self.location, self.scale)
        ]

    @cached_property
    def _lattices(self) -> list[GridSurface]:
        axes = [np.linspace(0, 1, _SIDES[self.labels.shape[1]])] * self.labels.shape[1]
        return [GridSurface(axes, each[:, None]) for each in self._near(Nodes.on(axes).points)]


def _gaps(tree: KDTree, points: np.ndarray, reach: float = np.inf) -> np.ndarray:
    distances = tree.query(points, _NEIGHBOURS, distance_upper_bound=reach)[0]
    return np.log(distances.clip(max=reach).mean(-1) + 1e-9)


class FringedTable(QuantileTable):
    """A table of quantiles from which the rise across a `fringe` of the labels was taken out."""

    def __init__(self, surface: Surface, knots: Tensor, squash: Squash, fringe: Fringe) -> None:
        super().__init__(surface, knots, squash)
        self._squash, self.fringe = squash, fringe

    def scaled(self, value: Tensor, at: Coordinates) -> Tensor:
        return self.fringe.flatten(self._squash(value), at)

    def unscaled(self, y: Tensor, at: Coordinates) -> Tensor:
        return self._squash.undo(self.fringe.restore(y + self._tolerance, at))


class Format1Regressor(Regressor):
    """It was calibrated without the variance of a model inside a pipeline."""

    def _own_variance(self, table: Any) -> tuple[Any, Any] | None:
        return super()._own_variance(table) if has_std(self.model) else None


class Format1SbiPosterior(SbiPosterior):
    """It was calibrated on whichever network it was given."""

    def _may_be_a_likelihood(self, network: Any, space: Space) -> bool:
        return False


def migrate(tree: Any) -> Any:
    """The JSON tree of a procedure in format 1, as format 2 has it."""
    if isinstance(tree, list):
        return [migrate(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    tree = {key: migrate(item) for key, item in tree.items()}
    for old, new in _RENAMED_ARGUMENTS.get(tree.get("class", ""), {}).items():
        if old in tree["arguments"]:
            tree["arguments"][new] = tree["arguments"].pop(old)
    if tree.get("class") == "QuantileTable":
        if tree["arguments"].get("fringe"):
            tree["class"] = "FringedTable"
        else:
            tree["arguments"].pop("fringe", None)
    if tree.get("class") in _RENAMED_CLASSES:
        tree["class"] = _RENAMED_CLASSES[tree["class"]]
    if tree.get("class") == "Procedure" and (rows := tree["arguments"].get("reference_values")):
        arguments = dict(zip(("x", "theta", "values"), rows["tuple"], strict=True))
        one = {"class": "ReferenceValues", "number": -1, "arguments": arguments}
        tree["arguments"]["reference_values"] = {"list": [one]}
    return tree


def filter_of(run: Path, reading: Mapping[str, Any], missing: Sequence[int]) -> dict[str, Any]:
    """What the `reading` of a run on a table lacks: its filter, which only config.yaml has."""
    if "cuts" in reading or not (path := run / "config.yaml").is_file():
        return {}
    import yaml

    from lf2i_lightning.data.catalogue.cuts import cuts_of
    from lf2i_lightning.data.catalogue.features import Features
    from lf2i_lightning.data.catalogue.labels import Labels
    from lf2i_lightning.data.tables.options import as_list
    from lf2i_lightning.data.tables.terms import Filter

    features, labels = (
        Features.from_json(reading["features"]),
        Labels.from_json(reading["labels"], {}),
    )
    cuts: list[str] = []
    for text in as_list(yaml.safe_load(path.read_bytes())["data"].get("filter")):
        with suppress(InputError):  # 0.1 allowed filters that are refused now
            cuts += cuts_of(Filter(text), labels, features.columns, str)
    return {"cuts": cuts, "missing": list(missing)}
