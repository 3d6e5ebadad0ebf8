"""Telling copies of a pair (θ, x) from pairs that are equal by chance, as small counts often are.

A copy is no new draw: it overstates what the pairs can show, and leaks between splits. Dropping a
pair that is equal by chance would change the law of x. Where chance makes pairs equal, it also
makes near misses, which copying does not. So pairs with no near miss show how often the table
repeats itself, and the others are thinned at that rate.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial import KDTree

from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.events import Events
from lf2i_lightning.core.pairs import Pairs
from lf2i_lightning.core.shapes import by_stratum

_NEAR_STEPS = 3.5
_MOST_COLUMNS = 24
_SAMPLE = 1000
_VALUES_PER_CHUNK = 2**20
#: Fewer distinct pairs than this show no rate of copying.
_FEWEST = 10


def without_copies(*tables: Pairs) -> list[np.ndarray]:
    """The rows of each table that count. Of copies, the first stays, in whichever table it is."""
    theta = np.concatenate([table.theta for table in tables])
    kept = np.ones(len(theta), bool)
    if len(np.unique(theta_keys := _hash(theta))) < len(theta):  # or else x need not be read
        by_shape = defaultdict(list)
        for shape, *block in _blocks(tables):
            by_shape[shape].append(block)
        for blocks in by_shape.values():
            rows, keys, x = map(np.concatenate, zip(*blocks, strict=True))
            kept[rows] = _counted(theta_keys[rows], keys, np.column_stack([theta[rows], x]))
    ends = np.cumsum([len(table) for table in tables])
    return [np.flatnonzero(part) for part in np.split(kept, ends[:-1])]


def fingerprints(pairs: Pairs) -> np.ndarray:
    """A hash of each pair, which is the same in single and in double precision."""
    keys = 3 * _hash(pairs.theta, np.float32)
    for _, rows, x_keys, _ in _blocks([pairs], np.float32):
        keys[rows] += x_keys
    return keys


def _blocks(
    tables: Sequence[Pairs], precision: type = np.float64
) -> Iterator[tuple[tuple[int, ...], np.ndarray, np.ndarray, np.ndarray]]:
    """x's shape, row numbers over all tables, a hash of each x, and x summed into few columns."""
    done = 0
    for table in filter(len, tables):
        for rows, x in by_stratum(table.x):
            if isinstance(x, Events):
                x = _described(x, precision)
            width = math.prod(x.shape[1:])
            starts = np.arange(0, width, math.ceil(width / _MOST_COLUMNS) or 1)
            for chunk in chunks(len(rows), _VALUES_PER_CHUNK // max(width, 1)):
                own = np.arange(chunk.start, chunk.stop)
                flat = np.asarray(x[own], np.float64).reshape(len(own), width)
                narrow = np.add.reduceat(np.nan_to_num(flat, posinf=0, neginf=0), starts, 1)
                yield tuple(x.shape[1:]), done + rows[own], _hash(flat, precision), narrow
        done += len(table)


def _described(x: Events, precision: type) -> np.ndarray:
    """Datasets of all sizes in one table, so that the empty ones are seen beside the others."""
    described = np.empty((len(x), x[:0].description().shape[1]))
    for rows in x.blocks():
        rounded = (part := x[rows]).flat().astype(precision)
        described[rows] = part.with_values(rounded.astype(np.float64)).description()
    return described


def _counted(theta_keys: np.ndarray, x_keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    _, first, which, counts = np.unique_all(3 * theta_keys + x_keys)
    if len(first) == len(which) or len(first) < _FEWEST:
        return np.ones(len(which), bool)
    draws = _draws(counts // np.gcd.reduce(counts), theta_keys[first], values[first])[which]
    order = np.argsort(which, kind="stable")
    turn = np.empty(len(which), int)
    turn[order] = np.arange(len(which)) - np.repeat(np.cumsum(counts) - counts, counts)
    # Evenly spread, as equal pairs may lie in several tables.
    return turn * draws % counts[which] < draws


def _draws(counts: np.ndarray, theta_keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How many times each distinct pair was drawn, of the `counts` times that it occurs."""
    if counts.max() == 1:
        return counts
    tree = KDTree(lattice := np.column_stack([_steps(column) for column in values.T]))
    # One x that outweighs the others at its θ is a point mass, such as "nothing detected".
    at = np.unique_inverse(theta_keys).inverse_indices
    others, rest = np.bincount(at)[at] - 1, np.bincount(at, counts)[at] - counts
    point_mass = counts * others > 10 * rest

    def isolated(rows: np.ndarray) -> np.ndarray:
        nearest = tree.query(lattice[rows], [2], p=1, distance_upper_bound=_NEAR_STEPS)[0]
        return rows[np.isinf(nearest[:, 0]) & ~point_mass[rows]]

    # The distinct pairs are in order of their hashes, so the first ones are a fair sample.
    repeated = np.flatnonzero(counts > 1)
    seen = counts[isolated(np.arange(min(len(counts), _SAMPLE)))]
    rate = seen.clip(max=np.quantile(seen, 0.9)).mean() if (seen > 1).sum() >= _FEWEST else 1
    if rate < 1.25 and 2 * len(isolated(repeated[:_SAMPLE])) < len(repeated[:_SAMPLE]):
        return counts  # chance explains those that repeat
    draws = np.maximum(1, np.round(counts / rate))
    draws[isolated(np.flatnonzero(draws > 1))] = 1
    return draws


def _steps(column: np.ndarray) -> np.ndarray:
    """A column in units of its resolution: counts are 1 apart, and unrounded values very far."""
    values, ranks, counts = np.unique(column, return_inverse=True, return_counts=True)
    if len(values) == 1:
        return ranks
    # Two signs of how many of the values that could occur do: recurrence, and even spacing.
    gaps = np.diff(values)
    return ranks / max(np.mean(counts > 1), gaps.min() / np.median(gaps), 1e-9)


def _hash(rows: np.ndarray, precision: type = np.float64) -> np.ndarray:
    with np.errstate(over="ignore"):
        rows = rows.astype(precision)
    bits = np.where(np.isnan(rows), np.nan, rows + np.float64(0)).view(np.uint64)
    odd = np.random.default_rng(rows.shape[1]).integers(2**63, size=bits.shape[1], dtype=np.uint64)
    mixed = (bits ^ bits >> 32) * (2 * odd + 1)
    return ((mixed ^ mixed >> 29) * (2 * odd + 1)).sum(1)
