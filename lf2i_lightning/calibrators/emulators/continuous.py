"""Data as a location, a scale and a mixture, each as flexible as held-out rows reward."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from lf2i_lightning.calibrators.emulators.basis import (
    best_polynomial,
    misfit,
    network_inputs,
    polynomials,
    spread,
)
from lf2i_lightning.calibrators.emulators.mixture import Mixture
from lf2i_lightning.designs import sobol
from lf2i_lightning.networks.fitting import descend, perceptron

# Up to this width, the same quasi-random draws serve every node, and their error is negligible.
_MAX_SHARED_WIDTH = 4
_MAX_ROWS = 400_000


class ContinuousEmulator:
    """Draws rows like `data` at any point. Counts are spread over their steps, then rounded."""

    def __init__(self, points: Tensor, data: Tensor) -> None:
        self._lower, self._upper = data.amin(0), data.amax(0)
        self._varies = self._upper > self._lower
        points, data = points[:_MAX_ROWS], data[:_MAX_ROWS, self._varies]
        self._step = torch.tensor([_step(column) for column in data[:20_000].numpy().T])
        self._origin = data[0]
        data = data + self._step * (torch.rand_like(data) - 0.5)
        self._centre = data.median(0).values
        size = (data - self._centre).abs()
        self._unit = size.median(0).values.where(size.median(0).values > 0, size.amax(0) + 1e-300)
        self._data = ((data - self._centre) / self._unit).float().clamp(-1e6, 1e6)
        self._model = _fit(points, self._data)
        self.noisy = data.shape[1] > _MAX_SHARED_WIDTH
        self.atoms = None

    def log_likelihood(self, rows: Tensor, points: Tensor) -> Tensor:
        """Of the fitted data's `rows`, had they come from `points`."""
        return self._model.log_prob(self._model.features(points), self._data[rows])

    @torch.no_grad()
    def draw(self, points: Tensor, count: int, seed: int) -> Tensor:
        """`(len(points), count, width)`, within the range seen so that a statistic is defined."""
        uniform = torch.from_numpy(sobol(count, 1 + len(self._centre), seed))
        rows = self._model.draw(points, uniform).double() * self._unit + self._centre
        if self._step.any():
            counted = ((rows - self._origin) / self._step).round() * self._step + self._origin
            rows = counted.where(self._step > 0, rows)
        if not self._varies.all():
            varying, rows = rows, self._lower.repeat(*rows.shape[:2], 1)
            rows[..., self._varies] = varying
        return rows.clamp(self._lower, self._upper)


class _LocationScale(nn.Module):
    def __init__(self, points: Tensor, data: Tensor, trial: int) -> None:
        super().__init__()
        self.extra: nn.Module | None = None
        mean_degree, self.start = best_polynomial(points[trial:], data[trial:])
        residual = data - polynomials(points, mean_degree) @ self.start
        self.trend = _trend_network(points, data, residual, trial)
        if self.trend is not None:
            mean_degree, self.start = 0, torch.zeros(1, data.shape[1])
            residual = data - self.trend(4 * points - 2).detach()
        self.unit = spread(residual)
        sizes = ((residual / self.unit).abs() + 0.2).log()
        scale_degree, log_scale = best_polynomial(points[trial:], sizes[trial:])
        log_scale[0] = 0
        self.degree = max(mean_degree, scale_degree)
        self.mean = nn.Parameter(torch.zeros_like(self.start))
        self.log_scale = nn.Parameter(log_scale)
        with torch.no_grad():
            location, scale, _ = self._parts(self.features(points[trial:][:6000]))
        self.mixture = Mixture.fitted((data[trial:][:6000] - location) / scale)

    def loosened(self, dimensions: int) -> "_LocationScale":
        """A copy in which a network, silent at first, may change everything from point to point."""
        model = copy.deepcopy(self)
        model.extra = perceptron(3 * dimensions, 48, 48, 2 * len(self.unit) + self.mixture.changes)
        for parameter in model.extra[-1].parameters():
            nn.init.zeros_(parameter)
        return model

    def features(self, points: Tensor) -> tuple[Tensor, Tensor]:
        return polynomials(points, self.degree), network_inputs(points)

    def _parts(self, features: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor | None]:
        basis, inputs = features
        location = basis[:, : len(self.start)] @ (self.start + 0.3 * self.unit * self.mean)
        if self.trend is not None:
            location = location + self.trend(inputs[:, : inputs.shape[1] // 3])
        log_scale, change = basis[:, : len(self.log_scale)] @ self.log_scale, None
        if self.extra is None:
            return location, self.unit * log_scale.clamp(-12, 12).exp(), change
        widths = [len(self.unit), len(self.unit), self.mixture.changes]
        move, stretch, change = self.extra(inputs).split(widths, 1)
        scale = self.unit * (log_scale + stretch).clamp(-12, 12).exp()
        return location + move * scale, scale, change

    def log_prob(self, features: tuple[Tensor, Tensor], data: Tensor) -> Tensor:
        location, scale, change = self._parts(features)
        return self.mixture.log_prob((data - location) / scale, change) - scale.log().sum(1)

    def draw(self, points: Tensor, uniform: Tensor) -> Tensor:
        location, scale, change = self._parts(self.features(points))
        return location[:, None] + scale[:, None] * self.mixture.draw(uniform, change)


def _fit(points: Tensor, data: Tensor) -> _LocationScale:
    """The rigid model, unless the loose one does clearly better on the first `trial` rows."""
    trial = min(len(data) // 7, 20_000)
    rigid = _LocationScale(points, data, trial)
    basis, inputs = rigid.features(points)
    batch = int(np.clip(len(data) // 32, 128, 512 if data.shape[1] > 8 else 1536))

    def log_prob(model: _LocationScale, rows: Tensor) -> Tensor:
        return model.log_prob((basis[rows], inputs[rows]), data[rows])

    def train(model: _LocationScale, epochs: int, most: int, rate: float, skip: int) -> None:
        steps = int(np.clip(epochs * len(data) // batch, 60, most))
        rows = len(data) - skip
        descend(
            model.parameters(),
            lambda i: -log_prob(model, i + skip).mean(),
            rows,
            steps,
            rate,
            batch,
        )

    train(rigid, 25, 300 if rigid.trend is None else 800, 8e-3, trial)
    loose = rigid.loosened(points.shape[1])
    train(loose, 20, 700, 5e-3, trial)
    with torch.no_grad():
        gain = (log_prob(loose, torch.arange(trial)) - log_prob(rigid, torch.arange(trial))).clamp(
            -5, 5
        )
    model = loose if _clearly_positive(gain, 1) else rigid
    train(model, 6, 200, 1.5e-3, 0)
    return model.requires_grad_(False)


def _trend_network(points: Tensor, data: Tensor, residual: Tensor, trial: int) -> nn.Module | None:
    """A network for the location, if it beats the polynomial that left `residual`, as at a kink."""
    network = perceptron(points.shape[1], 48, 48, data.shape[1], activation=nn.ReLU)
    inputs, target, scale = 4 * points[trial:] - 2, data[trial:], spread(residual)

    def loss(rows: Tensor) -> Tensor:
        return (((network(inputs[rows]) - target[rows]) / scale).square() + 4).sqrt().mean()

    descend(network.parameters(), loss, len(inputs), min(500, len(inputs) // 8 + 50), batch=256)
    with torch.no_grad():
        own = data[:trial] - network(4 * points[:trial] - 2)
    return (
        network
        if _clearly_positive(misfit(residual[:trial], scale) - misfit(own, scale), 2)
        else None
    )


def _clearly_positive(gains: Tensor, errors: float) -> bool:
    return len(gains) > 1 and bool(gains.mean() > errors * gains.std() / len(gains) ** 0.5)


def _step(column: np.ndarray) -> float:
    """The spacing of a column whose values repeat on a regular lattice, such as counts; else 0."""
    values = np.unique(column)
    if not 1 < len(values) <= len(column) / 2:
        return 0.0
    rough = np.diff(values).min()
    step = np.ptp(values) / round(np.ptp(values) / rough)
    places = (values - values[0]) / step
    return float(step) if abs(places - places.round()).max() < 0.01 else 0.0
