"""A calibrated test at every parameter value, and the confidence sets that it gives."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor

from lf2i_lightning import storage
from lf2i_lightning.calibrators.base import Null
from lf2i_lightning.calibrators.chi_squared import ChiSquared
from lf2i_lightning.calibrators.conditions import Conditions
from lf2i_lightning.calibrators.nulls.surfaces import MAX_GRID_DIMENSIONS
from lf2i_lightning.calibrators.problem import continuous
from lf2i_lightning.core.axes import Axis
from lf2i_lightning.core.batching import chunks, progress
from lf2i_lightning.core.designs import lattice
from lf2i_lightning.core.devices import Device, as_device
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import is_listed, one_dataset, varies
from lf2i_lightning.core.levels import TAIL_PAIRS, as_level, pairs_needed, require_support
from lf2i_lightning.core.limits import MAX_GRID_POINTS, refuse_above
from lf2i_lightning.core.pairs import (
    Datasets,
    Pairs,
    Selected,
    StoredRows,
    as_array,
    by_name,
    take,
)
from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.core.shapes import Shape, as_observed, by_shape
from lf2i_lightning.core.space import Space
from lf2i_lightning.inference.formats import format_1
from lf2i_lightning.inference.inversion.acceptance import AcceptanceRegion
from lf2i_lightning.inference.inversion.finding import SCORES_PER_BATCH, scores_per_set
from lf2i_lightning.inference.inversion.neyman import NeymanInversion
from lf2i_lightning.inference.inversion.slices import Slices
from lf2i_lightning.inference.measurement import Measurement
from lf2i_lightning.inference.measurement.experiment import Experiment
from lf2i_lightning.inference.novelty import Novelty
from lf2i_lightning.inference.p_values import PValues
from lf2i_lightning.inference.reference_values import ReferenceValues, reproduces
from lf2i_lightning.inference.sets import BITS, ConfidenceSets
from lf2i_lightning.inference.typicality import Typicality
from lf2i_lightning.inference.verdict import Check
from lf2i_lightning.protocols import Statistic
from lf2i_lightning.simulation.outputs import agreed_columns
from lf2i_lightning.statistics.summaries import (
    Observed,
    StoredParts,
    Summaries,
    observe,
    rows_per_chunk,
    score_rows,
)

#: A stratum: the shape of a row of x, and the index of each categorical parameter of interest.
Stratum = tuple[Shape, tuple[int, ...]]


@dataclass(frozen=True, eq=False, repr=False)
class Procedure(Saveable):
    """Made by `lf.calibrate` or `lf.load`. Here `theta` holds the parameters of interest only."""

    test_statistic: Statistic
    space: Space
    nulls: Mapping[Stratum, Null]
    typicality: Mapping[Shape, Typicality | Novelty]
    condition_axes: Conditions
    #: The calibration pairs of the rarest stratum, out of `budget`; None if none were needed.
    pairs: int | None
    budget: int
    levels: Sequence[float]
    check: Check
    columns: Sequence[str] | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    notes: Mapping[str, Any] = field(default_factory=dict)
    reference_values: Sequence[ReferenceValues] | None = None

    def __repr__(self) -> str:
        return f"Procedure({self.space}, verdict={self.verdict!r})"

    @property
    def verdict(self) -> str:
        return self.check.verdict

    @property
    def estimator(self) -> Any:
        return self.test_statistic.estimator

    @property
    def shapes(self) -> list[Shape]:
        return list(self.typicality)

    @property
    def conditions(self) -> tuple[int, ...]:
        return self.condition_axes.columns

    @property
    def score_cost(self) -> float:
        """Rough microseconds for each value of T in a search, with its critical value."""
        on_lattice = len(self._axes) + len(self.conditions) <= MAX_GRID_DIMENSIONS
        return self.test_statistic.score_cost + (0.5 if on_lattice else 3)

    def set_cost(self, levels: int = 1) -> float:
        """Rough microseconds for one observation's sets at that many levels, if they are plain."""
        scores = scores_per_set(self.test_statistic, Slices(self.space.of_interest), levels)
        return len(self.nulls) / len(self.shapes) * scores * self.score_cost

    def supports(self, level: float) -> bool:
        return self.pairs is None or self.pairs >= pairs_needed(as_level(level))

    def read(self, x: Any) -> Selected:
        """`x` as the statistic takes it, by the columns, rules and filter of the run's table."""
        if isinstance(x, Selected):
            return x
        from_table = self._reads_tables and not isinstance(x, Datasets | StoredRows)
        # The rows of a frame may be the events of several datasets.
        from_table |= varies(self.shapes[0]) and not is_listed(x) and by_name(x) is not None
        if not (from_table or isinstance(x, str | PathLike)):
            return Selected(as_observed(x, self.shapes, self.columns))
        # This imports pyarrow and pandas, which a run on simulations can do without.
        from lf2i_lightning.data.catalogue.observations import RunInputs, read_observations

        return read_observations(x, RunInputs(self.space, self.columns, self.shapes, self.metadata))

    def observe(self, x: Any) -> Observed:
        """Summarise `x` once; every other method takes the result in its place."""
        if isinstance(x, Observed):
            return x
        selected = self.read(x)
        parts = []
        for rows, shape, part in by_shape(selected.x, self.shapes):
            outline = getattr(self.typicality[shape], "outline", None)
            work = self.test_statistic.for_shape(shape), part, self.conditions, outline
            if len(rows) == len(selected.x) and (stored := StoredParts.of(*work)):
                return Observed(stored, selected.filtered_out)
            parts.append((rows, shape, observe(*work)))
        return Observed(parts, selected.filtered_out)

    def conditions_of(self, x: Any) -> np.ndarray:
        return self.observe(x).gather("conditions")

    def statistic(self, x: Any, theta: Any) -> np.ndarray:
        """T for row i with row i; a single row of either serves all. NaN for an invalid row."""
        observed, theta = self._paired(x, theta)
        values = np.full(len(theta), np.nan)
        for rows, shape, summaries in observed.parts:
            statistic = self.test_statistic.for_shape(shape)
            value = score_rows(statistic, summaries.summary, torch.from_numpy(theta[rows]))
            values[rows] = value.masked_fill(~summaries.valid, torch.nan).numpy()
        return values

    def p_value(self, x: Any, theta: Any) -> PValues:
        """NaN for an invalid row. `.is_bound` marks those smaller than the pairs can vouch for."""
        floor = 0 if self.pairs is None else 0.99 * TAIL_PAIRS / self.pairs
        return PValues(ndtr(-self.normal_score(x, theta)), floor)

    def normal_score(self, x: Any, theta: Any) -> np.ndarray:
        """Φ⁻¹(1 − p), with no floor on p: past the supported levels it is only a guide."""
        observed, theta = self._paired(x, theta, inside=True)
        values = self.statistic(observed, theta)
        scores = self._from_nulls(
            observed,
            theta,
            lambda null, rows, *at: null.normal_score(torch.from_numpy(values[rows]), *at),
        )
        return np.where(np.isnan(values), np.nan, self._where_it_works(theta, scores, np.inf))

    def critical_value(self, x: Any, theta: Any, level: float) -> np.ndarray:
        """The largest T accepted. It reads x for its size, conditions and nuisance estimates."""
        observed, theta = self._paired(x, theta, inside=True)
        return self._where_it_works(theta, self._critical(observed, theta, level), -np.inf)

    def contains(self, x: Any, theta: Any, level: float) -> np.ndarray:
        level = self._supported(level)
        observed, theta = self._paired(x, theta, inside=True)
        return self.statistic(observed, theta) <= self.critical_value(observed, theta, level)

    def covered(self, pairs: Pairs, levels: Sequence[float]) -> np.ndarray:
        """`(N, levels)`. A θ outside the space, or an invalid x, is not covered."""
        theta = pairs.theta[:, self.space.columns(self.space.interest)]
        rows = np.flatnonzero(self.space.holds(pairs.theta) & self.space.of_interest.holds(theta))
        observed, covered = (
            self.observe(pairs.x).take(rows),
            np.zeros((len(pairs), len(levels)), bool),
        )
        values = self.statistic(observed, theta[rows])
        for i, level in enumerate(levels):
            covered[rows, i] = values <= self._critical(observed, theta[rows], level)
        return covered

    def confidence_sets(self, x: Any, level: float) -> ConfidenceSets:
        return self.confidence_sets_at(x, [level])[0]

    @torch.no_grad()
    def confidence_sets_at(self, x: Any, levels: Sequence[float]) -> list[ConfidenceSets]:
        """The sets at each of `levels`, with the work on each observation done once."""
        levels = [self._supported(level) for level in levels]
        x = x if isinstance(x, Observed) else self.read(x)
        batches = list(self._batches(x))
        inversion = NeymanInversion(
            self.space.of_interest, sum(len(rows) for rows, _ in batches), levels
        )
        for rows, read in progress(batches, "Inverting", unit=" batches"):
            for places, shape, summaries in read().parts:
                if summaries.valid.any():
                    own, summaries = (
                        rows[places[summaries.valid.numpy()]],
                        summaries[summaries.valid],
                    )
                    typical = self.typicality[shape].holds(summaries, self.test_statistic, shape)
                    typical &= self.condition_axes.within_range(summaries.conditions)
                    inversion.add(own, self._strata(shape, summaries), ~typical)
        found = inversion.sets(undercovers=self.verdict == "fail")
        if x.filtered_out is not None:
            for sets in found:
                sets.flag_bits[x.filtered_out] |= BITS["filtered_out"]
        return found

    def region(
        self, x: Any, level: float, resolution: int | None = None
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """One observation's joint set: an axis for each parameter, and the grid's points inside."""
        space, observed = self.space.of_interest, self.observe(x)
        if len(observed) != 1:
            raise InputError(f"A region is that of one observation; got {len(observed)}.")
        resolution = resolution or {1: 1001, 2: 201, 3: 41}.get(len(self._axes), 15)
        lengths = [len(space.categories.get(name, ())) or resolution for name in space.names]
        for column in space.columns(space.integer):
            lengths[column] = int(min(resolution, space.upper[column] - space.lower[column] + 1))
        refuse_above(
            MAX_GRID_POINTS,
            int(np.prod(lengths, dtype=object)),
            "grid points",
            "lower the resolution",
        )
        axes = [_spanning(*each) for each in zip(space.axes.values(), lengths, strict=True)]
        grid = lattice(axes)
        inside = space.holds(grid)
        for rows in chunks(len(grid), rows_per_chunk(observed.parts[0][2].summary.shape[1])):
            held = rows.start + np.flatnonzero(inside[rows])
            inside[held] = self.contains(observed, grid[held], level)
        return axes, inside.reshape([len(axis) for axis in axes])

    def measure(
        self,
        x: Any,
        *,
        simulator: Callable[..., Any],
        log_likelihood: Callable[..., Any] | None = None,
        budget: int | None = None,
        seed: int = 0,
    ) -> Measurement:
        """`lf.measure` with this statistic and space. The calibration plays no part in it."""
        is_path, extended = isinstance(x, str | PathLike), varies(self.shapes[0])
        if self._reads_tables or is_path or by_name(x, self.columns or ()):
            if extended and not is_path and by_name(x, self.columns or ()) is None:
                x = list(one_dataset(x, self.shapes[0][1:], None))
            x, filtered_out = (selected := self.read(x)).x, selected.filtered_out
            if np.any(filtered_out):
                raise InputError(f"x fails the run's filter, {self.metadata['cuts']}.")
        if extended:
            x = one_dataset(x, self.shapes[0][1:], self.columns)
        else:
            ((_, _, one),) = by_shape(as_array(x, "x")[None], self.shapes)
            x = np.asarray(one)[0]
        options = simulator, log_likelihood, budget, seed
        experiment = Experiment.of(self.test_statistic, self.space, x, *options, False)
        if set(experiment.simulator.columns or ()) == set(self.columns or ()):
            agreed_columns(self.columns, experiment.simulator.columns)
        return Measurement(experiment)

    def with_chi_squared(self, statistic: Statistic | None = None) -> "Procedure":
        """The uncalibrated χ² cut-off on this statistic, or on another, for comparison."""
        statistic = statistic or self.test_statistic
        nulls = dict.fromkeys(self.nulls, ChiSquared().null(statistic, self.space))
        unchecked = Check("inconclusive", 0)
        return replace(
            self,
            test_statistic=statistic,
            nulls=nulls,
            pairs=None,
            check=unchecked,
            reference_values=None,
        )

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        if storage.exists(Path(folder), "procedure") and not overwrite:
            raise InputError(f"{folder} holds a procedure: choose another, or pass overwrite=True.")
        storage.save(self, Path(folder), "procedure")

    @property
    def _reads_tables(self) -> bool:
        return {"features", "labels", "null_values"} <= set(self.metadata)

    @property
    def _axes(self) -> list[int]:
        return continuous(self.space.of_interest, self.space.interest)

    @cached_property
    def _declared(self) -> Space:
        """The space of interest, with any region in which the simulator always fails."""
        return self.space.replace(works=None).of_interest

    def _where_it_works(
        self, theta: np.ndarray, values: np.ndarray, otherwise: float
    ) -> np.ndarray:
        if self.space.works is None:
            return values
        return np.where(self.space.of_interest.admits(theta, lenient=True), values, otherwise)

    def _critical(self, observed: Observed, theta: np.ndarray, level: float) -> np.ndarray:
        z = torch.tensor(ndtri(self._supported(level)))
        return self._from_nulls(observed, theta, lambda null, _, *at: null.critical_value(z, *at))

    def _supported(self, level: float) -> float:
        level = as_level(level)
        if self.pairs is not None:
            require_support(level, self.pairs, self.budget)
        return level

    def _paired(self, x: Any, theta: Any, inside: bool = False) -> tuple[Observed, np.ndarray]:
        theta = self.space.of_interest.as_theta(theta)
        if inside:
            self._declared.require_inside(theta, "no test was calibrated there")
        observed = self.observe(x)
        if len(observed) == 1 != len(theta):
            observed = observed.take(np.zeros(len(theta), np.int64))
        elif len(theta) == 1:
            theta = theta.repeat(len(observed), 0)
        if len(observed) != len(theta):
            raise InputError(
                f"x has {len(observed):,} rows and theta has {len(theta):,}: give as many of "
                "each, or a single row of one."
            )
        return observed, theta

    @torch.no_grad()
    def _from_nulls(
        self, observed: Observed, theta: np.ndarray, read: Callable[..., Tensor]
    ) -> np.ndarray:
        """`read(null, rows, coordinates, context)` for each row, in its own stratum."""
        space, result = self.space.of_interest, np.full(len(theta), np.nan)
        categories = theta[:, space.columns(list(space.categories))]
        unit = torch.from_numpy(space.to_cube(theta)[:, self._axes])
        for rows, shape, summaries in observed.parts:
            for (own_shape, own_categories), null in self.nulls.items():
                own = (categories[rows] == own_categories).all(1) & summaries.valid.numpy()
                places = np.flatnonzero(own & (own_shape == shape))
                for chunk in chunks(len(places), 2**15) if len(places) else ():
                    part, chosen = summaries[places[chunk]], rows[places[chunk]]
                    at = torch.cat([unit[chosen], self.condition_axes.to_unit(part.conditions)], 1)
                    result[chosen] = read(null, chosen, at.unbind(1), null.context(part)).numpy()
        return result

    def _batches(
        self, x: Observed | Selected
    ) -> Iterator[tuple[np.ndarray, Callable[[], Observed]]]:
        """Row numbers, and a way to summarise them when their turn comes."""
        scores = scores_per_set(self.test_statistic, Slices(self.space.of_interest))
        size = min(4096, 4 * SCORES_PER_BATCH // scores)
        if isinstance(x, Observed):
            for chunk in chunks(len(x), size):
                rows = np.arange(chunk.start, chunk.stop)
                yield rows, partial(x.take, rows)
            return
        for rows, shape, part in by_shape(x.x, self.shapes):
            for chunk in chunks(len(rows), min(size, 8 * rows_per_chunk(abs(int(np.prod(shape)))))):
                yield rows[chunk], partial(self._observe_rows, part, chunk)

    def _observe_rows(self, x: Any, chunk: slice) -> Observed:
        return self.observe(Selected(take(x, np.arange(chunk.start, chunk.stop))))

    def _strata(self, shape: Shape, summaries: Summaries) -> list[AcceptanceRegion]:
        statistic, space = self.test_statistic.for_shape(shape), self.space.of_interest
        conditions = self.condition_axes.to_unit(summaries.conditions)
        return [
            AcceptanceRegion(statistic, Slices(space, categories), null, summaries, conditions)
            for (own_shape, categories), null in self.nulls.items()
            if own_shape == shape
        ]


def _spanning(axis: Axis, count: int) -> np.ndarray:
    """At most `count` values from one bound to the other, even on the declared axis."""
    skips = axis.log and (not axis.integer or count <= axis.upper - axis.lower)
    values = (np.geomspace if skips else np.linspace)(axis.lower, axis.upper, count)
    return np.unique(values.round()) if axis.integer else values


def load(path: str | Path, device: Device | None = None, **own: Any) -> Procedure:
    """Open a saved procedure or a finished run. Your own code goes in by name: `statistic=...`.

    The statistic is evaluated on `device`. Without one, saved networks open on the CPU.
    """
    device = as_device(device)
    roles = own | ({"test_statistic": own["statistic"]} if "statistic" in own else {})
    procedure: Procedure = storage.load(Path(path), "procedure", roles, {1: format_1.migrate})
    if device is not None:
        procedure.test_statistic.to(device)
    references = procedure.reference_values
    if own and references and not reproduces(procedure.test_statistic, references):
        raise InputError(
            f"The {' and '.join(own)} given to load does not reproduce the values saved in "
            f"{path}: pass what it was calibrated with, or calibrate again."
        )
    if procedure._reads_tables:
        missing = procedure.test_statistic.accepts_missing()
        if more := format_1.filter_of(Path(path), procedure.metadata, missing):
            return replace(procedure, metadata={**procedure.metadata, **more})
    return procedure
