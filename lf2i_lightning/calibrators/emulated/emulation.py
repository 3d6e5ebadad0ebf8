"""The law of T at the nodes of a lattice, from an emulator's draws.

T's quantiles can change sharply with θ, where the law of x given θ is simple. So that is learned,
and T is computed on its draws. It is only a first guess, which real pairs then correct.
"""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.calibrators.emulated.emulators.continuous import ContinuousEmulator
from lf2i_lightning.calibrators.emulated.emulators.discrete import DiscreteEmulator
from lf2i_lightning.calibrators.emulated.emulators.independent import IndependentEmulator
from lf2i_lightning.calibrators.emulated.emulators.transport import TransportEmulator
from lf2i_lightning.calibrators.emulated.evaluation import evaluate, has_moving_ties
from lf2i_lightning.calibrators.nulls.profile import Profile
from lf2i_lightning.calibrators.nulls.quantiles import TOP, QuantileTable, fine_quantiles
from lf2i_lightning.calibrators.nulls.scales import Squash
from lf2i_lightning.calibrators.nulls.surfaces import MAX_GRID_DIMENSIONS, Nodes
from lf2i_lightning.calibrators.problem import Problem
from lf2i_lightning.calibrators.sparsity import sparse_margin
from lf2i_lightning.core.batching import in_chunks
from lf2i_lightning.core.events import varies
from lf2i_lightning.statistics.summaries import rows_per_chunk

MAX_WIDTH, _ROWS_PER_COLUMN = 128, 20
# Up to this width a mixture can follow any change of shape, such as modes that move apart.
_MIXTURE_WIDTH = 2
# Past this width, a summary that may be emulated is the easier of the two. But it tells too
# little about nuisances for their estimate to shorten the sets.
_NARROW = 8
_ENOUGH_ROWS, _MOST_ROWS = 60_000, 400_000
# Microseconds to spend on draws, and the fewest and most draws that this may buy.
_EFFORT, _DRAWS = 5e6, (300_000, 3_000_000)
_DRAWS_PER_PAIR = 130
_TIED_EFFORT, _TIED_DRAWS = 2.5, 768
# Real pairs can do without an emulator, so data that defeat its algebra only lose that.
_BREAKDOWNS = np.linalg.LinAlgError, torch.linalg.LinAlgError

Emulator = DiscreteEmulator | ContinuousEmulator | TransportEmulator | IndependentEmulator


@dataclass(frozen=True)
class Emulation:
    """`table` holds the law of T; `pivoted`, that of its normal score at the `profile`'s ν̂."""

    table: QuantileTable | None = None
    profile: Profile | None = None
    pivoted: QuantileTable | None = None


def emulate(problem: Problem, profiled: bool) -> Emulation:
    """There is no table where x is too wide to emulate, or the cube too large for a lattice."""
    field = _field(problem)
    if field is not None and (suits_a_lattice(problem) or profiled):
        with suppress(*_BREAKDOWNS):
            return _emulated(problem, field, profiled)
    if not profiled:
        return Emulation()
    sample = problem.sample
    field = "x" if sample.summaries.x.shape[1] else "summary"
    rows = getattr(sample.summaries, field)
    return Emulation(profile=Profile.fitted(problem, field, rows, problem.points(sample)))


def emulated_values(problem: Problem, at: Tensor, count: int) -> Tensor | None:
    """Independent draws of T, `(len(at), count)`; None where there is no emulator."""

    if (field := _field(problem)) is None:
        return None
    points, rows = _pairs(problem, field)
    with suppress(*_BREAKDOWNS):
        emulator = TransportEmulator(points, _drawn(problem, field, rows), problem.ticks())

        def draw(chosen: slice) -> Tensor:
            draws = emulator.draw(at[chosen], count, problem.seed + chosen.start)
            return evaluate(problem, field, draws, at[chosen])[0]

        return in_chunks(draw, len(at), 256, "Emulating the null")
    return None


def _drawn(problem: Problem, field: str, rows: Tensor) -> Tensor:
    """All columns but the conditions, which are given."""
    given = problem.conditions.columns if field == "x" else ()
    return rows[:, [column for column in range(rows.shape[1]) if column not in given]]


def _emulated(problem: Problem, field: str, profiled: bool) -> Emulation:
    points, rows = _pairs(problem, field)
    emulator = _emulator(problem, points, _drawn(problem, field, rows))
    profile = (
        Profile.fitted(problem, field, rows, points, emulator.log_likelihood) if profiled else None
    )
    if not suits_a_lattice(problem):
        return Emulation(profile=profile)
    return tabulated(problem, emulator, points, field, profile)


def tabulated(
    problem: Problem,
    emulator: Emulator,
    points: Tensor,
    field: str = "x",
    profile: Profile | None = None,
) -> Emulation:
    """The laws on the draws of an `emulator` of `field`, which was fitted at `points`."""
    statistic, squash = problem.statistic, Squash.of(problem.sample.value)
    columns = getattr(problem.sample.summaries, field).shape[1]
    cost = 0.4 + 0.05 * columns + statistic.score_cost + (profile is not None)
    cost += statistic.summary_cost if field == "x" else 0
    # With more real pairs in all, a finer table is worth its cost; and with few, it is not.
    pairs = len(problem.sample) + problem.spare
    total = max(np.clip(_EFFORT / cost, *_DRAWS), min(4 * pairs, 4 * _EFFORT / cost, 12_000_000))
    total = min(total, max(_DRAWS_PER_PAIR * pairs, _DRAWS[0]))
    # Along one axis, nodes are close already, and more of them would only make draws noisier.
    tied = (problem.dimensions > 1 or not emulator.noisy) and has_moving_ties(problem)
    nodes, count = _layout(problem.dimensions, total, emulator.atoms, tied)
    snapped = problem.snapped(nodes.points)

    def draw(chosen: slice) -> Tensor:
        """For each draw: T, then ν̂ if it is needed."""
        at = snapped[chosen]
        draws = emulator.draw(at, count, problem.seed + emulator.noisy * chosen.start)
        values, summaries = evaluate(problem, field, draws, at)
        parts = [squash(values).float()]
        if profile is not None:
            coefficients = profile.coefficients(summaries).unflatten(0, (-1, count))
            parts += profile.nuisances(coefficients, at[..., None].unbind(1))
        return torch.stack(torch.broadcast_tensors(*parts), 2)

    width = max(columns, problem.sample.summaries.summary.shape[1])
    drawn = in_chunks(draw, len(nodes), 2 * rows_per_chunk(width) // count, "Emulating the null")
    weights = emulator.weights(snapped)
    sparse = sparse_margin(points.numpy(), snapped.numpy())

    def tabulate(y: Tensor, scale: Squash) -> QuantileTable:
        quantiles, trusted = fine_quantiles(y, weights), sparse <= sparse.min() + 0.05
        return QuantileTable.from_fine(nodes, quantiles, scale, emulator.noisy * count, trusted)

    table = tabulate(drawn[..., 0], squash)
    if profile is None:
        return Emulation(table)

    def pivoted(chosen: slice) -> Tensor:
        y, *estimates = drawn[chosen].unbind(2)
        known = snapped[chosen, : problem.known, None].unbind(1)
        value = Squash(squash.centre, squash.scale).undo(y)  # as drawn, with no floor
        score = table.normal_score if table.surface.stepped else table.spread_score
        z = score(value, [*known, *estimates])
        return gentle(z).float().masked_fill(y.isnan(), torch.nan)

    gentle = Squash(0.0, 10.0, floor=math.asinh(-TOP / 10) + 1e-6)
    scores = in_chunks(pivoted, len(nodes), 2**15 // count)
    return Emulation(table, profile, tabulate(scores, gentle))


def _emulator(
    problem: Problem, points: Tensor, data: Tensor
) -> DiscreteEmulator | ContinuousEmulator | TransportEmulator:
    if DiscreteEmulator.suits(data):
        return DiscreteEmulator(points, data)
    if data.shape[1] <= _MIXTURE_WIDTH:
        return ContinuousEmulator(points, data)
    return TransportEmulator(points, data, problem.ticks())


def suits_a_lattice(problem: Problem) -> bool:
    """In three dimensions, a table's labels fill too little of their box for its nodes."""
    return problem.dimensions <= MAX_GRID_DIMENSIONS - (problem.space.support is not None)


def _field(problem: Problem) -> str | None:
    """What of `Summaries` to emulate."""
    summaries = problem.sample.summaries
    width = summaries.x.shape[1]
    whole_rows = len(problem.shape) <= 1 or not len(problem.conditions)
    widest = np.clip(len(summaries) // _ROWS_PER_COLUMN, _NARROW, MAX_WIDTH)
    x_suits = len(problem.conditions) < width <= widest and whole_rows
    x_suits &= not varies(problem.shape)
    summary_suits = problem.statistic.free_summary and summaries.summary.shape[1] <= widest
    x_is_better = width <= _NARROW or bool(problem.nuisances) or not summary_suits
    if x_suits and x_is_better and summaries.x.isfinite().all():
        return "x"
    return "summary" if summary_suits else None


def _pairs(problem: Problem, field: str) -> tuple[Tensor, Tensor]:
    """Points and rows to fit the emulator on. For x, the training pairs serve too."""
    lattice = suits_a_lattice(problem)  # an estimate of ν alone takes far fewer
    sample = problem.sample[: _MOST_ROWS if lattice else _ENOUGH_ROWS // 2]
    points, rows = problem.points(sample), getattr(sample.summaries, field)
    if field != "x" or problem.training is None or len(rows) >= _ENOUGH_ROWS:
        return points, rows
    theta, x = problem.training
    theta, x = theta[: _ENOUGH_ROWS - len(rows)], x[: _ENOUGH_ROWS - len(rows)]
    points = torch.cat([points, problem.locate(theta, x[:, list(problem.conditions.columns)])])
    order = torch.randperm(len(points))
    return points[order], torch.cat([rows, x])[order]


def _layout(dimensions: int, total: float, atoms: Tensor | None, tied: bool) -> tuple[Nodes, int]:
    """Nodes, and the draws at each. Atoms are listed rather than drawn.

    Tied values are stepped and not blended, so they need close nodes, which is worth more effort.
    """
    if tied or atoms is not None:
        each, most = _TIED_DRAWS if atoms is None else len(atoms), 2049 if dimensions == 1 else 6000
        total *= _TIED_EFFORT if tied else 1
        nodes = Nodes.about(int(np.clip(total / each, 400, most)), dimensions)
        return nodes, each if atoms is not None else max(each, int(total / len(nodes)))
    each, fewest, most = {1: (16_384, 100, 265), 2: (2048, 500, 2000), 3: (1024, 2197, 6000)}[
        dimensions
    ]
    nodes = Nodes.about(int(np.clip(total / each, fewest, most)), dimensions)
    return nodes, 2 ** int(np.clip(np.round(np.log2(total / len(nodes))), 8, 16))
