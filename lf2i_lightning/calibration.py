"""From a statistic, and labelled pairs or a simulator, to a checked procedure."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.calibrators.base import Calibrator, Null
from lf2i_lightning.calibrators.combined import WorstOf
from lf2i_lightning.calibrators.conditions import Conditions
from lf2i_lightning.calibrators.emulated import Emulated
from lf2i_lightning.calibrators.problem import Problem, Sample
from lf2i_lightning.checking import checked
from lf2i_lightning.diagnostics.verdict import Check
from lf2i_lightning.errors import InputError
from lf2i_lightning.levels import checked_levels
from lf2i_lightning.observing import Seen
from lf2i_lightning.pairs import Pairs, Rows, as_array, as_observations, by_size, has_names
from lf2i_lightning.procedure import Procedure, Stratum
from lf2i_lightning.protocols import Budget, Source, Statistic
from lf2i_lightning.seeds import seeded, stream
from lf2i_lightning.space import Space
from lf2i_lightning.statistics.function import Function
from lf2i_lightning.supplies import DEFAULT_BUDGET, Labelled, Share, Simulated, rows_of
from lf2i_lightning.typicality import Typicality

_ENOUGH_ROWS = 100_000


def calibrate(
    statistic: Callable[..., Any],
    space: Space,
    *,
    theta: Any = None,
    x: Any = None,
    simulator: Callable[..., Any] | None = None,
    budget: int | None = None,
    n: int | Sequence[int] | None = None,
    seed: int = 0,
    calibrator: Calibrator | None = None,
    levels: Sequence[float] | None = None,
    columns: Sequence[str] | None = None,
    conditions: Sequence[int | str] = (),
    training: Pairs | None = None,
    check: Pairs | None = None,
    reserve: Callable[[], Pairs] | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> Procedure:
    """Learn the law of `statistic(x, theta)` at every θ of `space`, and check the result.

    Give either pairs, `theta` `(N, all parameters)` and `x`, that the statistic was not trained
    on, or a `simulator` with a `budget` of rows and any dataset sizes `n`.

    - `levels` are those checked; by default the usual ones that the pairs support.
    - `columns` names x's columns, and `conditions` picks those to calibrate conditionally on.
    - `training` pairs help the emulator, and are never used to correct or check it.
    - With `check` pairs, nothing is held back for the verdict, and `reserve()` gives fresh pairs
      for the second check that follows any mending.
    """
    if not isinstance(space, Space) or not callable(statistic):
        raise InputError("calibrate takes a callable statistic(x, theta), and then an lf.Space.")
    calibrator = calibrator or Emulated()
    if columns is None and has_names(x):
        columns = [str(name) for name in x]
    data = pairs_or_budget(space, theta, x, columns, simulator, budget, n)
    supply = _supply(data, space, seed, own_check=check is None)
    checked_levels(levels, supply.pairs, supply.budget)
    if isinstance(data, Pairs):
        space = space.warped_for(data.theta[space.holds(data.theta)])
    if isinstance(supply, Simulated):
        example = supply.example(fit_default_budget=budget is None)
    else:
        example = supply.example()
    known = _condition_columns(conditions, columns, np.asarray(example.x).shape)
    test = _as_statistic(statistic, space, example)
    calibrator.validate(test, space)

    def reduce(theta: np.ndarray, x: Rows) -> Sample:
        return Sample.of(test.for_shape(tuple(x.shape[1:])), space, theta, x, known)

    shares = list(supply.shares(reduce, calibrator.upfront))
    used = sum(len(share.sample) for share in shares)
    pairs = min(len(share.sample) + share.spare for share in shares)
    if min(len(share.sample) for share in shares) < 25:
        raise InputError(
            f"Only {used:,} pairs are free of NaN and inf, too few to calibrate on: "
            "mend the simulator or the table."
        )
    levels = checked_levels(levels, pairs, supply.budget)
    axes = Conditions.spanning(known, torch.cat([each.sample.seen.conditions for each in shares]))

    parts: dict[Stratum, list[Null]] = defaultdict(list)
    for number, share in enumerate(shares):
        own_seed = stream(seed, "calibrator", number)
        problem = Problem(
            test.for_shape(share.shape),
            space,
            share.shape,
            share.categories,
            axes,
            share.sample,
            own_seed,
            share.simulate,
            share.spare,
            _training_rows(training, space, share),
        )
        stratum = (
            share.shape,
            tuple(share.categories[name] for name in space.of_interest.categories),
        )
        # Lightning's hooks may call us in inference mode, where nothing could be fitted.
        with seeded(own_seed), torch.inference_mode(False):
            parts[stratum].append(calibrator.fit(problem))

    procedure = Procedure(
        test_statistic=test,
        space=space,
        nulls={key: WorstOf(own) if len(own) > 1 else own[0] for key, own in parts.items()},
        typicality={
            shape: Typicality.of(
                Seen.join([s.sample.seen[:_ENOUGH_ROWS] for s in shares if s.shape == shape])
            )
            for shape in dict.fromkeys(share.shape for share in shares)
        },
        condition_axes=axes,
        pairs=pairs if calibrator.learns else None,
        budget=supply.budget,
        levels=levels,
        check=Check("inconclusive", 0),
        columns=None if columns is None else list(columns),
        metadata=dict(metadata or {}),
    )
    if check is None:
        check, reserve = supply.check(), supply.reserve
    procedure = checked(procedure, check, reserve if calibrator.mends else None)
    return replace(procedure, notes=supply.notes(used), witness=_witness(procedure, example))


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
    supply = _supply(data, space, 0, own_check=False)
    return checked_levels(levels, supply.pairs, supply.budget)


def _supply(data: Pairs | Budget, space: Space, seed: int, own_check: bool) -> Labelled | Simulated:
    if isinstance(data, Pairs):
        return Labelled(data, space, seed, own_check)
    return Simulated(data, space, seed, own_check)


def pairs_or_budget(
    space: Space,
    theta: Any,
    x: Any,
    columns: Sequence[str] | None,
    simulator: Callable[..., Any] | None,
    budget: int | None,
    n: int | Sequence[int] | None,
) -> Pairs | Budget:
    if theta is not None and x is not None and simulator is None and budget is None and n is None:
        return Pairs(space.as_theta(theta), as_observations(x, columns))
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
    found = [names.index(each) if each in names else each for each in conditions]  # type: ignore[arg-type]
    if not all(isinstance(each, int | np.integer) and -width <= each < width for each in found):
        raise InputError(
            f"conditions must be among x's {width} columns, by number or by a name in "
            f"columns={names}; got {list(conditions)}."
        )
    return [int(each) % width for each in found]


def _as_statistic(statistic: Callable[..., Any], space: Space, example: Pairs) -> Statistic:
    if isinstance(statistic, Statistic):
        own = getattr(statistic, "space", None)
        if own is not None and own.interest != space.interest:
            raise InputError(
                f"The statistic tests {list(own.interest)}, but the space's interest is "
                f"{list(space.interest)}: build both on the same space."
            )
        return statistic
    x = torch.from_numpy(as_array(example.x, "x")).nan_to_num(1, 1, 1)
    with torch.no_grad():
        theta = torch.from_numpy(example.theta[:, space.columns(space.interest)])
        return Function.fitting(statistic, x, theta)


def _training_rows(
    training: Pairs | None, space: Space, share: Share
) -> tuple[np.ndarray, Tensor] | None:
    if training is None or not len(training) or not 0 < share.sample.seen.x.shape[1] <= 64:
        return None
    order = np.random.default_rng(0).permutation(len(training))
    training = training.take(np.sort(order[:_ENOUGH_ROWS]))
    for rows, x in by_size(training.x):
        if tuple(x.shape[1:]) == share.shape:
            own = np.random.default_rng(0).permutation(
                rows_of(space, training.theta[rows], share.categories)
            )
            theta, flat = (
                training.theta[rows[own]],
                as_array(x[own], "x").reshape(-1, math.prod(share.shape)),
            )
            kept = space.holds(theta) & np.isfinite(flat).all(1)
            return theta[kept], torch.from_numpy(flat[kept])
    return None


def _witness(
    procedure: Procedure, example: Pairs
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """A few rows with their T, unless the statistic is random."""
    space, count = procedure.space, 8 if math.prod(np.asarray(example.x).shape[1:]) < 10_000 else 2
    x, theta = np.asarray(example.x)[:count], example.theta[:count, space.columns(space.interest)]
    values = procedure.statistic(x, theta)
    kept = np.isfinite(values)
    repeats = np.allclose(values, procedure.statistic(x, theta), equal_nan=True)
    return (x[kept], theta[kept], values[kept]) if repeats and kept.any() else None
