"""Datasets of any size, 0 included, reduced to a few numbers that an estimator can read.

If events are independent given θ, with log p(e | θ) = ⟨f(e), g(θ)⟩ up to a term in e, then the
count n and the mean of f are sufficient. So f is learned from single events, each of which picks
its own θ out of a batch (van den Oord et al., arXiv:1807.03748), and is then frozen. Training
needs one pass over the events, however many steps it takes.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import Events
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.networks.encoders import Encoder, Ragged
from lf2i_lightning.networks.fitting import descend, perceptron
from lf2i_lightning.networks.scaling import Scaler

_RANK, _WIDTH = 12, 32
#: The leading columns of an event, which get ramps, and whose moments and extremes are kept.
_COLUMNS = 16
_STEPS, _BATCH, _CANDIDATES, _MOST_EPOCHS = 800, 2048, 64, 12
#: With so few columns, f is read from a table with these cells along each, which is far quicker.
_CELLS = {1: 2048, 2: 96}
_SAMPLE_VALUES = 4_000_000
_EVENTS_AT_ONCE = 4096


class Ramps(nn.Module):
    """Each column as linear ramps between knots, from which a narrow peak is quickly learned.

    See Gorishniy et al., arXiv:2203.05556.
    """

    knots: Tensor

    def __init__(self, columns: int, total: int) -> None:
        super().__init__()
        count = max(total // columns, 6)
        self.width = columns * count
        self.register_buffer("knots", torch.arange(count + 1.0).repeat(columns, 1))

    def fit(self, x: Tensor) -> None:
        """The knots lie half by the density and half evenly, for a peak in a thin tail."""
        shares = torch.linspace(0, 1, 513, dtype=torch.float64)
        for knots, column in zip(self.knots, x[:50_000].T.double().cpu(), strict=True):
            values = column.quantile(shares.clamp(2e-4, 1 - 2e-4)) + 1e-3 * shares
            mixed = (shares + (values - values[0]) / (values[-1] - values[0])) / 2
            knots.copy_(torch.tensor(np.interp(np.linspace(0, 1, len(knots)), mixed, values)))

    def forward(self, x: Tensor) -> Tensor:
        gains = 1 / self.knots.diff().clamp(min=1e-6)
        offsets = -self.knots[:, :-1] * gains - 0.5
        return offsets.addcmul(x[..., None], gains).clamp_(-0.5, 0.5).flatten(1)

    def shares(self, x: Tensor) -> Tensor:
        """How far through its knots each value lies, from 0 to 1."""
        parts = (self(part).unflatten(1, (x.shape[1], -1)) for part in x.split(_EVENTS_AT_ONCE))
        return torch.cat([part.mean(2) for part in parts]) + 0.5


class Pooling(nn.Module):
    """Events of `shape` to `(N, features)`, whatever their order: n, the mean of f, and each
    column's mean, sd and extremes, which serve where a dataset's events share some noise."""

    middle: Tensor
    table: Tensor | None
    #: The mean size of a training dataset; NaN until `fit`.
    size: Tensor

    def __init__(self, shape: Sequence[int], missing: Sequence[int]) -> None:
        super().__init__()
        self.shape, self.missing, self.columns = tuple(shape), tuple(missing), math.prod(shape)
        self.scaler = Scaler(self.columns, missing)
        self.ramps = Ramps(leading := min(self.columns, _COLUMNS), 32)
        self.features = 1 + _RANK + 4 * leading
        self.register_buffer("middle", torch.zeros(_RANK))
        self.register_buffer("size", torch.tensor(torch.nan))
        self.embed(None)

    def embed(self, embedding: nn.Module | None) -> None:
        """Read each event through `embedding`, which is trained and frozen along with f."""
        self.encoder = None
        inputs = self.columns + len(self.missing)
        if embedding is not None:
            self.encoder = Encoder(self.shape or (1,), self.missing, embedding)
            inputs = self.encoder.features
        width = _WIDTH * (1 if self.columns == 1 else 2)
        self.network = perceptron(inputs + self.ramps.width, width, width, _RANK)
        is_plain = self.columns in _CELLS and embedding is None and not self.missing
        cells = _CELLS[self.columns] ** self.columns if is_plain else 0
        self.register_buffer("table", torch.zeros(cells, _RANK) if cells else None)
        self.requires_grad_(False)

    @property
    def cost(self) -> float:
        """Rough microseconds for one dataset."""
        weights = sum(each.numel() for each in self.parameters()) if self.table is None else 0
        return 0.5 + float(self.size.nan_to_num(1)) * (0.05 + weights / 25_000)

    def fit(self, x: Events, unit: Tensor) -> None:
        """On a sample of the events, with their datasets' θ in the unit cube."""
        ends, rng = np.cumsum(x.sizes), np.random.default_rng(0)
        count = min(ends[-1], _STEPS * _BATCH, _SAMPLE_VALUES // self.columns + _BATCH)
        if count < 10:
            raise InputError(f"The training datasets hold {count} events in all: simulate more.")
        chosen = rng.integers(ends[-1], size=count) if count < ends[-1] else rng.permutation(count)
        owners = np.searchsorted(ends, chosen, "right")
        values = x.values[(x.starts + x.sizes - ends)[owners] + chosen].reshape(count, -1)
        events = torch.tensor(values, dtype=torch.float64, device=unit.device)
        sample = events[: 50_000 // math.ceil(self.columns / 100)]
        self.scaler.fit(sample)
        if (scaled := self.scaler(events)).isnan().any():
            raise InputError("Training events hold NaN or inf: drop them, or declare `missing`.")
        self.ramps.fit(self.scaler(sample)[:, :_COLUMNS])
        if self.encoder is not None:
            self.encoder.fit(sample)
            if prepare := getattr(self.encoder.embedding, "prepare", None):
                prepare(sample.reshape(-1, *self.encoder.shape).numpy(force=True))
        with seeded(0), torch.inference_mode(False):
            self._learn(events, scaled, unit.float()[owners])
        with torch.no_grad():
            self.middle.copy_(self._f(sample, self.scaler(sample)).mean(0))
            if self.table is not None:
                self.table.copy_(self._tabulated())
        self.size.fill_(x.sizes.mean())

    def train(self, mode: bool = True) -> "Pooling":
        return super().train(False)

    @torch.no_grad()
    def forward(self, x: Ragged) -> Tensor:
        values, ends = x.values.reshape(len(x.values), self.columns), x.sizes.cumsum(0)
        # Whole datasets at a time, and few enough for the work to stay in the cache.
        counts = (ends // (8 * _EVENTS_AT_ONCE)).unique_consecutive(return_counts=True)[1]
        sizes = x.sizes.split(counts.tolist())
        parts = values.split([int(each.sum()) for each in sizes])
        with torch.autocast(values.device.type, enabled=False):
            pooled = [self._pooled(*each) for each in zip(parts, sizes, strict=True)]
        return torch.cat([self.middle.new_zeros(0, self.features), *pooled])

    def _pooled(self, events: Tensor, sizes: Tensor) -> Tensor:
        if not len(events):
            return self.middle.new_zeros(len(sizes), self.features)
        scaled, n = self.scaler(events), sizes[:, None].float()
        if self.table is None:
            rows, f = torch.arange(len(events), device=events.device), self._f(events, scaled)
        else:
            rows, f = self._cells(scaled), self.table
        learned = nn.functional.embedding_bag(rows, f, sizes.cumsum(0) - sizes) - self.middle

        def over(values: Tensor, how: str) -> Tensor:
            return torch.segment_reduce(values, how, lengths=sizes, unsafe=True)

        scaled = scaled[:, :_COLUMNS].contiguous()
        mean = over(scaled, "mean")
        centred = scaled - mean.repeat_interleave(sizes, 0, output_size=len(events))
        rest = over(centred.square(), "mean").sqrt(), over(scaled, "min"), over(scaled, "max")
        return torch.cat([n, learned, mean, *rest], 1).masked_fill(n == 0, 0)

    def _f(self, events: Tensor, scaled: Tensor) -> Tensor:
        inputs = [scaled, events[:, self.missing].isnan()] if self.missing else [scaled]
        parts = []
        for rows in chunks(len(events), _EVENTS_AT_ONCE):
            own = (
                [self.encoder(events[rows])[0]] if self.encoder else [each[rows] for each in inputs]
            )
            parts.append(self.network(torch.cat([*own, self.ramps(scaled[rows, :_COLUMNS])], 1)))
        return torch.cat(parts)

    def _cells(self, scaled: Tensor) -> Tensor:
        """Rows of the table, whose cells are spaced like the knots."""
        count, shares = _CELLS[self.columns], self.ramps.shares(scaled)
        cells = (count * shares).nan_to_num_(0).clamp_(0, count - 1).long()
        return cells[:, 0] if self.columns == 1 else count * cells[:, 0] + cells[:, 1]

    def _tabulated(self) -> Tensor:
        count, knots = _CELLS[self.columns], self.ramps.knots
        edges = nn.functional.interpolate(knots[None], count + 1, mode="linear", align_corners=True)
        middles = edges[0, :, :-1] + edges[0].diff() / 2
        scaled = torch.cartesian_prod(*middles).reshape(-1, self.columns)
        return self._f(scaled, scaled)

    def _learn(self, events: Tensor, scaled: Tensor, unit: Tensor) -> None:
        ramps = Ramps(unit.shape[1], 32).to(unit.device)
        ramps.fit(unit)
        tower = nn.Sequential(ramps, perceptron(ramps.width, 64, 64, _RANK + 1)).to(unit.device)

        def loss(rows: Tensor) -> Tensor:
            f = nn.functional.pad(self._f(events[rows], scaled[rows]), (0, 1), value=1)
            g = tower(unit[rows])
            # Each event's rivals are the θ of its group.
            f, g = (each.unflatten(0, (-1, group)) for each in (f, g))
            return -(f @ g.mT).log_softmax(2).diagonal(0, 1, 2).mean()

        group = min(_CANDIDATES, len(events))
        batch = group * int(np.clip(len(events) / 50 / group, 1, _BATCH // group))
        steps = min(_STEPS // (2 if self.columns == 1 else 1), _MOST_EPOCHS * len(events) // batch)
        super().train(True).requires_grad_(True)
        descend([*self.parameters(), *tower.parameters()], loss, len(events), steps, 1e-2, batch)
        self.eval().requires_grad_(False).zero_grad()
