"""From a statistic, and labelled pairs or a simulator, to a checked procedure."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.calibrators.base import Calibrator, Null
from lf2i_lightning.calibrators.conditions import Conditions
from lf2i_lightning.calibrators.continuity import corrected
from lf2i_lightning.calibrators.empty import bound_for_empty
from lf2i_lightning.calibrators.emulated import Emulated
from lf2i_lightning.calibrators.emulated.emulation import MAX_WIDTH
from lf2i_lightning.calibrators.nulls.combined import WorstOf
from lf2i_lightning.calibrators.problem import Problem, Sample
from lf2i_lightning.core.devices import Device, as_device
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import Events, as_events, read_events, varies
from lf2i_lightning.core.levels import checked_levels
from lf2i_lightning.core.limits import require_calibrable
from lf2i_lightning.core.pairs import Pairs, Rows, as_array, as_observations, by_size, column_names
from lf2i_lightning.core.seeds import seeded, stream
from lf2i_lightning.core.space import Space
from lf2i_lightning.inference.check import checked
from lf2i_lightning.inference.failing import left_out, without_failing
from lf2i_lightning.inference.novelty import NoveltyRows
from lf2i_lightning.inference.procedure import Procedure, Stratum
from lf2i_lightning.inference.reference_values import ReferenceRows
from lf2i_lightning.inference.splits import (
    DEFAULT_BUDGET,
    GivenPairs,
    SimulatedPairs,
    StratumPairs,
    category_combinations,
    rows_of,
)
from lf2i_lightning.inference.typicality import Typicality
from lf2i_lightning.inference.verdict import Check
from lf2i_lightning.protocols import Budget, Source
from lf2i_lightning.simulation.outputs import agreed_columns, until_settled
from lf2i_lightning.simulation.simulator import as_simulator
from lf2i_lightning.statistics.function import as_statistic
from lf2i_lightning.statistics.requirements import require_fit_to_calibrate
from lf2i_lightning.statistics.summaries import Observed, Summaries

_FEWEST_PAIRS, _ENOUGH_ROWS = 25, 100_000
Given = ParamSpec("Given")
Fitted = TypeVar("Fitted")


def _restarting(work: Callable[Given, Procedure]) -> Callable[Given, Procedure]:
    @wraps(work)
    def attempts(*args: Given.args, **options: Given.kwargs) -> Procedure:
        if callable(simulator := options.get("simulator")):  # wrapped once, to keep what it learns
            options["simulator"] = as_simulator(simulator)
        return until_settled(lambda: work(*args, **options))

    return attempts


@_restarting
def calibrate(
    statistic: Callable[..., Any],
    space: Space,
    *,
    theta: Any = None,
    x: Any = None,
    simulator: Callable[..., Any] | None = None,
    budget: int | None = None,
    n: int | Sequence[int] | None = None,
    extended: bool = False,
    seed: int = 0,
    calibrator: Calibrator | None = None,
    levels: Sequence[float] | None = None,
    columns: Sequence[str] | None = None,
    conditions: Sequence[int | str] = (),
    training: Pairs | None = None,
    check: Pairs | None = None,
    reserve: Callable[[], Pairs] | None = None,
    metadata: Mapping[str, Any] | None = None,
    device: Device | None = None,
) -> Procedure:
    """Learn the law of `statistic(x, theta)` at every θ of `space`, and check the result.

    Give either pairs, `theta` `(N, all parameters)` and `x`, that the statistic was not trained
    on, or a `simulator` with a `budget` of rows and any dataset sizes `n`.

    - Given datasets are calibrated at each size, unless `extended` makes the size part of the data.
    - `levels` are those checked; by default the usual ones that the pairs support.
    - `columns` names x's columns, and `conditions` picks those to calibrate conditionally on.
    - `training` pairs help the emulator, and are never used to correct or check it.
    - With `check` pairs, nothing is held back for the verdict, and `reserve()` gives fresh pairs
      for the second check that follows any repair.
    - `device` is where the statistic is evaluated; by default, where it is.
    """
    if not isinstance(space, Space) or not callable(statistic):
        raise InputError("calibrate takes a callable statistic(x, theta), and then an lf.Space.")
    calibrator, device = calibrator or Emulated(), as_device(device)
    if x is not None and (extended or isinstance(x, Events)):
        x, columns = read_events(x, None, columns)
    columns = column_names(x) if columns is None else columns
    data = pairs_or_budget(space, theta, x, columns, simulator, budget, n)
    splits = _splits(data, space, seed, own_check=check is None)
    checked_levels(levels, splits.pairs, splits.budget)
    if isinstance(data, Pairs):
        space = space.warped_for(data.theta[space.holds(data.theta)])
    if isinstance(splits, SimulatedPairs):
        example = splits.example(fit_default_budget=budget is None)
        space = space.replace(warps=splits.space.warps)
    else:
        example = splits.example()
    columns = agreed_columns(columns, splits.columns)
    first_shape = cast(Rows, example.x).shape
    known = _condition_columns(conditions, columns, first_shape)
    test = as_statistic(statistic, space, example, device)
    calibrator.validate(test, space)
    require_fit_to_calibrate(test, space, example, columns)
    references = ReferenceRows(test, space)
    outcomes: list[tuple[np.ndarray, np.ndarray]] = []
    wide = NoveltyRows(test, first_shape[1:], is_dataset=splits.has_sizes)

    def note(theta: np.ndarray, x: Rows, summaries: Summaries) -> None:
        outcomes.append((theta, summaries.valid.numpy()))
        wide.add(x, summaries)

    def reduce(theta: np.ndarray, x: Rows) -> Sample:
        references.add(theta, x)
        sample = Sample.of(test.for_shape(tuple(x.shape[1:])), space, theta, x, known, note)
        return corrected(sample, space) if isinstance(x, Events) else sample

    strata = list(splits.strata(reduce, calibrator.upfront))
    novelty = wide.finish()
    tried, succeeded = map(np.concatenate, zip(*outcomes, strict=True))
    space = without_failing(space, tried, succeeded, stream(seed, "failing"))
    strata = [part for part in strata if part.categories in category_combinations(space)]
    used = sum(len(part.sample) for part in strata)
    pairs = min(len(part.sample) + part.spare for part in strata)
    if min(len(part.sample) for part in strata) < _FEWEST_PAIRS:
        raise InputError(
            f"Only {used:,} pairs are free of NaN and inf, too few to calibrate on: "
            "fix the simulator or the table."
        )
    levels = checked_levels(levels, pairs, splits.budget)
    axes = Conditions.spanning(
        known, torch.cat([each.sample.summaries.conditions for each in strata])
    )

    problems = [
        Problem(
            test.for_shape(part.shape),
            space,
            part.shape,
            part.categories,
            axes,
            part.sample,
            stream(seed, "calibrator", number),
            part.simulate,
            part.spare,
            _training_rows(training, space, part),
        )
        for number, part in enumerate(strata)
    ]
    nulls = [_fitted(calibrator.fit, problem) for problem in problems]
    bounds = [_fitted(bound_for_empty, each) if calibrator.repairs else None for each in problems]

    procedure = Procedure(
        test_statistic=test,
        space=space,
        nulls=_by_stratum(problems, nulls, bounds),
        typicality={
            shape: novelty
            or Typicality.of(
                Summaries.join(
                    [s.sample.summaries[:_ENOUGH_ROWS] for s in strata if s.shape == shape]
                ),
                counted=varies(shape),
            )
            for shape in dict.fromkeys(part.shape for part in strata)
        },
        condition_axes=axes,
        pairs=pairs if calibrator.learns else None,
        budget=splits.budget,
        levels=levels,
        check=Check("inconclusive", 0),
        columns=None if columns is None else list(columns),
        metadata=dict(metadata or {}),
    )

    def repair(failed: Pairs) -> Procedure:
        given = failed.theta, procedure.observe(failed.x)
        raised = [
            _repaired(calibrator, *each, *given) for each in zip(nulls, problems, strict=True)
        ]
        return replace(procedure, nulls=_by_stratum(problems, raised, bounds))

    if check is None:
        check, reserve = splits.check(), splits.reserve
    judged = checked(procedure, check, reserve if calibrator.repairs else None, repair)
    notes = splits.notes(used) | left_out(space)
    return replace(judged, notes=notes, reference_values=references.values())


def calibrate_source(
    statistic: Callable[..., Any],
    source: Source,
    *,
    calibrator: Calibrator | None = None,
    levels: Sequence[float] | None = None,
    seed: int = 0,
) -> Procedure:
    """`calibrate` on a source's own splits."""
    data = source.calibration()
    given: dict[str, Any] = (
        {"theta": data.theta, "x": data.x, "training": source.training()}
        if isinstance(data, Pairs)
        else {"simulator": data.simulator, "budget": data.rows, "n": data.n}
    )
    if isinstance(data, Budget) and data.rows < _ENOUGH_ROWS:
        given["training"] = source.training()
    return calibrate(
        statistic,
        source.space,
        **given,
        seed=seed,
        calibrator=calibrator,
        levels=levels,
        columns=source.columns,
        conditions=source.conditions,
        check=source.diagnostics(),
        reserve=source.reserve,
        metadata=source.reading(),
    )


def supported_levels(
    levels: Sequence[float] | None, data: Pairs | Budget, space: Space
) -> list[float]:
    """Before any work: `levels`, or the default ones that `data` supports, checks aside."""
    splits = _splits(data, space, 0, own_check=False)
    return checked_levels(levels, splits.pairs, splits.budget)


def _fitted(fit: Callable[[Problem], Fitted], problem: Problem) -> Fitted:
    # Lightning's hooks may call us in inference mode, where nothing could be fitted.
    with seeded(problem.seed), torch.inference_mode(False):
        return fit(problem)


def _repaired(
    calibrator: Calibrator, null: Null, problem: Problem, theta: np.ndarray, observed: Observed
) -> Null:
    """`null`, raised on those of the pairs that are in its stratum."""
    shaped = np.zeros(len(theta), bool)
    for rows, shape, _ in observed.parts:
        shaped[rows] = shape == problem.shape
    own = rows_of(problem.space, theta, problem.categories)
    own = np.random.default_rng(0).permutation(own[shaped[own] & problem.space.holds(theta[own])])
    if len(own) < _FEWEST_PAIRS:
        return null
    sample = Sample.of_parts(problem.statistic, problem.space, theta[own], observed.take(own).parts)
    fresh = replace(problem, sample=sample, simulate=None, spare=0)
    return _fitted(partial(calibrator.repair, null), fresh)


def _by_stratum(
    problems: Sequence[Problem], nulls: Sequence[Null], bounds: Sequence[Null | None]
) -> dict[Stratum, Null]:
    """The worst case over any categorical nuisances."""
    parts: dict[Stratum, list[Null]] = defaultdict(list)
    for problem, *own in zip(problems, nulls, bounds, strict=True):
        categories = (problem.categories[name] for name in problem.space.of_interest.categories)
        parts[problem.shape, tuple(categories)] += filter(None, own)
    return {key: WorstOf(own) if len(own) > 1 else own[0] for key, own in parts.items()}


def _splits(
    data: Pairs | Budget, space: Space, seed: int, own_check: bool
) -> GivenPairs | SimulatedPairs:
    require_calibrable(len(space.names))
    if isinstance(data, Pairs):
        return GivenPairs(data, space, seed, own_check)
    return SimulatedPairs(data, space, seed, own_check)


def pairs_or_budget(
    space: Space,
    theta: Any,
    x: Any,
    columns: Sequence[str] | None,
    simulator: Callable[..., Any] | None,
    budget: int | None,
    n: int | Sequence[int] | None,
    extended: bool = False,
) -> Pairs | Budget:
    if theta is not None and x is not None and simulator is None and budget is None and n is None:
        read = as_events if extended else as_observations
        return Pairs(space.as_theta(theta), read(x, columns=columns))
    if theta is not None or x is not None or not callable(simulator):
        raise InputError("Give either theta= and x=, or a callable simulator= with budget= and n=.")
    counts = as_array(
        [DEFAULT_BUDGET if budget is None else budget, *np.ravel(1 if n is None else n)],
        "budget and n",
    )
    if not (np.isfinite(counts) & (counts >= 1) & (counts == counts.round())).all():
        raise InputError(f"budget and n must be positive whole numbers; got {budget} and {n}.")
    rows, *sizes = map(int, counts)
    return Budget(simulator, rows, None if n is None else sizes)


def _condition_columns(
    conditions: Sequence[int | str], columns: Sequence[str] | None, shape: tuple[int, ...]
) -> list[int]:
    width, names = shape[-1] if len(shape) > 1 else 0, list(columns or ())
    conditions = [conditions] if isinstance(conditions, str | int) else conditions
    if len(conditions) and varies(shape[1:]):
        raise InputError("An empty dataset has no value of a condition: give no conditions.")
    found = [names.index(each) if each in names else each for each in conditions]  # type: ignore[arg-type]
    if not all(isinstance(each, int | np.integer) and -width <= each < width for each in found):
        raise InputError(
            f"conditions must be among x's {width} columns, by number or by a name in "
            f"columns={names}; got {list(conditions)}."
        )
    return [int(each) % width for each in found]


def _training_rows(
    training: Pairs | None, space: Space, part: StratumPairs
) -> tuple[np.ndarray, Tensor] | None:
    if training is None or not len(training) or varies(part.shape):
        return None
    if not 0 < part.sample.summaries.x.shape[1] <= MAX_WIDTH:
        return None
    order = np.random.default_rng(0).permutation(len(training))
    training = training.take(np.sort(order[:_ENOUGH_ROWS]))
    for rows, x in by_size(training.x):
        if tuple(x.shape[1:]) == part.shape:
            own = np.random.default_rng(0).permutation(
                rows_of(space, training.theta[rows], part.categories)
            )
            theta, flat = (
                training.theta[rows[own]],
                as_array(x[own], "x").reshape(-1, math.prod(part.shape)),
            )
            kept = space.holds(theta) & np.isfinite(flat).all(1)
            return theta[kept], torch.from_numpy(flat[kept])
    return None
