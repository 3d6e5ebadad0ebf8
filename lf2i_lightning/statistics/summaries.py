"""Observations reduced, once and in chunks, to what the later stages read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.core.batching import in_chunks
from lf2i_lightning.core.events import Events
from lf2i_lightning.core.pairs import Rows, as_array, by_size
from lf2i_lightning.protocols import Statistic
from lf2i_lightning.simulation.failures import failed_rows

# Wider observations are dropped once summarised.
_MAX_KEPT_WIDTH = 512
_VALUES_PER_CHUNK = 2**22
_ROWS_PER_CHUNK = 2**15


@dataclass(frozen=True)
class Summaries:
    """One row per observation. `x` is flattened, and has no columns if it was wide.

    For `Events`, `x` is their description, from which no dataset can be made again.
    """

    summary: Tensor
    x: Tensor
    conditions: Tensor
    valid: Tensor

    def __len__(self) -> int:
        return len(self.summary)

    def __getitem__(self, rows: Tensor | np.ndarray | slice) -> "Summaries":
        return Summaries(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def join(cls, parts: Sequence["Summaries"]) -> "Summaries":
        return cls(*(torch.cat([getattr(part, f.name) for part in parts]) for f in fields(cls)))


def rows_per_chunk(width: int) -> int:
    return max(1, min(_ROWS_PER_CHUNK, _VALUES_PER_CHUNK // max(width, 1)))


@torch.no_grad()
def observe(statistic: Statistic, x: Rows, conditions: Sequence[int] = ()) -> Summaries:
    """Summaries of `x`. A row with NaN or inf is not `valid`, and its summary means nothing."""
    if isinstance(x, Events):
        return _observe_events(statistic, x)
    shape = tuple(x.shape[1:])
    width = math.prod(shape)
    kept = width if width <= _MAX_KEPT_WIDTH else 0
    missing = [column for column in statistic.accepts_missing() if column not in conditions]

    def reduce(rows: slice) -> Tensor:
        chunk = torch.from_numpy(as_array(x[np.arange(rows.start, rows.stop)], "x"))
        usable = chunk.isfinite()
        if missing:
            usable[..., missing] |= chunk[..., missing].isnan()
        valid = usable.reshape(len(chunk), width).all(1)
        if not valid.all():
            chunk[~valid] = chunk[valid][0] if valid.any() else 1.0
        summary, flat = statistic.summarize(chunk), chunk.reshape(len(chunk), width)
        known = flat[:, :0]
        if conditions:  # a dataset's condition is the mean of its observations'
            known = chunk[..., list(conditions)].reshape(len(chunk), -1, len(conditions)).mean(1)
        return torch.cat([valid[:, None], known, flat[:, :kept], summary.double()], 1)

    table = in_chunks(reduce, len(x), rows_per_chunk(width), "Summarising")
    widths = [1, len(conditions), kept]
    valid, known, flat, summary = table.split([*widths, table.shape[1] - sum(widths)], 1)
    return Summaries(summary, flat, known, valid[:, 0] > 0)


def _observe_events(statistic: Statistic, x: Events) -> Summaries:
    """A summary that grows with its dataset is padded with zeros."""
    valid, parts = ~failed_rows(x, statistic.accepts_missing()), []
    usable = Events(x.values, x.sizes * valid, x.starts)
    for rows in usable.blocks():
        block = usable[rows]
        block = block.with_values(as_array(block.flat(), "x"))
        if statistic.takes_events:
            parts.append((rows, statistic.summarize(block)))
            continue
        for own, dense in by_size(block):
            parts.append((rows[own], statistic.summarize(torch.as_tensor(dense))))
    widest = max((part.shape[1] for _, part in parts), default=0)
    summary = torch.zeros(len(x), widest, dtype=torch.float64)
    for rows, part in parts:
        summary[rows, : part.shape[1]] = part.double()
    described = torch.from_numpy(usable.description())
    return Summaries(summary, described, described[:, :0], torch.from_numpy(valid))


@torch.no_grad()
def score_rows(statistic: Statistic, summary: Tensor, theta: Tensor) -> Tensor:
    """T for row i with row i."""
    return in_chunks(
        lambda rows: statistic.score(summary[rows, None], theta[rows, None])[:, 0].double(),
        len(summary),
        rows_per_chunk(summary.shape[1]),
        "Computing the statistic",
    )


@dataclass(frozen=True)
class Observed:
    """Summarised observations, which a procedure takes in place of x to spare doing it again.

    Each part has its row numbers, the shape of its rows of x, and their summaries.
    """

    parts: Sequence[tuple[np.ndarray, tuple[int, ...], Summaries]]
    #: The rows that fail the run's filter, if it has one.
    filtered_out: np.ndarray | None = None

    def __len__(self) -> int:
        return sum(len(rows) for rows, _, _ in self.parts)

    def take(self, chosen: np.ndarray) -> "Observed":
        parts = []
        for rows, shape, summaries in self.parts:
            if len(places := np.flatnonzero(np.isin(chosen, rows))):
                parts.append((places, shape, summaries[np.searchsorted(rows, chosen[places])]))
        return Observed(parts, None if self.filtered_out is None else self.filtered_out[chosen])

    def gather(self, field: str) -> np.ndarray:
        """One field of `Summaries` that has the same width in every part, in row order."""
        values = np.concatenate(
            [getattr(summaries, field).numpy() for _, _, summaries in self.parts]
        )
        return values[np.argsort(np.concatenate([rows for rows, _, _ in self.parts]))]
