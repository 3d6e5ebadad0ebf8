"""One stratum's calibration problem, in the coordinates of its unit cube."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.calibrators.conditions import Conditions
from lf2i_lightning.core.batching import large_chunks
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import Events, varies
from lf2i_lightning.core.pairs import Rows
from lf2i_lightning.core.scratch import MAX_IN_MEMORY
from lf2i_lightning.core.space import Space
from lf2i_lightning.protocols import Statistic
from lf2i_lightning.statistics.summaries import (
    COARSE_WIDTH,
    Summaries,
    coarsened,
    observe,
    rows_per_chunk,
    score_rows,
)


@dataclass(frozen=True)
class Sample:
    """Valid pairs, with T at their true θ. `theta` holds all parameters, in physical units."""

    theta: np.ndarray
    summaries: Summaries
    value: Tensor

    @classmethod
    def of(
        cls,
        statistic: Statistic,
        space: Space,
        theta: np.ndarray,
        x: Rows,
        conditions: Sequence[int],
        note: Callable[[np.ndarray, Rows, Summaries], None] = lambda *_: None,
    ) -> "Sample":
        """`note` is shown the pairs and their summaries, the invalid ones too."""

        def block(rows: np.ndarray) -> tuple[np.ndarray, tuple[int, ...], Summaries]:
            note(theta[rows], part := x[rows], summaries := observe(statistic, part, conditions))
            return rows, x.shape[1:], summaries

        if isinstance(x, Events):
            groups: Iterable[np.ndarray] = x.blocks()
        elif math.prod(x.shape) > MAX_IN_MEMORY:
            parts = large_chunks(len(x), rows_per_chunk(math.prod(x.shape[1:])))
            groups = (np.arange(part.start, part.stop) for part in parts)
        else:
            note(theta, x, summaries := observe(statistic, x, conditions))
            return cls.scored(statistic, space, theta, summaries)
        return cls.of_parts(statistic, space, theta, map(block, groups))

    @classmethod
    def of_parts(
        cls, statistic: Statistic, space: Space, theta: np.ndarray, blocks: Iterable[Any]
    ) -> "Sample":
        """From parts like those of `Observed`, one at a time, in the order of `theta`'s rows."""
        parts, numbers = [], []
        for rows, shape, summaries in blocks:
            part = cls.scored(statistic, space, theta[rows], summaries)
            if varies(shape) and not statistic.free_summary:  # every event, and not read again
                unsummarised = replace(part.summaries, summary=torch.zeros(len(part), 0))
                part = replace(part, summaries=unsummarised)
            parts.append(part)
            numbers.append(rows[summaries.valid.numpy()])
        return cls.join(parts)[np.concatenate(numbers).argsort()]

    @classmethod
    def scored(
        cls, statistic: Statistic, space: Space, theta: np.ndarray, summaries: Summaries
    ) -> "Sample":
        if not summaries.valid.all():
            theta, summaries = theta[summaries.valid.numpy()], summaries[summaries.valid]
        if not len(summaries):
            return cls(theta, _kept(summaries), torch.zeros(0, dtype=torch.float64))
        interest = torch.from_numpy(theta[:, space.columns(space.interest)])
        value = score_rows(statistic, summaries.summary, interest)
        if len(broken := (~value.isfinite()).nonzero()[:, 0]):
            where = dict(zip(space.names, theta[broken[0]].tolist(), strict=True))
            raise InputError(
                f"The statistic is not finite for {len(broken):,} of {len(value):,} pairs, such as "
                f"one at {where}: make it finite over the whole space, faces included."
            )
        return cls(theta, _kept(summaries), value)

    @classmethod
    def join(cls, parts: Sequence["Sample"]) -> "Sample":
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.theta for part in parts]),
            Summaries.join([part.summaries for part in parts]),
            torch.cat([part.value for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.theta)

    def __getitem__(self, rows: np.ndarray | slice) -> "Sample":
        return Sample(self.theta[rows], self.summaries[rows], self.value[rows])


def _kept(summaries: Summaries) -> Summaries:
    """Once T is known, a wide summary only describes its observation, which fewer columns do."""
    if (coarse := coarsened(summaries.summary)) is summaries.summary:
        return summaries
    return Summaries.join([replace(summaries, summary=coarse)])  # a copy, which frees the rest


def continuous(space: Space, names: Sequence[str]) -> list[int]:
    """The columns of those of `names` that are not categorical."""
    return space.columns([name for name in names if name not in space.categories])


@dataclass(frozen=True)
class Problem:
    """`sample` is in random order. With a simulator, `simulate(theta)` may add `spare` pairs."""

    statistic: Statistic
    space: Space
    shape: tuple[int, ...]
    categories: dict[str, int]
    conditions: Conditions
    sample: Sample
    seed: int
    simulate: Callable[[np.ndarray], Sample] | None = None
    spare: int = 0
    #: θ and flattened x of the pairs that trained the statistic: they tell about x, not about T.
    training: tuple[np.ndarray, Tensor] | None = None
    #: Whether the nuisances are left to chance, and so have no axes.
    pooled: bool = False

    @property
    def interest(self) -> list[int]:
        return continuous(self.space, self.space.interest)

    @property
    def nuisances(self) -> list[int]:
        return [] if self.pooled else continuous(self.space, self.space.nuisances)

    @property
    def known(self) -> int:
        """How many axes a test is told: the parameters of interest and the conditions."""
        return len(self.interest) + len(self.conditions)

    @property
    def dimensions(self) -> int:
        return self.known + len(self.nuisances)

    @property
    def parameter_axes(self) -> list[int]:
        return [*range(len(self.interest)), *range(self.known, self.dimensions)]

    @property
    def keeps_whole_rows(self) -> bool:
        """Whether the sample has each x in full, and free to be tested at any point."""
        x = self.sample.summaries.x
        is_whole = not varies(self.shape) and x.shape[1] == math.prod(self.shape)
        return is_whole and not len(self.conditions) and bool(x.isfinite().all())

    @property
    def keeps_whole_summaries(self) -> bool:
        """Whether T can be computed again from the sample's, for data of a fixed size."""
        width = self.sample.summaries.summary.shape[1]
        return not varies(self.shape) and (width != COARSE_WIDTH or width == math.prod(self.shape))

    def locate(self, theta: np.ndarray, conditions: Tensor) -> Tensor:
        """Points of the cube, `(N, dimensions)`."""
        unit = torch.from_numpy(self.space.to_cube(theta))
        known = self.conditions.to_unit(conditions)
        return torch.cat([unit[:, self.interest], known, unit[:, self.nuisances]], 1).float()

    def points(self, sample: Sample) -> Tensor:
        return self.locate(sample.theta, sample.summaries.conditions)

    def theta_at(self, points: Tensor) -> np.ndarray:
        """All parameters in physical units, from points of the cube: always a θ of the space."""
        unit = np.zeros((len(points), len(self.space.names)))
        unit[:, self.interest + self.nuisances] = points[:, self.parameter_axes].numpy()
        theta = self.space.from_cube(unit)
        theta[:, self.space.columns(list(self.categories))] = list(self.categories.values())
        return self.space.nearest(theta, [n for n in self.space.names if n not in self.categories])

    def ticks(self) -> Tensor:
        """Each axis's own values at even steps along it, `(steps, dimensions)`."""
        steps = torch.linspace(0, 1, 513, dtype=torch.float64)[:, None]
        theta = torch.from_numpy(
            self.space.from_cube(steps.repeat(1, len(self.space.names)).numpy(), rounded=False)
        )
        known = self.conditions.from_unit(steps.repeat(1, len(self.conditions)))
        return torch.cat([theta[:, self.interest], known, theta[:, self.nuisances]], 1)

    def snapped(self, points: Tensor) -> Tensor:
        """Each point moved to where the pairs of its θ lie: onto an integer, or a border."""
        if not (self.space.integer or self.space.is_constrained):
            return points
        cube, points = torch.from_numpy(self.space.to_cube(self.theta_at(points))), points.clone()
        points[:, self.parameter_axes] = cube[:, self.interest + self.nuisances].to(points)
        return points
