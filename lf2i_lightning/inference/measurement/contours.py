"""The confidence set of two parameters: where T is below a critical value thrown along its outline.

T on the data is cheap and may be sharp; its critical value needs toys and is smooth. So the
critical value is kriged between nodes, and each round puts new nodes on the outline so far.
"""

import math

import numpy as np
from contourpy import contour_generator
from scipy.interpolate import RBFInterpolator
from scipy.spatial.distance import cdist, pdist

from lf2i_lightning.core.designs import lattice
from lf2i_lightning.core.space import Space
from lf2i_lightning.inference.measurement.fits import Fit
from lf2i_lightning.inference.measurement.orderings import two_sided
from lf2i_lightning.inference.measurement.region import Region
from lf2i_lightning.inference.measurement.toys import Toys

# The nodes of each round, and its share of the toys.
_ROUNDS = ((24, 0.05), (24, 0.05), (24, 0.1), (32, 0.8))
_RESOLUTION, _REPLICAS = 201, 12

#: An outline, and then those of its holes, each `(points, 2)`.
Piece = list[np.ndarray]


class Contour:
    """Points are in the unit square of `space`, the parameters of interest.

    Toys keep to its part `thrown`.
    """

    def __init__(self, toys: Toys, fit: Fit, level: float, space: Space, thrown: Space) -> None:
        self.toys, self.fit, self.size = toys, fit, 1 - level
        self.space, self._square = space, Region(thrown, {})
        self.first = math.ceil(20 / self.size)
        toys.require(150 * self.first)
        #: For each node: its place, the critical value, that's error, the p-value, that's error.
        self._nodes: list[np.ndarray] = []
        self._whole = self._grid(np.array([[0.0, 0.0], [1.0, 1.0]]))
        self._best = self._minimum()
        self.estimate = self.space.from_cube(self._best)

    def pieces(self) -> tuple[list[Piece], np.ndarray]:
        """The pieces in physical units, and the errors `(2, 2)` of their `extent`."""
        self.fit(self._square.theta(self._best))
        for point in [self._best, *lattice([np.linspace(0, 1, 4)] * 2)]:
            self._throw(point, self.first, rough=True)
        total = min(self.toys.left, 10 / self.size / self.toys.experiment.precision**2)
        for count, share in _ROUNDS:
            outlines = [line for piece in self._outlines(1)[0] for line in piece]
            points = self._spread(np.vstack(outlines), count) if outlines else [self._best]
            for done, point in enumerate(points):
                each = min(share * total / count, self.toys.left / (count - done))
                self._throw(point, int(max(each, min(self.first, self.toys.left))))
        found, *replicas = (
            [[self.space.from_cube(line, rounded=False) for line in piece] for piece in each]
            for each in self._outlines(1 + _REPLICAS)
        )
        limits = [extent([line for piece in each for line in piece]) for each in replicas if each]
        return found, np.std(limits, 0, ddof=1) if len(limits) > 1 else np.full((2, 2), np.nan)

    def scan(self) -> np.ndarray:
        nodes = np.array(self._nodes)
        return np.hstack([self.space.from_cube(nodes[:, :2]), nodes[:, 4:]])

    def _grid(self, window: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points over a window `(2, 2)`, and the data's T at each."""
        points = lattice([np.linspace(low, high, _RESOLUTION) for low, high in window.T])
        theta = self.space.from_cube(points.clip(1e-9, 1 - 1e-9))
        return points, self.toys.experiment.scores_within(self.space, theta).clip(-1e30, 1e30)

    def _minimum(self) -> np.ndarray:
        points, values = self._whole
        points, values = self._grid(self._padded(points[[values.argmin()]], 1 / _RESOLUTION))
        return points[values.argmin()]

    def _padded(self, points: np.ndarray, step: np.ndarray | float) -> np.ndarray:
        return (extent([points]) + 2 * np.array([[-1], [1]]) * step).clip(0, 1)

    def _throw(self, point: np.ndarray, count: int, rough: bool = False) -> None:
        point = self._square.snapped(point)
        theta = self._square.theta(point.clip(1e-9, 1 - 1e-9))
        hypothesis = self.fit(theta, 0 if rough else count)
        if (count := min(count, self.toys.left)) < self.first:
            return
        pool = self.toys.throw(two_sided(self.toys.experiment, theta), hypothesis[None], [count])
        error = math.sqrt(self.size * (1 - self.size) / count)
        high, critical, low = pool.thresholds(0, self.size + np.array([-2, 0, 2]) * error)
        # With counts, the data tie with it over a whole band, which an outline at it would cut off.
        critical = pool.next_above(critical)
        p = (1 + pool.beyond().sum()) / (1 + len(pool.values))
        if np.isfinite([high, low]).all():
            spread = math.sqrt(p * (1 - p) / count)
            self._nodes.append(np.r_[point, critical, (high - low) / 4, p, spread])

    def _outlines(self, versions: int) -> list[list[Piece]]:
        """The pieces; and then again, for each further version, with the nodes moved by chance."""
        nodes = np.array(self._nodes)
        noise = np.random.default_rng(self.toys.seed()).standard_normal((len(nodes), versions))
        noise[:, 0] = 0
        critical = nodes[:, 2:3] + nodes[:, 3:4] * noise
        points, values = self._whole
        self._scale = np.ones(2)
        for _ in range(2):  # a small set needs a finer grid
            inside = points[values <= self._krige(nodes, critical[:, :1], points)[:, 0]]
            step = np.ptp(points, axis=0) / (_RESOLUTION - 1)
            inside = np.vstack([inside, self._best])
            window = self._padded(inside, step + 0.03 * np.ptp(inside, axis=0))
            if np.prod(np.ptp(window, axis=0) / step / _RESOLUTION) > 0.25:
                break
            points, values = self._grid(window)
            self._scale = np.ptp(window, axis=0)
        x, y = points.T.reshape(2, _RESOLUTION, _RESOLUTION).transpose(0, 2, 1)
        found = []
        for margin in (values[:, None] - self._krige(nodes, critical, points)).T:
            heights = margin.reshape(_RESOLUTION, _RESOLUTION).T
            if self.space.integer:  # T jumps, so the best guess is halfway between two points
                heights = np.where(heights <= 0, -1.0, 1.0)
            filled = contour_generator(x, y, heights, fill_type="OuterOffset").filled(-np.inf, 0)
            found.append([np.split(line, ends[1:-1]) for line, ends in zip(*filled, strict=True)])
        return found

    def _krige(self, nodes: np.ndarray, critical: np.ndarray, points: np.ndarray) -> np.ndarray:
        """With a linear variogram, whose slope is what the nodes' errors leave unexplained."""
        places, variances = nodes[:, :2] / self._scale, nodes[:, 3] ** 2
        noise = np.add.outer(variances, variances)[np.triu_indices(len(nodes), 1)]
        distances = pdist(places)
        near = distances <= np.quantile(distances, 0.2)
        excess = (pdist(critical[:, :1], "sqeuclidean") - noise)[near].mean() / 2
        slope = max(excess, variances.min(), 1e-20) / max(distances[near].mean(), 1e-9)
        smoothing = variances / slope + 1e-9
        if self.space.integer:
            points = self.space.to_cube(self.space.from_cube(points))
        return RBFInterpolator(places, critical, kernel="linear", smoothing=smoothing)(
            points / self._scale
        )

    def _spread(self, points: np.ndarray, count: int) -> list[np.ndarray]:
        """`count` of the points, each as far as can be from those before it."""
        chosen = [points[self.toys.seed() % len(points)]]
        while len(chosen) < count:
            distances = cdist(points / self._scale, chosen / self._scale).min(1)
            chosen.append(points[distances.argmax()])
        return chosen


def extent(lines: list[np.ndarray]) -> np.ndarray:
    points = np.vstack(lines)
    return np.stack([points.min(0), points.max(0)])


def area(line: np.ndarray) -> float:
    """Of a closed outline; negative if it runs clockwise."""
    x, y = (line - line[0]).T
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2
