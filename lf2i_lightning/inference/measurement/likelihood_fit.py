"""Maximum likelihood, by differences, so that the likelihood needs no gradient."""

from functools import cached_property
from operator import itemgetter

import numpy as np
from scipy.optimize import minimize

from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.designs import sobol
from lf2i_lightning.inference.measurement.experiment import Experiment
from lf2i_lightning.inference.measurement.region import Region
from lf2i_lightning.statistics.summaries import rows_per_chunk

_STARTS = 256
# The step of a difference, in standard deviations.
_STEP = 3e-3
# Beyond a constraint, the loss is that on its border plus this much for each unit of distance.
_STRAYING = 100.0


class LikelihoodFit:
    def __init__(self, experiment: Experiment, region: Region) -> None:
        self.experiment, self.region = experiment, region
        self._found: dict[bytes, tuple[np.ndarray, float]] = {}
        #: The axes that the current fit may move.
        self._free = np.ones(len(region), bool)

    def __call__(self, tested: np.ndarray | None, toys: int) -> tuple[np.ndarray, float]:
        """The best θ with the parameters of interest at `tested`, if given, and −log L there."""
        held = self.region.held(tested)
        self._free = np.isnan(held)
        if held.tobytes() not in self._found:
            self._found[held.tobytes()] = self._fit(held)
        point, loss = self._found[held.tobytes()]
        return self.region.theta(point, self._free), loss

    def _fit(self, held: np.ndarray) -> tuple[np.ndarray, float]:
        earlier = [point for point, _ in self._found.values()][-50:]
        starts = np.where(np.isnan(held), np.vstack([*earlier, self._starts]), held)
        losses = self._loss(starts)
        best = self._smoothed(starts[losses.argmin()])
        # An integer has no slope, so it takes steps, of half the length whenever none helps.
        for axis in np.tile(np.flatnonzero(self._free & self.region.integer), 2):
            step, along = 0.125, np.eye(len(held))[axis]
            while step:
                cell = self.region.cells(best[0])[axis]
                moves = (way * max(step, cell) * along for way in (-1, 1))
                found = min((self._smoothed(best[0] + move) for move in moves), key=itemgetter(1))
                if found[1] < best[1] - 1e-3:
                    best = found
                else:
                    step = step / 2 * (step > cell)
        return best

    def _smoothed(self, point: np.ndarray) -> tuple[np.ndarray, float]:
        """The best point that moving the continuous axes leads to, and its loss."""
        point = self.region.snapped(point, self._free)
        free, loss = np.flatnonzero(self._free & ~self.region.integer), self._loss(point[None])[0]
        # Where the data are impossible, any nuisances will show that.
        for _ in range(6 if len(free) and np.isfinite(loss) else 0):
            point, gain = self._descend(point, free, loss)
            loss -= gain
            if gain < 0.5:  # else the scales have changed on the way
                break
        return point, loss

    @cached_property
    def _starts(self) -> np.ndarray:
        size = len(self.region)
        return np.vstack([np.full(size, 0.5), sobol(_STARTS if size < 20 else 16, size, 0)])

    def _loss(self, points: np.ndarray) -> np.ndarray:
        x, region = self.experiment.x, self.region
        theta = region.theta(points, self._free)
        parts = chunks(len(theta), rows_per_chunk(x.size))
        losses = -np.concatenate([self.experiment.log_density(x, theta[rows]) for rows in parts])
        if not region.space.is_constrained:
            return losses
        strayed = abs(region.beside(region.point(theta), points) - points)[:, ~region.integer]
        admitted = region.space.admits(theta, lenient=True)
        return np.where(admitted, losses + _STRAYING * strayed.sum(1), np.inf)

    def _around(self, point: np.ndarray, free: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The point, then the point moved by each row of `steps` along one free axis at a time."""
        moves = np.zeros((len(steps), len(free), len(point)))
        moves[:, np.arange(len(free)), free] = steps
        return np.vstack(
            [
                point,
                (point + moves.reshape(-1, len(point))).clip(self.region.lower, self.region.upper),
            ]
        )

    def _descend(
        self, point: np.ndarray, free: np.ndarray, start: float
    ) -> tuple[np.ndarray, float]:
        """L-BFGS-B, in units of each parameter's standard deviation at `point`."""
        lower, upper = self.region.lower[free], self.region.upper[free]
        inwards = np.where(point[free] < 0.5, 1e-3, -1e-3)
        losses = self._loss(self._around(point, free, np.stack([inwards, 2 * inwards])))
        near, far = losses[1:].clip(max=start + 1e6).reshape(2, -1)
        scales = np.maximum(abs(start - 2 * near + far) / inwards**2, 10) ** -0.5

        def moved(offsets: np.ndarray) -> np.ndarray:
            result = point.copy()
            result[free] = (point[free] + offsets * scales).clip(lower, upper)
            return result

        def objective(offsets: np.ndarray) -> tuple[float, np.ndarray]:
            points = self._around(moved(offsets), free, _STEP * np.stack([scales, -scales]))
            losses = self._loss(points) - start
            if not np.isfinite(losses[0]):
                return 10 + abs(offsets).sum(), np.sign(offsets)
            up, down = np.where(np.isfinite(losses), losses, losses[0] + 1)[1:].reshape(2, -1)
            widths = np.subtract(*points[1:].reshape(2, len(free), -1)).sum(1)
            return losses[0], (up - down) / widths * scales

        found = minimize(
            objective,
            np.zeros(len(free)),
            jac=True,
            method="L-BFGS-B",
            bounds=np.column_stack([lower - point[free], upper - point[free]]) / scales[:, None],
            options={"maxiter": 200, "gtol": 1e-2, "ftol": 1e-7, "maxcor": 30},
        )
        return (moved(found.x), -found.fun) if found.fun < 0 else (point, 0.0)
