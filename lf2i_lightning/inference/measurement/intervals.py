"""The confidence set of one parameter: a Neyman construction, with toys mostly at its ends."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import ndtri
from scipy.stats import norm

from lf2i_lightning.core.space import Space
from lf2i_lightning.inference.measurement.fits import Fit
from lf2i_lightning.inference.measurement.orderings import estimate, two_sided
from lf2i_lightning.inference.measurement.roots import crossing
from lf2i_lightning.inference.measurement.toys import Toys

# A node is settled when its p-value is this many standard errors from 1 − level.
_SURE = 3
_MOST_SEEDS = 8
# Nodes across the set; and as many, near its ends, where ties make the p-value jump.
_NODES, _RAGGED_NODES = 16, 128
# An end that is uncertain by more than this share of the set is not given.
_WORST_ERROR = 0.3


@dataclass(frozen=True)
class _End:
    """A change between acceptance and rejection, with the nodes from one side to the other."""

    at: float
    error: float
    nodes: np.ndarray


class Belt:
    """The p-value at nodes of the unit interval, each with the toys that it takes to settle it.

    That is the interval of `space`, the parameter of interest. Beyond a constraint the p-value is
    that on its border, and an integer's ends lie between its values.
    """

    def __init__(self, toys: Toys, fit: Fit, level: float, space: Space) -> None:
        self.toys, self.fit, self.size = toys, fit, 1 - level
        self.space = space
        self.first = math.ceil(20 / self.size)
        toys.require(25 * self.first)
        #: For each node, the toys beyond the data, and all its toys.
        self._tallies: dict[float, np.ndarray] = {}
        self._ragged = False
        #: The nodes whose nuisances were extrapolated from afar, which can't decide an end.
        self._rough: set[float] = set()
        self.estimate = space.wrapped(estimate(toys.experiment, toys.experiment.summary))

    def pieces(self) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the accepted pieces `(pieces, 2)`, and their errors."""
        self.fit(
            self.space.nearest(self.estimate.clip(self.space.lower, self.space.upper)[None])[0]
        )
        seeds, grid = self._seeds(), np.unique(self._snapped(np.linspace(0, 1, 9)))
        self._rough = set(grid) - set(seeds) if self.fit.error else set()
        wanted = dict.fromkeys([*seeds, *grid], self.first)
        while wanted and self.toys.left >= self.first:
            scale = min(1, self.toys.left / 2 / sum(wanted.values()))
            for node, count in wanted.items():
                self._throw(node, max(int(scale * count), self.first))
            self._read()
            wanted = (
                dict.fromkeys([*self._rough_ends()] or self._gaps(), self.first)
                or self._refinements()
            )
        ends = [(end.at, end.error) for end in self._ends()]
        ends = [(0, 0)] * int(self.states[0] > 0) + ends + [(1, 0)] * int(self.states[-1] > 0)
        at, errors = np.reshape(ends, (-1, 2)).T
        finest = max(1e-6, 2 * self._cell(at).max(initial=0))
        if len(at) and errors[[0, -1]].max() > _WORST_ERROR * max(np.ptp(at), finest):
            self.toys.refuse(10 * self.toys.allowed)
        sigmas = np.diff(at.reshape(-1, 2)).repeat(2) / (2 * max(-ndtri(self.size / 2), 1))
        errors = np.hypot(errors, self.fit.error * sigmas) * (errors > 0)
        moved = (at + np.outer([0, 1, -1], errors)).clip(0, 1)
        at, above, below = self.space.from_cube(moved[..., None], rounded=False).reshape(3, -1, 2)
        return at, (above - below) / 2

    def scan(self) -> np.ndarray:
        errors = np.sqrt(self.p * (1 - self.p) / self.counts)
        return np.column_stack([self._mu(self.nodes), self.p, errors])

    def _mu(self, nodes: np.ndarray) -> np.ndarray:
        return self.space.from_cube(np.reshape(nodes, (-1, 1)))[:, 0]

    def _snapped(self, nodes: np.ndarray) -> np.ndarray:
        return self.space.to_cube(self._mu(nodes)[:, None])[:, 0] if self.space.integer else nodes

    def _cell(self, nodes: np.ndarray) -> np.ndarray:
        """The step from one integer to the next; 0 if the parameter is none."""
        return len(self.space.integer) / self.space.slopes(nodes[:, None])[:, 0]

    def _between(self, a: float, b: float) -> list[float]:
        """The node in the middle, unless no value lies between these."""
        if not self.space.integer:
            return [(a + b) / 2]
        low, high = self._mu(np.array([a, b]))
        return [self.space.to_cube(np.array([(low + high) // 2]))[0]] * int(high - low > 1)

    def _seeds(self) -> list[float]:
        """The estimate and the deepest dips of T, around which narrow pieces may lie."""
        experiment, grid = self.toys.experiment, np.unique(self._snapped(np.linspace(0, 1, 1001)))
        values = experiment.scores_within(self.space, self._mu(grid)[:, None])
        dips = 1 + np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] < values[2:]))
        best = float(self._snapped(self.space.to_cube(self.estimate))[0])
        dips = grid[dips[values[dips].argsort()[:_MOST_SEEDS]]]
        return [best, *dips[abs(dips - best) > 2e-3]]

    def _throw(self, node: float, count: int) -> None:
        if (count := min(count, self.toys.left)) < self.first:
            return
        # T may be undefined on a face, as a logarithm is at 0.
        experiment, mu = self.toys.experiment, self.space.nearest(self._mu(np.array(node))[None])[0]
        if not np.isfinite(experiment.score(experiment.summary, mu)[0]):
            mu = self.space.nearest(self._mu(np.clip(node, 1e-9, 1 - 1e-9))[None])[0]
        theta = self.fit(mu, 0 if node in self._rough else count)
        if not (count := min(count, self.toys.left)):
            return
        pool = self.toys.throw(two_sided(experiment, mu), theta[None], [count])
        tied = (pool.values == pool.observed).mean()
        self._ragged |= bool(self.size / 20 < tied and pool.beyond().mean() < 0.99)
        tally = np.array([pool.beyond().sum(), len(pool.values)])
        self._tallies[node] = self._tallies.get(node, 0) + tally

    def _read(self) -> None:
        """The nodes in order, and whether each is accepted (1), rejected (−1) or in doubt (0)."""
        self.nodes = np.array(sorted(self._tallies))
        beyond, self.counts = np.transpose([self._tallies[node] for node in self.nodes])
        self.p = (1 + beyond) / (1 + self.counts)
        self.pulls = (self.p - self.size) / np.sqrt(self.size * (1 - self.size) / self.counts)
        self.states = np.sign(self.pulls) * (abs(self.pulls) > _SURE)
        # The faces have no neighbour to follow, and a set is empty only if every node says so.
        decided = [0, -1, self.p.argmax()]
        self.states[decided] = np.where(self.pulls[decided] > 0, 1, -1)
        near = np.flatnonzero(self.p >= min(self.size / 2, self.p.max()))
        self.width = np.ptp(self.nodes[[max(near[0] - 1, 0), min(near[-1] + 1, len(self.p) - 1)]])

    def _rough_ends(self) -> Iterator[float]:
        """The rough nodes that are, or lie beside, ones that aren't rejected. They start again."""
        beside = np.convolve(self.states >= 0, np.ones(3))[1:-1] > 0
        for node in sorted(self._rough.intersection(self.nodes[beside])):
            self._rough.remove(node)
            del self._tallies[node]
            yield node

    def _gaps(self) -> Iterator[float]:
        """The middles of gaps in which the p-value could cross unseen."""
        best = np.argmin(abs(self._mu(self.nodes) - self.estimate))
        for left, (a, b) in enumerate(pairwise(self.nodes)):
            low, high = np.sort(self.p[left : left + 2]) / self.size
            if self._ragged and low < 1.6 and high > 0.6:
                widest = self.width / _RAGGED_NODES
            elif high > 0.5 or (self.p.max() < self.size and best in (left, left + 1)):
                widest = self.width / _NODES * (1 if low < 3 else 2)
            else:
                continue
            if b - a > max(widest, 1e-7):
                yield from self._between(a, b)

    def _ends(self) -> Iterator[_End]:
        for a, b in pairwise(np.flatnonzero(self.states)):
            if self.states[a] == self.states[b]:
                continue
            run, span = np.arange(a, b + 1), self.nodes[b] - self.nodes[a]
            # Nodes that chance settled would steepen the line, so their near neighbours count too.
            far = np.r_[0, np.flatnonzero(abs(self.pulls) > 3 * _SURE), len(self.p) - 1]
            near = np.arange(far[far <= a].max() + 1, far[far >= b].min())
            fitted = np.union1d(run, near[abs(self.nodes[near] - self.nodes[a]) < 4 * span])
            p = self.p[fitted].clip(max=1 - 0.5 / self.counts[fitted])
            heights = ndtri(p) - ndtri(self.size)
            errors = np.sqrt(p * (1 - p) / self.counts[fitted]) / norm.pdf(ndtri(p))
            slope = np.diff(heights[np.searchsorted(fitted, [a, b])])[0] / span
            at, error = crossing(self.nodes[fitted], heights, errors, slope)
            if self._ragged:  # a jump may lie anywhere in a gap
                error = math.hypot(error, np.diff(self.nodes[run]).max() / math.sqrt(12))
            if self.space.integer and np.ptp(self._mu(self.nodes[run])) == b - a:
                # Every value has toys of its own, so no line need be drawn through them.
                last = a + (np.sign(self.pulls[run]) == self.states[a]).sum() - 1
                at, error = self.nodes[last : last + 2].mean(), span / 4 * (b - a > 1)
            yield _End(np.clip(at, *self.nodes[[a, b]]), min(error, span / 2), run)

    def _refinements(self) -> dict[float, int]:
        """More toys for nodes in doubt, and new nodes at the ends that are still too vague."""
        doubtful = abs(self.pulls) <= _SURE
        most = np.full(len(self.nodes), 1e4 / self.size)
        wanted: dict[float, int] = {}
        for end in self._ends():
            # Relative to the set's width, and to the end's own distance from the face.
            scale = np.clip(min(end.at, 1 - end.at), self.width / 10, self.width / 3)
            enough = self.toys.experiment.precision * scale / 1.5
            most[end.nodes] = 0 if end.error <= enough else 1e5 / self.size
            if end.error <= enough:
                continue
            if doubtful[end.nodes].sum() <= self._ragged:
                gaps = pairwise(self.nodes[end.nodes])
                wide = [(a, b) for a, b in gaps if b - a > 2 * enough * self._ragged]
                fresh = [node for gap in wide for node in self._between(*gap)]
                wanted |= dict.fromkeys(fresh, int(self.counts[end.nodes].min()))
        more = doubtful & (self.counts < most)
        return wanted | dict(zip(self.nodes[more], 2 * self.counts[more], strict=True))
