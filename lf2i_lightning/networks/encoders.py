"""From observations, or datasets of them, to the features that a network reads.

An encoder returns `features`, for a perceptron, and `regressors`, for a linear fit. Only the
regressors grow beyond the training range, so an estimator extrapolates linearly.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.networks.fitting import perceptron
from lf2i_lightning.networks.scaling import Scaler, Whitener

#: The widest x on which linear algebra in the columns is worth its cubic cost.
_MAX_LINEAR = 1024


class Ragged(NamedTuple):
    """A batch of datasets of unequal size: all their observations in turn, and their sizes."""

    values: Tensor
    sizes: Tensor


Batch = Tensor | Ragged


def observations(datasets: Batch) -> Tensor:
    return datasets.values if isinstance(datasets, Ragged) else datasets.flatten(0, 1)


def sizes_of(datasets: Batch) -> Tensor:
    if isinstance(datasets, Ragged):
        return datasets.sizes
    return torch.full(datasets.shape[:1], datasets.shape[1], device=datasets.device)


def totals(values: Tensor, datasets: Batch) -> Tensor:
    """Sum `values`, one row for each observation, over each dataset."""
    if isinstance(datasets, Ragged):
        owners = torch.repeat_interleave(datasets.sizes, output_size=len(values))
        return values.new_zeros(len(datasets.sizes), values.shape[1]).index_add(0, owners, values)
    return values.unflatten(0, datasets.shape[:2]).sum(1)


class Encoder(nn.Module):
    """Single observations, `(N, *shape)`."""

    def __init__(
        self, shape: Sequence[int], missing: Sequence[int], embedding: nn.Module | None
    ) -> None:
        super().__init__()
        self.shape, self.missing, self.embedding = tuple(shape), list(missing), embedding
        self.columns = math.prod(shape)
        raw = getattr(embedding, "scales_input", False)
        self.scaler = None if raw else Scaler(self.columns, missing)
        linear = embedding is None and self.columns <= _MAX_LINEAR
        self.whitener = Whitener(self.columns, linear) if embedding is None else None
        own = self.columns if embedding is None else _output_width(embedding, self.shape)
        self.features = own + len(self.missing)
        self.regressors = self.features if linear else 0

    def fit(self, x: Tensor) -> None:
        flat = x.reshape(len(x), self.columns)
        if self.scaler is not None:
            self.scaler.fit(flat)
            if self.whitener is not None:
                self.whitener.fit(self.scaler(flat))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        flat = x.reshape(len(x), self.columns)
        scaled = flat.float() if self.scaler is None else self.scaler(flat)
        if self.embedding is not None:
            features = self.embedding(scaled.reshape(len(x), *self.shape)).float()
        elif self.whitener is not None:
            features = self.whitener(scaled)
        if self.missing:
            absent = flat[:, self.missing].isnan().float()
            features, scaled = torch.cat([features, absent], 1), torch.cat([scaled, absent], 1)
        return features, scaled[:, : self.regressors]


class SetEncoder(nn.Module):
    """Datasets of any size n, whatever the order of their observations."""

    def __init__(self, encoder: Encoder, width: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.each = nn.Sequential(perceptron(encoder.features, width, width), nn.SiLU())
        self.features = 2 * encoder.features + width + 2
        self.regressors = 3 * (encoder.regressors + 1) if encoder.regressors else 0

    def fit(self, x: Batch) -> None:
        self.encoder.fit(observations(x))

    def forward(self, x: Batch) -> tuple[Tensor, Tensor]:
        features, regressors = self.encoder(observations(x))
        n = sizes_of(x)[:, None].float()
        mean = totals(features, x) / n
        centred = features - mean.repeat_interleave(sizes_of(x), 0, output_size=len(features))
        log_spread = (totals(centred.square(), x) / n + 1e-4).log() / 4 * (n > 1)
        learned = totals(self.each(features), x) / n
        features = torch.cat([mean, log_spread, learned, n.log() / 2 - 1, n.rsqrt()], 1)
        # The best linear estimate shrinks the mean less as n grows.
        average = nn.functional.pad(totals(regressors, x) / n, (0, 1), value=1)
        regressors = torch.cat([average, average * n.rsqrt(), average / n], 1)
        return features, regressors[:, : self.regressors]


def _output_width(embedding: nn.Module, shape: tuple[int, ...]) -> int:
    remedy = f"it must be a torch module from float32 (N, {', '.join(map(str, shape))}) to (N, k)"
    if not isinstance(embedding, nn.Module):
        raise InputError(f"The embedding is a {type(embedding).__name__}: {remedy}.")
    was_training = embedding.training
    try:
        with torch.no_grad():
            device = next(embedding.parameters(), torch.empty(0)).device
            output = embedding.eval()(torch.zeros(2, *shape, device=device))
    except RuntimeError as error:
        raise InputError(f"The embedding fails ({str(error).splitlines()[0]}): {remedy}.") from None
    finally:
        embedding.train(was_training)
    if output.ndim != 2 or len(output) != 2:
        raise InputError(f"The embedding gives {tuple(output.shape)} for 2 rows: {remedy}.")
    return output.shape[1]
