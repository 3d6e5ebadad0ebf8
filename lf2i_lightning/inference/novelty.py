"""Whether a wide observation, such as a spectrum, is like any that calibration saw.

A row is described by x's leading components, by the size of what they leave out, and by what the
estimator makes of it. Its score is how much farther it lies from its neighbours than they do from
theirs (the local outlier factor of Breunig et al., SIGMOD 2000), so that noisy rows don't hide a
clean but foreign one. The threshold is a quantile of the calibration rows' own scores.
"""

import math

import numpy as np
import torch

from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.pairs import Rows, as_array
from lf2i_lightning.core.saveable import Saveable
from lf2i_lightning.core.shapes import Shape
from lf2i_lightning.estimators.neural import NeuralEstimator
from lf2i_lightning.protocols import Statistic
from lf2i_lightning.statistics.summaries import MAX_KEPT_WIDTH, Summaries, rows_per_chunk

#: The share of rows like the calibration pairs that are flagged.
FALSE_ALARMS = 0.005
#: An x of more numbers than this is wide.
NARROW = 32
_ROWS, _FEWEST = 6144, 300
_COMPONENTS, _LEADING, _MOST_LEARNED = 16, 4, 128
#: How much an outline's columns count, in all, where what the estimator reads counts as 1.
_WEIGHT = 0.5


class Outline(Saveable):
    """Flat rows as their leading components, and the log size and peakedness of what is left."""

    def __init__(self, centre: np.ndarray, spread: np.ndarray, directions: np.ndarray) -> None:
        self.centre, self.spread, self.directions = centre, spread, directions

    @classmethod
    def of(cls, rows: np.ndarray) -> "Outline":
        rows = np.where(np.isnan(rows).all(0), 0, rows)
        least, low, centre, high, most = np.nanquantile(rows, [0, 0.05, 0.5, 0.95, 1], axis=0)
        spread = np.where(high > low, high - low, most - least)
        # A column that never varied counts at the scale of the others.
        spread = np.where(spread > 0, spread, np.median(spread[spread > 0]) if spread.any() else 1)
        scaled, weights = _scaled(rows, centre, spread), np.ones(len(rows))
        for _ in range(3):  # far rows count less, or their noise would take the components
            values, vectors = np.linalg.eigh((weights * scaled.T) @ scaled)
            values, vectors = (
                values[::-1][: 4 * _COMPONENTS],
                vectors[:, ::-1][:, : 4 * _COMPONENTS],
            )
            far = ((scaled @ vectors) ** 2 / (abs(values) + 1e-9)).sum(1)
            weights = 1 / far.clip(np.median(far) + 1e-9)
        return cls(centre, spread, vectors[:, :_COMPONENTS].copy())

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        along = (scaled := _scaled(rows, self.centre, self.spread)) @ self.directions
        left = (scaled - along @ self.directions.T) ** 2 + 1e-10
        size = np.log(left.mean(1))
        return np.column_stack([along[:, :_LEADING], size, np.log(left.max(1)) - size])


class Novelty(Saveable):
    """`references` are the points of calibration rows, and `gaps` their distances to neighbours."""

    def __init__(
        self,
        outliner: Outline,
        scaling: np.ndarray,
        references: np.ndarray,
        gaps: np.ndarray,
        threshold: float,
    ) -> None:
        self.outliner, self.scaling = outliner, scaling
        self.references, self.gaps, self.threshold = references, gaps, threshold

    @classmethod
    def of(cls, x: np.ndarray, learned: np.ndarray) -> "Novelty":
        """A third of the rows fix the outline, so the others are scored like new ones."""
        outliner, rest = Outline.of(x[: len(x) // 3]), slice(len(x) // 3, None)
        parts = [(outliner(x[rest]), _WEIGHT), (learned[rest], 1)]
        points = np.hstack([part for part, _ in parts])
        spreads = [part.std(0) * math.sqrt(part.shape[1]) / weight for part, weight in parts]
        scaling = np.stack([points.mean(0), np.concatenate(spreads) + 1e-6 * abs(points).mean(0)])
        references = _placed(points, scaling)
        gaps, nearest = _neighbours(references, references, skipped=1)
        scores = np.sort(gaps / gaps[nearest].mean(1))
        rank = min(math.ceil((1 - FALSE_ALARMS) * (len(scores) + 1)), len(scores))
        return cls(outliner, scaling, references, gaps, max(float(scores[rank - 1]), 1.01))

    def outline(self, x: np.ndarray) -> np.ndarray:
        """What `holds` needs of flat rows that are too wide to keep."""
        return self.outliner(_narrowed(x))

    def holds(self, summaries: Summaries, statistic: Statistic, shape: Shape) -> np.ndarray:
        x = summaries.x.numpy()
        outline = self.outline(x) if math.prod(shape) <= MAX_KEPT_WIDTH else x
        points = np.hstack([outline, _learned(summaries, statistic, shape)])
        if points.shape[1] != self.scaling.shape[1]:  # another statistic, put in for comparison
            return np.ones(len(x), bool)
        gaps, nearest = _neighbours(_placed(points, self.scaling), self.references)
        return gaps <= self.threshold * self.gaps[nearest].mean(1)


class NoveltyRows:
    """Keeps a random sample of the calibration rows as they pass, if x is wide.

    A dataset is not: the order of its observations must not matter.
    """

    def __init__(self, statistic: Statistic, shape: Shape, is_dataset: bool) -> None:
        self.statistic, self.shape, self._rng = statistic, shape, np.random.default_rng(0)
        is_dataset |= max(getattr(statistic.estimator, "n", None) or [1]) > 1
        self._wanted = math.prod(shape) > NARROW and not is_dataset
        #: Random keys in order, and the rows' x and learned features.
        self._kept: list[np.ndarray] = []

    def add(self, x: Rows, summaries: Summaries) -> None:
        if not (self._wanted and len(valid := np.flatnonzero(summaries.valid))):
            return
        keys, parts = self._rng.random(len(x)), [self._kept] if self._kept else []
        chosen = valid[keys[valid] <= np.sort(np.r_[*self._kept[:1], keys[valid]])[:_ROWS][-1]]
        for chunk in chunks(len(chosen), rows_per_chunk(math.prod(self.shape))):
            if len(rows := chosen[chunk]):
                flat = _narrowed(as_array(x[rows], "x").reshape(len(rows), -1))
                learned = _learned(summaries[rows], self.statistic, self.shape)
                parts.append([keys[rows], flat, learned])
        joined = [np.concatenate(each) for each in zip(*parts, strict=True)]
        self._kept = [each[joined[0].argsort()[:_ROWS]] for each in joined]

    def finish(self) -> Novelty | None:
        """None if x is narrow, or the rows too few. Later rows, which are aimed, are not kept."""
        self._wanted = False
        return Novelty.of(*self._kept[1:]) if self._kept and len(self._kept[0]) >= _FEWEST else None


def _narrowed(x: np.ndarray) -> np.ndarray:
    """Flat rows as they are or, if very wide, as the mean and the extremes of each stretch."""
    if x.shape[1] <= MAX_KEPT_WIDTH:
        return x
    starts = np.arange(0, x.shape[1], math.ceil(3 * x.shape[1] / MAX_KEPT_WIDTH))
    return np.hstack([how.reduceat(x, starts, 1) for how in (np.add, np.fmin, np.fmax)])


def _scaled(rows: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.arcsinh((rows - centre) / spread), posinf=1e3, neginf=-1e3)


def _learned(summaries: Summaries, statistic: Statistic, shape: Shape) -> np.ndarray:
    """All that our estimator reads of x, if x is at hand; else the summary, unless that is x."""
    estimator, width, learned = statistic.estimator, math.prod(shape), summaries.summary
    summarize = isinstance(estimator, NeuralEstimator) and getattr(estimator, "summarize", None)
    if summarize and width <= MAX_KEPT_WIDTH:
        learned = summarize(summaries.x.reshape(-1, *shape))
    elif learned.shape[1] >= width:
        learned = learned[:, :0]
    return learned[:, :: 1 + learned.shape[1] // _MOST_LEARNED].double().nan_to_num(0, 0, 0).numpy()


def _placed(points: np.ndarray, scaling: np.ndarray) -> np.ndarray:
    return ((points - scaling[0]) / (scaling[1] + 1e-30)).clip(-1e6, 1e6).astype(np.float32)


def _neighbours(
    points: np.ndarray, references: np.ndarray, skipped: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's mean distance to the nearest references, and their numbers.

    They are many, so that a few strays among the references don't pass all that lies near them.
    """
    count, among = max(len(references) // 64, 10) + skipped, torch.from_numpy(references)
    found = [
        torch.cdist(part, among).topk(count, largest=False)
        for part in torch.from_numpy(points).split(512)
    ]
    distances, numbers = (torch.cat(each)[:, skipped:].numpy() for each in zip(*found, strict=True))
    return distances.mean(1) + 1e-3, numbers
