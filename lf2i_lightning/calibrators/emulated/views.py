"""What to emulate on the way to T: the observation, its summary, or T itself."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from lf2i_lightning.calibrators.nulls.fringe import Fringe
from lf2i_lightning.calibrators.nulls.quantiles import Squash
from lf2i_lightning.calibrators.problem import Problem, Sample
from lf2i_lightning.statistics.summaries import Summaries

_MAX_WIDTH = 64
# Past this width, a summary that may be emulated is the easier of the two. But it tells too
# little about nuisances for their estimate to shorten the sets.
_NARROW = 8
_ENOUGH_ROWS = 60_000


@dataclass(frozen=True)
class View:
    """The `field` of `Summaries` that is emulated; None stands for T, squashed and flattened."""

    problem: Problem
    field: str | None
    squash: Squash
    fringe: Fringe | None = None

    def data(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """Points and rows to fit an emulator on. For x, the training pairs serve too."""
        problem, points = self.problem, self.problem.points(sample)
        if self.field is None:
            y = self.squash(sample.value)
            return points, (self.fringe.flatten(y, points.unbind(1)) if self.fringe else y)[:, None]
        rows = getattr(sample.summaries, self.field)
        if self.field == "x" and problem.training is not None and len(rows) < _ENOUGH_ROWS:
            theta, x = (part[: _ENOUGH_ROWS - len(rows)] for part in problem.training)
            conditions = x[:, list(problem.conditions.columns)]
            points = torch.cat([points, problem.locate(theta, conditions)])  # type: ignore[arg-type]
            order = torch.randperm(len(points))
            return points[order], torch.cat([rows, x])[order]  # type: ignore[list-item]
        return points, rows

    def emulated_columns(self, width: int) -> list[int]:
        """Conditions are given, not drawn."""
        given = self.problem.conditions.columns if self.field == "x" else ()
        return [column for column in range(width) if column not in given]

    @property
    def cost(self) -> float:
        """Rough microseconds for one draw."""
        statistic, summaries = self.problem.statistic, self.problem.sample.summaries
        if self.field is None:
            return 0.5
        summarising = statistic.summary_cost if self.field == "x" else 0
        return (
            0.4
            + 0.05 * getattr(summaries, self.field).shape[1]
            + statistic.score_cost
            + summarising
        )

    @torch.no_grad()
    def evaluate(self, draws: Tensor, points: Tensor) -> tuple[Tensor, Summaries | None]:
        """T `(nodes, draws)` for emulated `(nodes or 1, draws, width)`, and their summaries."""
        problem, space = self.problem, self.problem.space
        if self.field is None:
            return self.squash.undo(draws[..., 0]).expand(len(points), -1), None
        if self.field == "x" and len(problem.conditions):
            width = draws.shape[2] + len(problem.conditions)
            drawn, draws = draws, draws.new_empty(len(points), draws.shape[1], width)
            given = problem.conditions.from_unit(points[:, len(problem.interest) : problem.known])
            draws[..., self.emulated_columns(width)] = drawn
            draws[..., list(problem.conditions.columns)] = given[:, None]
        rows = summary = draws.flatten(0, 1)
        if self.field == "x":
            summary = problem.statistic.summarize(rows.reshape(-1, *problem.shape))
        # Just inside the faces, on which a statistic may be undefined.
        theta = problem.theta_at(points.double().clamp(1e-9, 1 - 1e-9))
        interest = torch.from_numpy(theta[:, None, space.columns(space.interest)])
        values = problem.statistic.score(summary.unflatten(0, draws.shape[:2]), interest)
        return values.expand(len(points), -1), Summaries(summary, rows, rows[:, :0], rows[:, 0])


def views(problem: Problem) -> Iterator[View]:
    """The most promising emulation, if there is one, and then T itself."""
    summaries, squash = problem.sample.summaries, Squash.of(problem.sample.value)
    width = summaries.x.shape[1]
    whole_rows = len(problem.shape) <= 1 or not len(problem.conditions)
    x_suits = len(problem.conditions) < width <= _MAX_WIDTH and whole_rows
    summary_suits = problem.statistic.free_summary and summaries.summary.shape[1] <= _MAX_WIDTH
    x_is_better = width <= _NARROW or bool(problem.nuisances) or not summary_suits
    if x_suits and x_is_better and summaries.x.isfinite().all():
        yield View(problem, "x", squash)
    elif summary_suits:
        yield View(problem, "summary", squash)
    yield View(problem, None, squash, fringe_of(problem, squash(problem.sample.value)))


def fringe_of(problem: Problem, y: Tensor) -> Fringe | None:
    """That of `y`, a value for each of the problem's pairs, if the labels drew the space."""
    if problem.space.support is None:
        return None
    return Fringe.fitted(problem.points(problem.sample)[:, : len(problem.interest)], y)
