"""Confidence sets for many observations at one level."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lf2i_lightning.core.axes import Axis
from lf2i_lightning.core.space import Space

if TYPE_CHECKING:
    import pandas as pd

FLAGS = ("at_edge", "empty", "atypical", "invalid", "undercovers", "filtered_out")
BITS = {name: np.uint8(1 << place) for place, name in enumerate(FLAGS)}
_NAMES = [[name for name in FLAGS if bits & BITS[name]] for bits in range(1 << len(FLAGS))]


@dataclass(frozen=True, eq=False)
class ConfidenceSets:
    """Row i of each array belongs to observation i; columns follow the parameters of interest.

    `size` is the set's measure (summed over categories), `lower` and `upper` its limits. Each
    connected piece has a row in `boxes` `(pieces, 2, parameters)`, sorted by its `owner`.
    Consecutive integers are one piece. On a periodic axis, limits are the ends of the shortest arc
    that holds the set or piece, so `lower > upper` where that crosses the seam.
    """

    space: Space
    level: float
    size: np.ndarray
    estimate: np.ndarray
    flag_bits: np.ndarray
    owner: np.ndarray
    boxes: np.ndarray
    #: How often the statistic was evaluated to find them, and the sets at any other levels.
    scores: int = field(default=0, kw_only=True)

    def __len__(self) -> int:
        return len(self.size)

    @property
    def names(self) -> tuple[str, ...]:
        return self.space.names

    @cached_property
    def pieces(self) -> np.ndarray:
        return np.bincount(self.owner, minlength=len(self))

    @property
    def lower(self) -> np.ndarray:
        return self._hulls[:, 0]

    @property
    def upper(self) -> np.ndarray:
        return self._hulls[:, 1]

    @property
    def widths(self) -> np.ndarray:
        """From `lower` up to `upper`, across any seam."""
        return _upwards(self.space, self.upper - self.lower)

    @cached_property
    def flags(self) -> list[set[str]]:
        return [set(_NAMES[bits]) for bits in self.flag_bits]

    @cached_property
    def labels(self) -> dict[str, np.ndarray]:
        """For each categorical parameter, which of its categories each set holds."""
        held = {}
        for name, labels in self.space.categories.items():
            held[name] = np.zeros((len(self), len(labels)), bool)
            held[name][self.owner, self.boxes[:, 0, self.names.index(name)].astype(int)] = True
        return held

    def intervals(self, row: int) -> np.ndarray:
        """One set's pieces: `(pieces, 2)` for one parameter, else `(pieces, 2, parameters)`."""
        boxes = self.boxes[slice(*np.searchsorted(self.owner, [row, row + 1]))]
        return boxes[..., 0] if len(self.names) == 1 else boxes

    def reach(self, theta: np.ndarray, slack: float = 0) -> np.ndarray:
        """Whether the box of some piece of each set, wider by `slack`, holds its row of θ."""
        lower, upper = self.boxes[:, 0], self.boxes[:, 1]
        width = _upwards(self.space, upper - lower)
        offset = _upwards(self.space, theta[self.owner] - lower + slack * width)
        holds = ((offset >= 0) & (offset <= (1 + 2 * slack) * width)).all(1)
        return np.bincount(self.owner, holds, len(self)) > 0

    def frame(self) -> "pd.DataFrame":
        """One row for each observation and parameter."""
        width = len(self.names)
        frame = self._frame(np.arange(len(self)), self.lower, self.upper)
        frame["estimate"], frame["pieces"] = self.estimate.ravel(), self.pieces.repeat(width)
        texts = np.array([";".join(names) for names in _NAMES], dtype=object)
        frame["flags"] = texts[self.flag_bits.repeat(width)]
        if self.labels:
            labels = np.full((len(self), width), "", dtype=object)
            for name, held in self.labels.items():
                labels[:, self.names.index(name)] = _joined(self.space.categories[name], held)
            frame["labels"] = labels.ravel()
        return frame

    def piece_frame(self) -> "pd.DataFrame":
        """One row for each piece and parameter."""
        frame = self._frame(self.owner, self.boxes[:, 0], self.boxes[:, 1])
        piece = np.arange(len(self.owner)) - np.searchsorted(self.owner, self.owner)
        frame.insert(2, "piece", piece.repeat(len(self.names)))
        return frame

    def _frame(self, rows: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(
            {
                "row": rows.repeat(len(self.names)),
                "level": self.level,
                "parameter": np.tile(np.array(self.names, dtype=object), len(rows)),
                "lower": lower.ravel(),
                "upper": upper.ravel(),
            }
        )

    @cached_property
    def _hulls(self) -> np.ndarray:
        return hulls(self.space, self.owner, self.boxes, len(self))


def hulls(space: Space, group: np.ndarray, boxes: np.ndarray, count: int) -> np.ndarray:
    """The least box around the `boxes` of each of `count` groups; NaN for one that has none."""
    found = np.full((count, *boxes.shape[1:]), np.nan)
    np.fmin.at(found[:, 0], group, boxes[:, 0])
    np.fmax.at(found[:, 1], group, boxes[:, 1])
    for name, column in zip(space.periodic, space.columns(space.periodic), strict=True):
        if len(group):
            found[np.unique(group), :, column] = _arcs(
                space.axes[name], group, *boxes[..., column].T
            )
    return found


def _arcs(axis: Axis, group: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """For each group of intervals on a circle, all but its widest gap."""
    crosses, period = lower > upper, np.ptp(axis.ends)
    group = np.r_[group, group[crosses]]
    start = np.r_[lower, np.full(crosses.sum(), axis.lower)]
    end = np.r_[np.where(crosses, axis.upper, upper), upper[crosses]]
    order = np.lexsort((start, group))
    group, start, end = group[order], start[order], end[order]
    # The furthest end so far in each group, found by rank so that it stays exact.
    ranked = np.lexsort((end, group))
    end = end[ranked[np.maximum.accumulate(np.argsort(ranked))]]
    first = np.flatnonzero(np.diff(group, prepend=-1))
    before = np.arange(len(group)) - 1
    before[first] = np.r_[first[1:], len(group)] - 1
    gap = start - end[before]
    gap[first] += period * (1 + 1e-9)  # a tie goes to the seam
    widest = np.lexsort((-gap, group))[first]
    return np.stack([start[widest], end[before[widest]]], 1)


def _upwards(space: Space, offsets: np.ndarray) -> np.ndarray:
    """Differences of θ, with negative ones on a periodic axis taken the other way round."""
    periods = [np.ptp(axis.ends) * axis.periodic for axis in space.axes.values()]
    return offsets + (offsets < 0) * np.array(periods)


def _joined(labels: Sequence[str], held: np.ndarray) -> np.ndarray:
    patterns, which = np.unique(held, axis=0, return_inverse=True)
    return np.array([";".join(np.array(labels)[each]) for each in patterns], dtype=object)[which]
