"""A column or two as a location, a scale and a mixture, as flexible as held-out rows reward."""

import copy

import numpy as np
import torch
from scipy.stats import chi2
from torch import Tensor, nn

from lf2i_lightning.calibrators.emulated.emulators.basis import (
    Polynomials,
    log_sizes,
    misfit,
    network_inputs,
    spread,
)
from lf2i_lightning.calibrators.emulated.emulators.columns import ColumnScales
from lf2i_lightning.calibrators.emulated.emulators.mixture import ResidualMixture
from lf2i_lightning.core.designs import sobol
from lf2i_lightning.networks.fitting import descend, perceptron

_STARTING_ROWS, _MANY_ROWS = 30_000, 60_000

#: A point's polynomials, and its inputs to the networks.
Features = tuple[Tensor, Tensor]


class ContinuousEmulator:
    """Draws rows like `data` at any point of the cube."""

    # The same quasi-random draws serve every node, and their error is negligible.
    atoms, noisy = None, False

    def __init__(self, points: Tensor, data: Tensor) -> None:
        self._columns = ColumnScales(points, data)
        data = self._columns.forward(data)
        self._centre = data[:20_000].median(0).values
        sizes = (data[:20_000] - self._centre).abs()
        self._unit = sizes.median(0).values.where(sizes.median(0).values > 0, sizes.amax(0))
        self._data = ((data - self._centre) / self._unit).float().clamp(-1e6, 1e6)
        self._model = _fit(points, self._data)

    def log_likelihood(self, rows: Tensor, points: Tensor) -> Tensor:
        """Of the fitted data's `rows`, had they come from `points`."""
        return self._model.log_prob(self._model.features(points), self._data[rows])

    def weights(self, points: Tensor) -> None:
        """All draws count alike."""

    @torch.no_grad()
    def draw(self, points: Tensor, count: int, seed: int) -> Tensor:
        """`(len(points), count, width)`."""
        location, scale, change = self._model.parts(self._model.features(points))
        uniform = torch.from_numpy(sobol(count, 1 + self._data.shape[1], seed))
        scaled = location[:, None] + scale[:, None] * self._model.mixture.draw(uniform, change)
        return self._columns.back(scaled.double() * self._unit + self._centre)


class _LocationScale(nn.Module):
    """Starts from regressions on all but the first `trial` rows, which judge between designs."""

    def __init__(self, points: Tensor, data: Tensor, trial: int) -> None:
        super().__init__()
        self.extra: nn.Module | None = None
        self.polynomials = Polynomials(points)
        basis, inputs = self.features(points)
        self.start = self.polynomials.regress(basis[trial:], data[trial:])
        residual = data - basis @ self.start
        self.trend = _trend_network(points, data, residual, trial)
        if self.trend is not None:
            self.start = torch.zeros_like(self.start)
            residual = data - self.trend(4 * points - 2).detach()
        self.unit = spread(residual)
        log_scale = self.polynomials.regress(basis[trial:], log_sizes(residual)[trial:])
        log_scale[0] = 0
        self.free = self.start != 0, log_scale != 0
        self.mean = nn.Parameter(torch.zeros_like(self.start))
        self.log_scale = nn.Parameter(log_scale)
        self.restart_mixture((basis[trial:], inputs[trial:]), data[trial:])

    def restart_mixture(self, features: Features, data: Tensor) -> None:
        with torch.no_grad():
            location, scale, _ = self.parts(features)
        self.mixture = ResidualMixture.fitted((data - location) / scale)

    def loosened(self, dimensions: int) -> "_LocationScale":
        """A copy in which a network, silent at first, may change everything from point to point."""
        model = copy.deepcopy(self)
        hidden = (48, 48) if dimensions < 3 else (64, 64, 64)
        extra = perceptron(3 * dimensions, *hidden, 2 * len(self.unit) + self.mixture.changes)
        for parameter in extra[-1].parameters():
            nn.init.zeros_(parameter)
        model.extra = extra
        return model

    def features(self, points: Tensor) -> Features:
        return self.polynomials(points), network_inputs(points)

    def parts(self, features: Features) -> tuple[Tensor, Tensor, Tensor | None]:
        basis, inputs = features
        location = basis @ (self.start + 0.3 * self.unit * self.mean * self.free[0])
        if self.trend is not None:
            location = location + self.trend(inputs[:, : inputs.shape[1] // 3])
        log_scale = basis @ (self.log_scale * self.free[1])
        if self.extra is None:
            return location, self.unit * log_scale.clamp(-12, 12).exp(), None
        widths = [len(self.unit), len(self.unit), self.mixture.changes]
        move, stretch, change = self.extra(inputs).split(widths, 1)
        scale = self.unit * (log_scale + stretch).clamp(-12, 12).exp()
        return location + move * scale, scale, change

    def log_prob(self, features: Features, data: Tensor) -> Tensor:
        location, scale, change = self.parts(features)
        return self.mixture.log_prob((data - location) / scale, change) - scale.log().sum(1)


def _fit(points: Tensor, data: Tensor) -> _LocationScale:
    """The rigid model, unless the loose one does clearly better on the first `trial` rows."""
    trial = min(len(data) // 7, 20_000)
    first = slice(max(_STARTING_ROWS, 6 * trial))
    rigid = _LocationScale(points[first], data[first], min(trial, len(data[first]) // 7))
    basis, inputs = rigid.features(points)
    batch = int(np.clip(len(data) // 32, 128, 1024))

    def log_prob(model: _LocationScale, rows: Tensor) -> Tensor:
        return model.log_prob((_take(basis, rows), _take(inputs, rows)), _take(data, rows))

    def train(model: _LocationScale, epochs: int, most: int, rate: float, skip: int) -> None:
        def loss(rows: Tensor) -> Tensor:
            return -log_prob(model, rows + skip).mean()

        steps = int(np.clip(epochs * len(data) // batch, 60, most))
        descend(model.parameters(), loss, len(data) - skip, steps, rate, batch)

    kinked = rigid.trend is not None
    # A rough trend blurs the residuals, and the mixture that was first fitted to them.
    if kinked:
        train(rigid, 14, 400, 3e-3, trial)
        rigid.restart_mixture((basis[trial:], inputs[trial:]), data[trial:])
    train(rigid, *((14, 400, 1.5e-3) if kinked else (10, 250, 8e-3)), trial)
    loose = rigid.loosened(points.shape[1])
    train(loose, 10, 400, 1e-3 if kinked else 5e-3, trial)
    with torch.no_grad():
        gains = log_prob(loose, torch.arange(trial)) - log_prob(rigid, torch.arange(trial))
    model = loose if _clearly_positive(gains.clamp(-5, 5)) else rigid
    # Where looseness pays well, many rows have more to teach than the trial had time for.
    if model is loose and len(data) > _MANY_ROWS and gains.clamp(-5, 5).mean() > 0.01:
        batch //= 2
        train(model, 16, 5000 if data.shape[1] == 1 else 2000, 2e-3 if kinked else 6e-3, 0)
        batch *= 2
    train(model, 8, 250, 5e-4 if kinked else 2e-3, 0)
    return model.requires_grad_(False)


class _Trend(nn.Module):
    """A plane and one layer of hinges. A deeper network fits more noise than kinks."""

    def __init__(self, dimensions: int, width: int) -> None:
        super().__init__()
        self.plane = nn.Linear(dimensions, width)
        self.hinges = perceptron(dimensions, 64, width, activation=nn.ReLU)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.plane(inputs) + self.hinges(inputs)


def _trend_network(points: Tensor, data: Tensor, residual: Tensor, trial: int) -> nn.Module | None:
    """A network for the location, if it beats the polynomial that left `residual`, as at a kink."""
    network = _Trend(points.shape[1], data.shape[1])
    inputs, target, scale = 4 * points[trial:] - 2, data[trial:], spread(residual)
    if not _explain(network.hinges[:2](inputs).detach(), (residual[trial:] / scale / 2).tanh()):
        return None

    def loss(rows: Tensor) -> Tensor:
        return (((network(inputs[rows]) - target[rows]) / scale).square() + 4).sqrt().mean()

    steps = min(500, len(inputs) // 8 + 50)
    descend(network.parameters(), loss, len(inputs), steps, batch=256, decay=0.3)
    with torch.no_grad():
        own = data[:trial] - network(4 * points[:trial] - 2)
    gains = (misfit(residual[:trial], scale) - misfit(own, scale)).sum(1)
    return network if _clearly_positive(gains) else None


def _explain(features: Tensor, residual: Tensor) -> bool:
    """Whether they do so for clearly more of it than noise would have, by a score test."""
    features, residual = features.double(), (residual / (residual.std(0) + 1e-9)).double()
    gram = features.T @ features + 1e-6 * len(features) * torch.eye(features.shape[1])
    signal = features.T @ (residual - residual.mean(0))
    return float((signal * torch.linalg.solve(gram, signal)).sum()) > chi2.isf(0.01, signal.numel())


def _take(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows)  # several times faster than table[rows]


def _clearly_positive(gains: Tensor) -> bool:
    return len(gains) > 1 and bool(gains.mean() > 2.2 * gains.std() / len(gains) ** 0.5)
