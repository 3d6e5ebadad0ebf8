"""A long x reduced, in closed form, to the few numbers that vary with θ.

A network that reads every column spends its pairs on learning to ignore their noise, and never
finds that neighbours are related. So it gets instead:

- the projections of x on the span of E[x | θ], which are sufficient under normal or Poisson noise
  as far as that span reaches, and on the leading components of what is left;
- the θ that a `TemplateFit` makes of those;
- those mixtures of x's lagged products and order statistics that θ predicts best. The first are
  sufficient for a stationary normal series, and the second for independent values.

The directions come from a regression on a basis in θ: inverse regression (Li, JASA 86, 316).
"""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.networks.scaling import Scaler
from lf2i_lightning.networks.templates import TemplateFit

#: A shorter x is no series; up to `_TEMPLATES` columns are passed on as they are.
SHORTEST = 16
_TEMPLATES, _COMPONENTS, _MIXTURES = 64, 8, 24
_CHANNELS, _LAGS, _SHORT_LAGS, _QUANTILES = 4, 256, 3, 16
_HARMONICS, _WAVES = 192, 64


class Compression(nn.Module):
    """`(N, *shape)` to `(N, features)`, for `size` parameters.

    A `shape` of one long axis and a few channels holds a series in each; any other is one series.
    """

    projection: Tensor
    mixtures: Tensor
    #: How many pairs it was fitted on; NaN until `fit`.
    size: Tensor

    def __init__(self, shape: Sequence[int], size: int) -> None:
        super().__init__()
        self.shape, self.columns = tuple(shape), math.prod(shape)
        channels = self.columns // max(shape)
        self.channels = channels if channels <= _CHANNELS else 1
        self.projects = self.columns > _TEMPLATES
        linear = _TEMPLATES + _COMPONENTS if self.projects else self.columns
        self.scaler, self.fitter = Scaler(self.columns, ()), TemplateFit(linear, size)
        features = size + 1 + linear + 2 * self.channels + _MIXTURES
        # Never as wide as x, so that its width tells whether a batch is compressed.
        self.features = features + (features == self.columns)
        described = self._described(torch.zeros(1, self.columns)).shape[1]
        self.register_buffer("projection", torch.eye(self.columns, linear))
        self.register_buffer("mixtures", torch.zeros(described, _MIXTURES, dtype=torch.float64))
        self.register_buffer("size", torch.tensor(torch.nan))

    @property
    def cost(self) -> float:
        """Rough microseconds for one row."""
        return 2 + self.columns / 20 + self.fitter.cost

    def fit(self, sample: Tensor, blocks: Callable[[], Iterable[Tensor]], unit: Tensor) -> None:
        """`blocks()` yields the x of the rows of `unit`, in turn; `sample` holds some of them."""
        with seeded(0), torch.inference_mode(False), torch.no_grad():
            self.scaler.fit(self._flat(sample))
            basis, described, done = _basis(unit), [], 0
            sums = basis.new_zeros(basis.shape[1] + 1, self.columns)
            for block in blocks():
                scaled = self.scaler(self._flat(block))
                sums[:-1] += basis[done:][: len(block)].T @ scaled.double()
                sums[-1] += scaled.double().square().sum(0)
                described.append(self._described(scaled))
                done += len(block)
            self._fit_projection(sample, sums[:-1] / done, sums[-1] / done, done)
            self._fit_mixtures(torch.cat(described).double(), basis)
            linear = [self.scaler(self._flat(block)) @ self.projection for block in blocks()]
            self.fitter.fit(torch.cat(linear), unit)
            self.size.fill_(done)

    @torch.no_grad()
    def forward(self, x: Tensor) -> Tensor:
        scaled = self.scaler(self._flat(x))
        if not len(x):
            return scaled.new_zeros(0, self.features)
        with torch.autocast(x.device.type, enabled=False):
            described, linear = self._described(scaled), scaled @ self.projection
            mixed = (described.double() @ self.mixtures).float()
            parts = torch.cat(
                [self.fitter(linear), linear, described[:, : 2 * self.channels], mixed], 1
            )
        return nn.functional.pad(parts, (0, self.features - parts.shape[1]))

    def _flat(self, x: Tensor) -> Tensor:
        if [size for size in x.shape[1:] if size != 1] != [
            size for size in self.shape if size != 1
        ]:
            axes = ", ".join(map(str, self.shape))
            raise InputError(f"This estimator takes x of shape (N, {axes}); got {tuple(x.shape)}.")
        return x.flatten(1)

    def _fit_projection(self, sample: Tensor, means: Tensor, squares: Tensor, rows: int) -> None:
        noise = (squares - means.square().sum(0)).clamp(min=1e-8).sqrt()
        if self.projects:
            templates = _significant(means[1:] / noise, rows, _TEMPLATES)
            left = (self.scaler(self._flat(sample)) - means[0]) / noise
            left = (left - left @ templates @ templates.T).float() / math.sqrt(len(left))
            _, values, vectors = torch.svd_lowrank(left, min(2 * _COMPONENTS, len(left)))
            components = _leading(values, vectors, len(left), len(left), _COMPONENTS)
            self.projection.copy_(torch.cat([templates, components], 1))
        self.projection.div_(noise[:, None])

    def _fit_mixtures(self, described: Tensor, basis: Tensor) -> None:
        described -= described.mean(0)
        values, vectors = torch.linalg.eigh(described.T @ described / len(basis))
        whitening = vectors * (values.clamp(min=0) + 1e-7).rsqrt()
        explained = basis[:, 1:].T @ described @ whitening / len(basis)
        self.mixtures.copy_(whitening @ _significant(explained, len(basis), _MIXTURES))

    def _described(self, scaled: Tensor) -> Tensor:
        """Each series' mean and log sd; then, in those units, its lagged products and quantiles."""
        length, series = self.columns // self.channels, scaled
        if self.channels > 1:
            series = scaled.reshape(-1, *self.shape).movedim(1 + self.shape.index(length), -1)
        series = series.reshape(-1, self.channels, length)
        mean = series.mean(2, keepdim=True)
        sd = ((series - mean).square().mean(2, keepdim=True) + 1e-12).sqrt()
        series, lags = (series - mean) / sd, min(length, _LAGS // self.channels)
        spectrum = torch.fft.rfft(series, 2 ** (length + lags - 1).bit_length())
        own = torch.fft.irfft(spectrum * spectrum.conj())[..., 1:lags] / length
        # Products with sizes show a changing variance, or a step that is not linear.
        both = torch.cat([series, series.abs()], 1)
        crossed = [
            (both[:, None, :, lag:] * both[:, :, None, : length - lag]).mean(3)
            for lag in range(_SHORT_LAGS)
        ]
        ordered = torch.from_numpy(np.sort(series.numpy(force=True))).to(series)  # torch's is slow
        quantiles = nn.functional.adaptive_avg_pool1d(ordered, _QUANTILES)
        parts = mean, (sd + 1e-4).log(), own, *crossed, quantiles, ordered[..., [0, -1]]
        return torch.cat([part.flatten(1) for part in parts], 1)


def _basis(unit: Tensor) -> Tensor:
    """Functions of θ, orthonormal over the rows and led by 1: each axis's harmonics, and waves."""
    rows, size = unit.shape
    low, high = unit.aminmax(dim=0)
    unit = (unit - low) / (high - low).clamp(min=1e-12)
    share = min(1, rows / 20 / (_HARMONICS + _WAVES))
    orders = torch.arange(1, 1 + int(share * min(_HARMONICS // size, 96))).to(unit)
    directions = torch.randn(size, int(share * _WAVES)).to(unit) * 6 / math.sqrt(size)
    waves = unit @ directions + math.tau * torch.rand(directions.shape[1]).to(unit)
    basis = torch.cat([unit, (math.pi * unit[..., None] * orders).cos().flatten(1), waves.cos()], 1)
    basis -= basis.mean(0)
    values, vectors = torch.linalg.eigh(basis.T @ basis / rows)
    kept = values > 1e-8
    return nn.functional.pad(basis @ (vectors[:, kept] * values[kept].rsqrt()), (1, 0), value=1)


def _significant(means: Tensor, rows: int, count: int) -> Tensor:
    """Leading directions of a regression's coefficients `(functions, columns)` of unit noise."""
    _, values, vectors = torch.linalg.svd(means, full_matrices=False)
    return _leading(values, vectors.T, len(means), rows, count)


def _leading(values: Tensor, vectors: Tensor, height: int, rows: int, count: int) -> Tensor:
    """`count` singular vectors, of which those that noise alone would give are zeroed."""
    by_chance = 1.1 * (math.sqrt(height) + math.sqrt(len(vectors))) / math.sqrt(rows)
    kept = (vectors * (values > by_chance))[:, :count]
    return nn.functional.pad(kept, (0, count - kept.shape[1]))
