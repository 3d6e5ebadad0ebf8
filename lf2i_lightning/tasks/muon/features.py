"""28 features of an event, after those of Kieseler et al., from the cells alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lf2i_lightning.tasks.muon.detector import (
    BENDING,
    CELLS,
    GRID,
    LAYERS,
    PITCH,
    SIDE,
    Events,
    across,
    along,
)

_CLUSTER = ("count", "most_cells", "most_energy", "energy_per_cell", "mean_cells")
FEATURES = (
    *("energy_high", "energy_middle", "energy_low"),
    *("offset", "offset_high", "moment_x", "moment_y"),
    *("spread", *(f"spread_{part}" for part in range(5))),
    *(f"track_{name}" for name in (*_CLUSTER, "extent_z", "extent_x", "extent_y")),
    *(f"stray_{name}" for name in _CLUSTER),
    *("curvature_energy", "unclustered_energy"),
)
# Cells above the first, in GeV, form clusters.
_HIGH, _LOW = 0.1, 0.01
# The energy, in GeV, given to a track too straight to measure.
_STRAIGHT = 10_000.0


@dataclass(frozen=True)
class _Hits:
    """The hit cells of `events` events, in order of event and then of cell."""

    events: int
    event: np.ndarray
    cell: np.ndarray
    energy: np.ndarray

    @cached_property
    def index(self) -> tuple[np.ndarray, ...]:
        row = self.cell // SIDE
        layer = row // SIDE
        return layer, row - layer * SIDE, self.cell - row * SIDE

    @cached_property
    def layer(self) -> np.ndarray:
        return self.event * LAYERS + self.index[0]

    def where(self, chosen: np.ndarray) -> "_Hits":
        return _Hits(self.events, self.event[chosen], self.cell[chosen], self.energy[chosen])

    def total(self, values: np.ndarray) -> np.ndarray:
        return self.by_layer(values).sum(1)

    def centroid(self, *offsets: np.ndarray) -> list[np.ndarray]:
        total = self.total(self.energy)
        return [_ratio(self.total(self.energy * offset), total) for offset in offsets]

    def by_layer(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.layer, values, self.events * LAYERS).reshape(-1, LAYERS)


def compute_features(events: Events) -> np.ndarray:
    """`(N, 28)` in the order of `FEATURES`, in GeV and mm. What an event lacks counts as zero."""
    events = Events(events, copy=True)
    events.sum_duplicates()
    count = events.shape[0]
    event = np.repeat(np.arange(count), np.diff(events.indptr))
    hits = _Hits(count, event, events.indices, events.data.astype(np.float64))
    energy, high = hits.energy, hits.energy > _HIGH
    entry_x, entry_y, bend = _fit_track(hits)
    x, y = across(hits.index[1]) - entry_x[event], across(hits.index[2]) - entry_y[event]
    moments = hits.centroid(x, y)
    squares, sums = hits.by_layer(energy * (x**2 + y**2)), hits.by_layer(energy)
    slices = _ratio(squares.reshape(count, 5, -1).sum(2), sums.reshape(count, 5, -1).sum(2))
    clustered = hits.where(high)
    off_path = x[high] - bend[clustered.event] * along(clustered.index[0]) ** 2
    on_track = np.maximum(abs(off_path), abs(y[high])) < PITCH
    columns = [
        clustered.total(clustered.energy),
        hits.total(energy * (~high & (energy >= _LOW))),
        hits.total(energy * (energy < _LOW)),
        np.hypot(*moments),
        np.hypot(*clustered.centroid(x[high], y[high])),
        *moments,
        _ratio(squares.sum(1), sums.sum(1)),
        *slices.T,
        *_clusters(clustered, on_track),
        BENDING / np.maximum(2 * abs(bend), BENDING / _STRAIGHT),
        _largest_cube(hits.where(~high)),
    ]
    return np.column_stack(columns).astype(np.float32)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros(above.shape), where=below > 0)


def _fit_track(hits: _Hits) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """x₀, y₀ and k of the path x = x₀ + k z², y = y₀, by weighted least squares over the layers."""
    # Squared energies favour the track and a shower's core over its halo.
    power = hits.energy**2
    total = hits.by_layer(power)
    x, y = (_ratio(hits.by_layer(power * across(index)), total) for index in hits.index[1:])
    # A shower spans several cells, so it places the track better than one cell does.
    weight = np.log1p(hits.by_layer(hits.energy).clip(0) / _HIGH)

    def mean(values: np.ndarray) -> np.ndarray:
        return _ratio((weight * values).sum(1), weight.sum(1))

    square = along(np.arange(LAYERS)) ** 2
    centred = square - mean(square)[:, None]
    bend = _ratio(mean(centred * x), mean(centred**2)) * (np.count_nonzero(weight, axis=1) > 1)
    return mean(x) - bend * mean(square), mean(y), bend


def _clusters(hits: _Hits, on_track: np.ndarray) -> list[np.ndarray]:
    """The features of the clusters that touch the track, and then of the others."""
    label = _label_clusters(hits)
    order = np.argsort(label, kind="stable")
    cells = np.bincount(label)
    first = np.cumsum(cells) - cells
    event, energy = hits.event[order][first], np.bincount(label, hits.energy)
    touches = np.bincount(label, on_track) > 0
    extents = [
        np.maximum.reduceat(index[order], first) - np.minimum.reduceat(index[order], first) + 1
        for index in hits.index
    ]

    def largest(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        result = np.zeros(hits.events)
        np.maximum.at(result, event[chosen], values[chosen])
        return result

    def describe(chosen: np.ndarray) -> list[np.ndarray]:
        count, all_cells, all_energy = (
            np.bincount(event, values * chosen, hits.events) for values in (1, cells, energy)
        )
        means = _ratio(all_energy, all_cells), _ratio(all_cells, count)
        return [count, largest(cells, chosen), largest(energy, chosen), *means]

    return [*describe(touches), *(largest(e, touches) for e in extents), *describe(~touches)]


def _label_clusters(hits: _Hits) -> np.ndarray:
    """A number for each hit, shared by hits that are joined through faces."""
    key = hits.event * CELLS + hits.cell
    links = []
    for index, size, step in zip(hits.index, GRID, (SIDE**2, SIDE, 1), strict=True):
        found = np.searchsorted(key, key + step).clip(max=len(key) - 1)
        joined = np.flatnonzero((key[found] == key + step) & (index < size - 1))
        links.append([joined, found[joined]])
    ends = np.concatenate(links, axis=1)
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(len(key), len(key)))
    return connected_components(graph, directed=False)[1]


def _largest_cube(hits: _Hits) -> np.ndarray:
    """The most energy in 3 × 3 × 3 cells."""
    # In a flat grid with a margin, a step along any axis is a shift that cannot wrap round.
    side = SIDE + 2
    place = (hits.index[0] * side + hits.index[1]) * side + hits.index[2]
    starts = np.searchsorted(hits.event, np.arange(hits.events + 1))
    result = np.zeros(hits.events)
    for event in range(hits.events):
        own = slice(starts[event], starts[event + 1])
        grid = np.zeros(LAYERS * side**2, np.float32)
        grid[place[own]] = hits.energy[own]
        for step in (side**2, side, 1):
            grid = grid[: -2 * step] + grid[step:-step] + grid[2 * step :]
        result[event] = grid.max()
    return result
