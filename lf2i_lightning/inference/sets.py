"""Confidence sets for many observations at one level."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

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
    """

    space: Space
    level: float
    size: np.ndarray
    estimate: np.ndarray
    flag_bits: np.ndarray
    owner: np.ndarray
    boxes: np.ndarray

    def __len__(self) -> int:
        return len(self.size)

    @property
    def names(self) -> tuple[str, ...]:
        return self.space.names

    @cached_property
    def pieces(self) -> np.ndarray:
        return np.bincount(self.owner, minlength=len(self))

    @cached_property
    def lower(self) -> np.ndarray:
        return self._limit(np.minimum, 0)

    @cached_property
    def upper(self) -> np.ndarray:
        return self._limit(np.maximum, 1)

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

    def _limit(self, extreme: np.ufunc, side: int) -> np.ndarray:
        limits = np.full((len(self), len(self.names)), np.nan)
        rows, starts = np.unique(self.owner, return_index=True)
        limits[rows] = extreme.reduceat(self.boxes[:, side], starts)
        return limits


def _joined(labels: Sequence[str], held: np.ndarray) -> np.ndarray:
    patterns, which = np.unique(held, axis=0, return_inverse=True)
    return np.array([";".join(np.array(labels)[each]) for each in patterns], dtype=object)[which]
