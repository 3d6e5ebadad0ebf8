"""Maximum likelihood, by differences, so that the likelihood needs no gradient."""

from functools import cached_property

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


class LikelihoodFit:
    def __init__(self, experiment: Experiment, region: Region) -> None:
        self.experiment, self.region = experiment, region
        self._found: dict[bytes, tuple[np.ndarray, float]] = {}

    def __call__(self, tested: np.ndarray | None, toys: int) -> tuple[np.ndarray, float]:
        """The best θ with the parameters of interest at `tested`, if given, and −log L there."""
        held = self.region.held(tested)
        if held.tobytes() not in self._found:
            self._found[held.tobytes()] = self._fit(held)
        point, loss = self._found[held.tobytes()]
        return self.region.theta(point), loss

    def _fit(self, held: np.ndarray) -> tuple[np.ndarray, float]:
        free = np.flatnonzero(np.isnan(held))
        earlier = [point for point, _ in self._found.values()][-50:]
        starts = np.where(np.isnan(held), np.vstack([*earlier, self._starts]), held)
        losses = self._loss(starts)
        point, loss = starts[losses.argmin()], float(losses.min())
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
        x, theta = self.experiment.x, self.region.theta(points)
        parts = chunks(len(theta), rows_per_chunk(x.size))
        return -np.concatenate([self.experiment.log_density(x, theta[rows]) for rows in parts])

    def _around(self, point: np.ndarray, free: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The point, then the point moved by each row of `steps` along one free axis at a time."""
        moves = np.zeros((len(steps), len(free), len(point)))
        moves[:, np.arange(len(free)), free] = steps
        return np.vstack([point, (point + moves.reshape(-1, len(point))).clip(0, 1)])

    def _descend(
        self, point: np.ndarray, free: np.ndarray, start: float
    ) -> tuple[np.ndarray, float]:
        """L-BFGS-B, in units of each parameter's standard deviation at `point`."""
        inwards = np.where(point[free] < 0.5, 1e-3, -1e-3)
        losses = self._loss(self._around(point, free, np.stack([inwards, 2 * inwards])))
        near, far = losses[1:].clip(max=start + 1e6).reshape(2, -1)
        scales = np.maximum(abs(start - 2 * near + far) / inwards**2, 10) ** -0.5

        def moved(offsets: np.ndarray) -> np.ndarray:
            result = point.copy()
            result[free] = (point[free] + offsets * scales).clip(0, 1)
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
            bounds=np.column_stack([-point[free], 1 - point[free]]) / scales[:, None],
            options={"maxiter": 200, "gtol": 1e-2, "ftol": 1e-7, "maxcor": 30},
        )
        return (moved(found.x), -found.fun) if found.fun < 0 else (point, 0.0)
