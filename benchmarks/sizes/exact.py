"""The mean size of the exact likelihood ratio's Neyman sets, at one probed θ.

It is ∫ P(the test of θ₀ accepts x) dθ₀, by importance sampling. Nuisances are profiled. A valid
critical value is the largest over all of them; ours is that of their true and their central value
alone, so the reference errs short.
"""

from dataclasses import dataclass

import numpy as np
import torch

from lf2i_lightning.core.designs import sobol
from lf2i_lightning.networks.laplace import climb

LEVEL = 0.9
OBSERVATIONS, PILOTS = 200, 16
#: Critical values are simulated at this many nodes, with this many draws; the nearest one serves.
ANCHORS, DRAWS = 16, 600
ZOOMS = 2.0 ** -np.arange(2, 14)


class Cube:
    """The box as a unit cube, on which each integer has an equal part."""

    def __init__(self, problem):
        self.log, self.integer = (
            np.isin(list(problem.bounds), problem.kinds.get(kind, ()))
            for kind in ("log", "integer")
        )
        self.bounds = np.array(list(problem.bounds.values()), float).T
        self.lower, self.upper = self._axes(self.bounds + np.outer([-0.5, 0.5], self.integer))

    def theta(self, unit):
        size = unit.shape[-1]
        theta = self.lower[:size] + unit * (self.upper - self.lower)[:size]
        np.exp(theta, out=theta, where=self.log[:size])
        return np.rint(theta, out=theta, where=self.integer[:size]).clip(*self.bounds[:, :size])

    def unit(self, theta):
        return (self._axes(np.array(theta, float)) - self.lower) / (self.upper - self.lower)

    def volume(self, unit):
        """|dθ / du| of the leading parameters."""
        size = unit.shape[-1]
        slopes = np.where(self.log[:size], self.theta(unit), 1) * (self.upper - self.lower)[:size]
        return slopes.prod(-1)

    def _axes(self, theta):
        return np.log(theta, out=theta, where=self.log)


class LikelihoodRatio:
    """T = max ℓ − max_ν ℓ(θ, ν), for points of the cube."""

    def __init__(self, problem):
        self.problem, self.cube = problem, Cube(problem)

    def __call__(self, x, nodes, truth):
        """`(N, G)`. The search also starts from `truth`, so that it can't miss a sharp peak."""
        data = self.problem.sufficient(x)[:, None]
        top = self._highest(data, np.zeros((len(data), 0)), truth)
        pairs = np.repeat(data, len(nodes), 0), np.tile(nodes, (len(data), 1))
        at_nodes = self._highest(*pairs, truth[nodes.shape[1] :]).reshape(len(data), -1)
        return (top[:, None] - at_nodes).clip(0).round(4)

    def _highest(self, data, fixed, start):
        parts = range(0, len(data), 256)
        return np.concatenate([self._climb(data[i:][:256], fixed[i:][:256], start) for i in parts])

    def _climb(self, data, fixed, start):
        def heights(points):
            points = points.numpy()
            if fixed.shape[1]:
                points = np.broadcast_to(points, (len(data), *points.shape[1:]))
                points = np.concatenate([np.repeat(fixed[:, None], points.shape[1], 1), points], 2)
            return torch.from_numpy(self.problem.log_likelihood(data, self.cube.theta(points)))

        if not len(start):
            return heights(torch.zeros(1, 1, 0))[:, 0].numpy()
        starts = torch.tensor(np.vstack([start, sobol(8 if fixed.size else 64, len(start), 0)]))
        height, best = heights(starts[None]).max(1)
        rough = climb(heights, starts[best], height, 0.02)
        return climb(heights, rough.point, rough.height, 0.001).height.numpy()


@dataclass(frozen=True)
class Probe:
    """Observations at one θ, and nodes of the cube with the `volumes` of θ that they stand for."""

    x: np.ndarray
    truth: np.ndarray
    nodes: np.ndarray
    volumes: np.ndarray

    @classmethod
    def at(cls, problem, theta):
        exact, rng = LikelihoodRatio(problem), np.random.default_rng(0)
        x, truth = observations(problem, theta, OBSERVATIONS, rng), exact.cube.unit(theta)
        pool, shares = _zoomed(truth[: problem.tested])
        # Most nodes go where sets reach, and a few everywhere.
        reach = shares * np.exp(
            -exact(observations(problem, theta, PILOTS, rng), pool, truth) / 3
        ).mean(0)
        chances = 0.85 * reach / reach.sum() + 0.15 * shares / shares.sum()
        count = 16 * 6**problem.tested
        chosen = np.searchsorted(chances.cumsum(), (np.arange(count) + 0.5) / count)
        volumes = exact.cube.volume(pool[chosen]) * (shares / chances)[chosen] / count
        return cls(x, truth, pool[chosen], volumes)

    def size(self, problem, statistic):
        """The mean size of the Neyman sets of `statistic(x, nodes, truth) -> (N, G)`."""
        cube = Cube(problem)
        values = statistic(self.x, self.nodes, self.truth)
        near = np.argsort(self.volumes / cube.volume(self.nodes))[: int(0.85 * len(self.nodes))]
        anchors, critical = [], []
        for node in self.nodes[np.sort(near)[np.linspace(0, len(near) - 1, ANCHORS).astype(int)]]:
            found = []
            for nuisances in {
                tuple(self.truth[len(node) :]),
                (0.5,) * (len(self.truth) - len(node)),
            }:
                # The same draws for each, so that the largest isn't the luckiest.
                truth, rng = (
                    np.concatenate([node, nuisances]),
                    np.random.default_rng(1 + len(anchors)),
                )
                x = observations(problem, cube.theta(truth), DRAWS, rng)
                if np.isfinite(problem.sufficient(x)).all():  # or it lies outside a constraint
                    found.append(
                        np.quantile(statistic(x, node[None], truth), LEVEL, method="higher")
                    )
            if found:
                anchors.append(node)
                critical.append(max(found))
        nearest = np.square(self.nodes[:, None] - anchors).sum(2).argmin(1)
        return float((values <= np.array(critical)[nearest]).mean(0) @ self.volumes)


def reference(problem, theta):
    probe = Probe.at(problem, theta)
    return probe, probe.size(problem, LikelihoodRatio(problem))


def observations(problem, theta, count, rng):
    x = problem.simulate(np.tile(np.array(theta, float), (count * (problem.n or 1), 1)), rng)
    return x.reshape(count, problem.n, *x.shape[1:]) if problem.n else x


def _zoomed(centre):
    """Points of the cube, half of them in ever smaller boxes round `centre`, and their shares."""
    count = 32 * 4 ** (len(centre) - 1)
    boxes = [(0 * centre, 0 * centre + 1, 16 * count)]
    boxes += [((centre - half).clip(0), (centre + half).clip(max=1), count) for half in ZOOMS]
    points = np.vstack(
        [
            low + (high - low) * sobol(each, len(centre), seed)
            for seed, (low, high, each) in enumerate(boxes)
        ]
    )
    points = points[points[:, 0].argsort()]
    density = sum(
        each / (high - low).prod() * ((points >= low) & (points <= high)).all(1)
        for low, high, each in boxes
    )
    return points, 1 / density
