"""Maximum-likelihood fits of a workspace to many datasets at once.

Newton's method, with the Hessian taken as D + Jᵀ W J: D is diagonal and comes from the
constraints, and J = ∂λ/∂θ has a row for each bin. By Woodbury's identity a step then solves one
equation for each bin, however many the parameters.
"""

from typing import Any

import numpy as np

from lf2i_lightning.core.batching import chunks
from lf2i_lightning.tasks.workspace.constraints import Constraints, poisson_loss
from lf2i_lightning.tasks.workspace.rates import TINY, Expansion, Rates

_MOST_STEPS, _MOST_RETREATS, _MOST_BOUNDS = 60, 8, 6
# A fit ends when a step gains less log likelihood than this.
_TOLERANCE = 1e-3
_LANDINGS = np.array([-2, -1, 1, 2.0])
_MOST_JUMPS, _WORTH_A_JUMP = 3, 0.05
# The Jacobians of a batch of fits should stay in the processor's cache.
_VALUES_AT_ONCE = 200_000


class Profiler:
    """Here θ is pyhf's whole vector. The parameter of interest may take any value from 0 up."""

    def __init__(self, model: Any) -> None:
        config = model.config
        self.rates, self.constraints = Rates(model), Constraints(config)
        self.bins, self.poi = config.nmaindata, config.poi_index
        self.initial = np.array(config.suggested_init(), float)
        self.lower, self.upper = np.array(config.suggested_bounds(), float).T.copy()
        self.lower[self.rates.multiplies] = self.lower[self.rates.multiplies].clip(0)
        fixed = np.array(config.suggested_fixed())
        self.lower[fixed] = self.upper[fixed] = self.initial[fixed]
        self.lower[self.poi], self.upper[self.poi], self.initial[self.poi] = 0, np.inf, 0

    def fit(self, x: np.ndarray, mu: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The best θ for each row, at `mu` if given, and half of its deviance."""
        theta = np.tile(self.initial, (len(x), 1))
        theta[:, self.constraints.parameters] = self.constraints.matching(x[:, self.bins :])
        theta = theta.clip(self.lower, self.upper)
        held = self.lower == self.upper
        if mu is not None:
            theta[:, self.poi], held[self.poi] = mu, True
        losses = np.zeros(len(x))
        for rows in chunks(len(x), _VALUES_AT_ONCE // (max(self.bins, 10) * len(held)) + 16):
            losses[rows] = self._descend(x[rows], theta[rows], held)
            active = np.arange(len(x))[rows]
            for _ in range(_MOST_JUMPS):
                jumps, trial = self._jumps(x[active], theta[active], held)
                if not len(active := active[jumps]):
                    break
                loss = self._descend(x[active], trial, held)
                better = loss < losses[active] - _TOLERANCE
                if not len(active := active[better]):
                    break
                theta[active], losses[active] = trial[better], loss[better]
        return theta, losses

    def errors(self, theta: np.ndarray) -> np.ndarray:
        """Each nuisance's standard deviation in a fit at θ, by Fisher's information."""
        at, free = self.rates(theta[None]), self.lower < self.upper
        jacobian = self.rates.jacobian(at)[0] * (free & np.isfinite(self.upper))
        known = np.where(free & np.isfinite(self.upper), self.upper - self.lower, 1) ** -2.0
        known[self.constraints.parameters] += self.constraints.widths**-2
        information = jacobian.T / at.counts.clip(TINY) @ jacobian + np.diag(known)
        return np.sqrt(np.linalg.inv(information).diagonal())

    def _loss(self, x: np.ndarray, theta: np.ndarray) -> tuple[np.ndarray, Expansion]:
        at = self.rates(theta)
        loss = poisson_loss(x[:, : self.bins], at.counts).sum(1)
        return loss + self.constraints.loss(x[:, self.bins :], theta), at

    @np.errstate(over="ignore", invalid="ignore")  # a step may go anywhere, and is then refused
    def _descend(self, x: np.ndarray, theta: np.ndarray, held: np.ndarray) -> np.ndarray:
        """Moves `theta` in place, and returns the losses."""
        losses, at = self._loss(x, theta)
        active = np.arange(len(x))
        for number in range(_MOST_STEPS):
            step, promise = self._step(x[active], theta[active], at, held, number == 0)
            trying, moved, parts = np.flatnonzero(promise > _TOLERANCE / 10), [], []
            for _ in range(_MOST_RETREATS):
                if not len(rows := active[trying]):
                    break
                trial = (theta[rows] + step[trying]).clip(self.lower, self.upper)
                loss, there = self._loss(x[rows], trial)
                gain = losses[rows] - loss
                better = gain > 0
                goes_on = (gain > _TOLERANCE / 10) & (promise[trying] > 3 * _TOLERANCE)
                theta[rows[better]], losses[rows[better]] = trial[better], loss[better]
                moved.append(rows[goes_on])
                parts.append(vars(there[goes_on]).values())
                trying, step = trying[~better], step / 3
            if not sum(map(len, moved)):
                break
            active = np.concatenate(moved)
            at = Expansion(*map(np.concatenate, zip(*parts, strict=True)))
        return losses

    def _jumps(
        self, x: np.ndarray, theta: np.ndarray, held: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows that may have a deeper minimum elsewhere, and a start near it for each.

        A one-sided variation is flat on its other side, where a descent stops short. The counts'
        loss is convex in λ, so its tangent bounds what moving one parameter could gain.
        """
        columns = np.flatnonzero(~(self.rates.multiplies | held)[self.constraints.parameters])
        if not len(columns):
            return columns, theta[:0]
        own, at = self.constraints.parameters[columns], self.rates(theta)
        leverage = self.rates.leverage(at, _pull(x[:, : self.bins], at.counts))[:, :, own]
        measured, widths = x[:, self.bins + columns], self.constraints.widths[columns]
        now = (leverage * self.rates.basis(theta[:, own])[0]).sum(1)
        now += ((theta[:, own] - measured) / widths) ** 2 / 2
        there = self.rates.basis(_LANDINGS[None])[0][0].T @ leverage
        there += ((_LANDINGS[:, None] - measured[:, None]) / widths) ** 2 / 2
        gains = (now[:, None] - there) * (abs(_LANDINGS[:, None] - theta[:, None, own]) > 0.5)
        gains = gains.reshape(len(x), -1)
        rows = np.flatnonzero(gains.max(1) > _WORTH_A_JUMP)
        landing, column = np.divmod(gains[rows].argmax(1), len(own))
        trial = theta[rows]
        trial[np.arange(len(rows)), own[column]] = _LANDINGS[landing]
        return rows, trial.clip(self.lower, self.upper)

    def _step(
        self, x: np.ndarray, theta: np.ndarray, at: Expansion, held: np.ndarray, first: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Newton's step within the bounds, and the gain that it promises."""
        counts, mean = x[:, : self.bins], at.counts.clip(TINY)
        jacobian = self.rates.jacobian(at)
        pull = _pull(counts, at.counts)
        # Far from the fit, Fisher's weights step to the count at once, where Newton's would creep.
        far = first | (counts > 4 * mean)
        weights = np.where(far, 1, np.maximum(counts / mean, 0.1)) / mean
        gradient = (pull[:, None] @ jacobian)[:, 0]
        diagonal = 1e-7 * np.einsum("nbp,nbp,nb->np", jacobian, jacobian, weights) + 1e-30
        slope, bend = self.constraints.derivatives(x[:, self.bins :], theta)
        own = self.constraints.parameters
        gradient[:, own] += slope
        curvature = (self.rates.leverage(at, pull) * at.bends).sum(1)
        diagonal[:, own] = np.maximum(bend + curvature[:, own], 0.3 * bend)

        below, above = self.lower - theta, self.upper - theta
        pinned = held | ((below > -TINY) & (gradient > 0)) | ((above < TINY) & (gradient < 0))
        step, rows = np.zeros_like(theta), np.arange(len(x))
        for _ in range(_MOST_BOUNDS):  # the first bound on the way is held, and the rest adapts
            parts = (each[rows] for each in (jacobian, weights, diagonal, gradient, pinned, step))
            way = _newton(*parts) - step[rows]
            room = np.where(way < 0, below[rows], above[rows]) - step[rows]
            shares = np.divide(room, way, out=np.ones_like(way), where=abs(way) > abs(room))
            share = shares.min(1, keepdims=True)
            step[rows] += share * way
            pinned[rows] |= (shares == share) & (share < 1)
            if not len(rows := rows[share[:, 0] < 1]):
                break
        return step, abs((gradient * step).sum(1)) / 2


def _pull(counts: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """∂(−log L)/∂λ."""
    return np.where(counts > 0, 1 - counts / mean.clip(TINY), mean > -TINY)


def _newton(
    jacobian: np.ndarray,
    weights: np.ndarray,
    diagonal: np.ndarray,
    gradient: np.ndarray,
    pinned: np.ndarray,
    given: np.ndarray,
) -> np.ndarray:
    """Minimises gᵀδ + δᵀ(D + JᵀWJ)δ / 2, with δ as `given` where it is `pinned`."""
    freedom = ~pinned / diagonal
    alone = np.where(pinned, given, -gradient * freedom)
    spread = jacobian * freedom[:, None]
    system = spread @ jacobian.mT
    bins = np.arange(weights.shape[1])
    system[:, bins, bins] = (1 + 1e-12) * system[:, bins, bins] + 1 / weights
    return alone - (np.linalg.solve(system, jacobian @ alone[..., None]).mT @ spread)[:, 0]
