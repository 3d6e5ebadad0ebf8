"""Observations reduced, once and in chunks, to what the later stages read."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.core.batching import in_chunks, large_chunks
from lf2i_lightning.core.events import Events
from lf2i_lightning.core.limits import require_disk, require_memory
from lf2i_lightning.core.pairs import Rows, StoredRows, as_array, by_size, take
from lf2i_lightning.core.scratch import MAX_IN_MEMORY, Scratch
from lf2i_lightning.core.space import Space
from lf2i_lightning.protocols import Statistic
from lf2i_lightning.simulation.failures import failed_rows

# Wider observations are dropped once summarised.
MAX_KEPT_WIDTH, COARSE_WIDTH = 512, 128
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


def coarsened(summary: Tensor) -> Tensor:
    """A wide summary, as a callable's is of a wide x, as the means of runs of its columns."""
    if summary.shape[1] <= MAX_KEPT_WIDTH:
        return summary
    return torch.nn.functional.adaptive_avg_pool1d(summary[:, None], COARSE_WIDTH)[:, 0]


def require_memory_for(pairs: int, space: Space, shape: Sequence[int], remedy: str) -> None:
    """For θ, T and the `Summaries` of pairs, which are held twice while their parts are joined."""
    kept = width if 0 < (width := math.prod(shape)) <= MAX_KEPT_WIDTH else 0
    require_memory(2 * 8 * pairs * (len(space.names) + kept + 2), f"{pairs:,} pairs", remedy)


@torch.no_grad()
def observe(
    statistic: Statistic,
    x: Rows,
    conditions: Sequence[int] = (),
    outline: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Summaries:
    """Summaries of `x`. A row with NaN or inf is not `valid`, and its summary means nothing.

    Of flat rows that are too wide to keep, any `outline` is kept in their place.
    """
    if isinstance(x, Events):
        return _observe_events(statistic, x)
    shape = tuple(x.shape[1:])
    width = math.prod(shape)
    outline = outline or (lambda flat: flat[:, :0])
    keep = outline if width > MAX_KEPT_WIDTH else np.asarray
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
        return torch.cat(
            [valid[:, None], known, torch.from_numpy(keep(flat.numpy())), summary.double()], 1
        )

    table = in_chunks(reduce, len(x), rows_per_chunk(width), "Summarising")
    widths = [1, len(conditions), keep(np.zeros((1, width))).shape[1]]
    valid, known, flat, summary = table.split([*widths, table.shape[1] - sum(widths)], 1)
    return Summaries(summary, flat, known, valid[:, 0] > 0)


def _observe_events(statistic: Statistic, x: Events) -> Summaries:
    """A summary that grows with its dataset is padded with zeros."""
    x = x.with_values(as_array(x.flat(), "x"))  # read once, if it is on disk
    valid, parts = ~failed_rows(x, statistic.accepts_missing()), []
    usable = Events(x.values, x.sizes * valid, x.starts)
    for rows in usable.blocks():
        block = usable[rows]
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
class StoredParts(Sequence):
    """The parts of `Observed` if its summaries are on disk, each read when its turn comes."""

    shape: tuple[int, ...]
    summary: Any
    rest: Summaries

    @classmethod
    def of(cls, statistic: Statistic, x: Rows, *options: Any) -> "StoredParts | None":
        """`observe`, with its `options`; None if memory will do."""
        if isinstance(x, Events) or math.prod(x.shape) <= MAX_IN_MEMORY:
            return None
        width = observe(statistic, x[np.arange(1)], *options).summary.shape[1]
        if width <= MAX_KEPT_WIDTH:
            return None
        require_disk(len(x) * width, "These observations", "give fewer at a time")
        store, rest = Scratch([width]), []
        for rows in large_chunks(len(x), rows_per_chunk(width)):
            part = observe(statistic, x[np.arange(rows.start, rows.stop)], *options)
            store.append(part.summary.numpy())
            rest.append(Summaries.join([replace(part, summary=part.summary[:, :0])]))  # a copy
        return cls(x.shape[1:], StoredRows(store, np.arange(len(x))), Summaries.join(rest))

    def __len__(self) -> int:
        return math.ceil(len(self.rest) / rows_per_chunk(self.summary.shape[1]))

    def __getitem__(self, number: Any) -> Any:
        size = rows_per_chunk(self.summary.shape[1])
        start = range(0, len(self.rest), size)[number]
        rows = np.arange(start, min(start + size, len(self.rest)))
        summary = torch.from_numpy(self.summary[rows])
        return rows, self.shape, replace(self.rest[rows], summary=summary)

    def take(self, chosen: np.ndarray) -> "StoredParts":
        return StoredParts(self.shape, take(self.summary, chosen), self.rest[chosen])


@dataclass(frozen=True)
class Observed:
    """Summarised observations, which a procedure takes in place of x to spare doing it again.

    Each part has its row numbers, the shape of its rows of x, and their summaries.
    """

    parts: Sequence[tuple[np.ndarray, tuple[int, ...], Summaries]]
    #: The rows that fail the run's filter, if it has one.
    filtered_out: np.ndarray | None = None

    def __len__(self) -> int:
        if isinstance(self.parts, StoredParts):
            return len(self.parts.rest)
        return sum(len(rows) for rows, _, _ in self.parts)

    def take(self, chosen: np.ndarray) -> "Observed":
        filtered_out = None if self.filtered_out is None else self.filtered_out[chosen]
        if isinstance(self.parts, StoredParts):
            return Observed(self.parts.take(chosen), filtered_out)
        parts = []
        for rows, shape, summaries in self.parts:
            if len(places := np.flatnonzero(np.isin(chosen, rows))):
                parts.append((places, shape, summaries[np.searchsorted(rows, chosen[places])]))
        return Observed(parts, filtered_out)

    def gather(self, field: str) -> np.ndarray:
        """One field of `Summaries` that has the same width in every part, in row order."""
        if isinstance(self.parts, StoredParts) and field != "summary":
            return getattr(self.parts.rest, field).numpy()
        values = np.concatenate(
            [getattr(summaries, field).numpy() for _, _, summaries in self.parts]
        )
        return values[np.argsort(np.concatenate([rows for rows, _, _ in self.parts]))]
