"""The law of T at the nodes, from an emulator's draws."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.calibrators.emulated.emulators.continuous import ContinuousEmulator
from lf2i_lightning.calibrators.emulated.emulators.discrete import DiscreteEmulator
from lf2i_lightning.calibrators.emulated.margins import sparse_margin
from lf2i_lightning.calibrators.emulated.views import View
from lf2i_lightning.calibrators.nulls.profile import Profile
from lf2i_lightning.calibrators.nulls.quantiles import QuantileTable, Squash, fine_quantiles
from lf2i_lightning.calibrators.nulls.surfaces import Nodes
from lf2i_lightning.calibrators.problem import Problem, Sample
from lf2i_lightning.core.batching import chunks, in_chunks
from lf2i_lightning.core.designs import with_faces
from lf2i_lightning.statistics.summaries import rows_per_chunk

# Microseconds to spend on draws, and the fewest and most draws that this may buy.
_EFFORT, _DRAWS = 5e6, (300_000, 3_000_000)


@dataclass(frozen=True)
class Emulation:
    """`table` holds the law of T, or with a `pivot`, that of T's score under it at ν̂."""

    nodes: Nodes
    table: QuantileTable
    profile: Profile | None
    pivot: QuantileTable | None

    def pivoted(self, sample: Sample, points: Tensor) -> Tensor:
        """The quantity whose law `table` holds, for real pairs."""
        if self.pivot is None or self.profile is None:
            return sample.value
        at = points[:, : points.shape[1] - self.profile.count].unbind(1)
        estimates = self.profile.nuisances(self.profile.coefficients(sample.summaries), at)
        return self.pivot.normal_score(sample.value, [*at, *estimates])

    def scores(self, sample: Sample, points: Tensor) -> Tensor:
        """Standard normal at every point, if the emulator is right."""
        return torch.cat(
            [
                self.table.spread_score(
                    self.pivoted(sample[rows], points[rows]), points[rows].unbind(1)
                )
                for rows in chunks(len(sample), 2**15)
            ]
        )


def emulate(view: View, sample: Sample, rule: str, pairs: int) -> Emulation:
    """Fit an emulator of `view` on `sample`. `rule` says how nuisances will be removed.

    With more real `pairs` in all, a finer table is worth its cost.
    """
    problem = view.problem
    points, rows = view.data(sample)
    data = rows[:, view.emulated_columns(rows.shape[1])]
    kind = DiscreteEmulator if DiscreteEmulator.suits(data) else ContinuousEmulator
    emulator = kind(points, data)

    profile = None
    if problem.nuisances and (rule == "plug_in" or (rule == "pivot" and view.field)):
        axes, most = (len(problem.interest), problem.known), 100_000
        if view.field:
            profile = Profile.fitted(
                view.field, rows[:most], points[:most], axes, emulator.log_likelihood
            )
        else:
            field = "x" if sample.summaries.x.shape[1] else "summary"
            profile = Profile.fitted(field, getattr(sample.summaries, field), points, axes, None)
    pivots = profile is not None and rule == "pivot"

    total = max(np.clip(_EFFORT / (view.cost + pivots), *_DRAWS), min(4 * pairs, 12_000_000))
    nodes, count = _layout(problem.dimensions, total, emulator.atoms)
    if nodes.axes is None and view.field is None and pairs > 100_000:
        nodes, count = Nodes.about(24_000, problem.dimensions), 256  # T alone needs few draws
    if emulator.atoms is None:
        nodes = _within_support(nodes, problem)

    def draw(chosen: slice) -> Tensor:
        """For each draw: T, then ν̂ if it is needed."""
        at = nodes.points[chosen]
        if isinstance(emulator, DiscreteEmulator):
            draws = emulator.atoms[None]
        else:
            draws = emulator.draw(at, count, problem.seed + emulator.noisy * chosen.start)
        values, summaries = view.evaluate(draws, at)
        columns = [view.squash(values).float()]
        if pivots and profile is not None and summaries is not None:
            coefficients = profile.coefficients(summaries).unflatten(0, (-1, count))
            columns += profile.nuisances(coefficients, at[..., None].unbind(1))
        return torch.stack(torch.broadcast_tensors(*columns), 2)

    width = max(rows.shape[1], sample.summaries.summary.shape[1] if view.field else 1)
    drawn = in_chunks(draw, len(nodes), 2 * rows_per_chunk(width) // count, "Emulating the null")
    weights = None
    if isinstance(emulator, DiscreteEmulator):
        weights = emulator.log_probabilities(nodes.points).exp()

    sparse = sparse_margin(problem.points(sample).numpy(), nodes.points.numpy(), [])
    trusted = sparse <= sparse.min() + 0.05

    def tabulate(y: Tensor, squash: Squash) -> QuantileTable:
        quantiles = fine_quantiles(y, weights)
        return QuantileTable.from_fine(
            nodes, quantiles, squash, emulator.noisy, trusted, view.fringe
        )

    table = tabulate(drawn[..., 0], view.squash)
    if not pivots:
        return Emulation(nodes, table, profile, None)

    def pivoted(chosen: slice) -> Tensor:
        y, *estimates = drawn[chosen].unbind(2)
        known = nodes.points[chosen, : problem.known, None].unbind(1)
        z = table.normal_score(view.squash.undo(y), [*known, *estimates])
        return squash(z).float().masked_fill(y.isnan(), torch.nan)

    squash = Squash(0.0, 10.0)
    scores = in_chunks(pivoted, len(nodes), 2**15 // count)
    return Emulation(nodes, tabulate(scores, squash), profile, table)


def _layout(dimensions: int, total: float, atoms: Tensor | None) -> tuple[Nodes, int]:
    """Nodes, and the draws at each. Atoms are listed rather than drawn, and need close nodes."""
    if atoms is not None:
        most = 2049 if dimensions == 1 else 6000
        return Nodes.about(int(np.clip(total / len(atoms), 400, most)), dimensions), len(atoms)
    each = {1: 16_384, 2: 2048, 3: 1024}.get(dimensions, 512)
    fewest, most = {1: (100, 265), 2: (500, 2000), 3: (2197, 6000)}.get(dimensions, (2048, 8192))
    nodes = Nodes.about(int(np.clip(total / each, fewest, most)), dimensions)
    return nodes, 2 ** int(np.clip(np.round(np.log2(total / len(nodes))), 8, 16))


def _within_support(nodes: Nodes, problem: Problem) -> Nodes:
    """In three dimensions or more, labels fill too little of their box for nodes spread over it.

    The worst case over nuisances is sought in the whole box, so there they stay.
    """
    space = problem.space
    if space.support is None or problem.nuisances or len(problem.interest) < 2 or problem.known < 3:
        return nodes
    theta = space.from_unit(space.support.scatter(len(nodes), problem.seed))
    conditions = torch.from_numpy(with_faces(len(nodes), len(problem.conditions), problem.seed))
    return Nodes(problem.locate(theta, problem.conditions.from_unit(conditions)), None)
