"""Estimators built on a `Backbone`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.pairs import Pairs, as_observations
from lf2i_lightning.estimators.base import Estimator, frozen
from lf2i_lightning.estimators.batches import read_batch, split_moments, subsample
from lf2i_lightning.networks import circles, gaussian
from lf2i_lightning.networks.axes import evenly
from lf2i_lightning.networks.backbone import Backbone, unexplained
from lf2i_lightning.networks.encoders import (
    Batch,
    Encoder,
    Ragged,
    SetEncoder,
    observations,
    sizes_of,
)

# Scalers and the linear baseline are fitted on a sample of at most these many rows and values.
_SAMPLE_ROWS, _SAMPLE_VALUES = 50_000, 10_000_000
_AXIS_ROWS = 8192
_DIRECTION_WEIGHT = 3.0
#: Multiply-adds in a microsecond, roughly, for a small network on a CPU.
SPEED = 25_000


def require_positive(**options: int | None) -> None:
    for name, value in options.items():
        if value is not None and not (isinstance(value, int | np.integer) and value > 0):
            raise InputError(f"The estimator's {name} must be a positive integer; got {value!r}.")


def cost_of(module: nn.Module) -> float:
    """Rough microseconds for one row through a perceptron."""
    return sum(weights.numel() for weights in module.parameters()) / SPEED


class NeuralEstimator(Estimator, ABC):
    backbone: Backbone
    #: The share of the backbone's units dropped in training; None suits it to the pairs.
    dropout: float | None = None
    #: With fewer pairs than this for each column of x, a network overfits without dropout.
    plenty = 1500

    def build(
        self,
        embedding: nn.Module | None,
        size: int,
        context: int,
        width: int,
        depth: int,
        pooled: bool = True,
    ) -> None:
        require_positive(width=width, depth=depth)
        if not (
            self.dropout is None
            or (isinstance(self.dropout, int | float) and 0 <= self.dropout < 1)
        ):
            raise InputError(f"The estimator's dropout must be in [0, 1); got {self.dropout!r}.")
        if self.pooling is not None and embedding is not None:
            self.pooling.embed(embedding)
            embedding = None
        if self.dropout is None and getattr(embedding, "scales_input", False):
            self.dropout = 0.0  # the count of pixels says little of how soon a CNN overfits
        single = Encoder(self.shape, self.missing, embedding)
        encoder = SetEncoder(single, width // 2 + 1) if self.n and pooled else single
        self._prepare_embedding = getattr(embedding, "prepare", None)
        self.backbone = Backbone(encoder, size, context, width, depth)

    def choose_width(self, width: int | None) -> int:
        """The layers' width: as given, or to suit the size of the problem."""
        require_positive(width=width)
        return width or (64 if self._is_small else 128)

    @property
    def steps(self) -> int:
        """The training steps that suit the size of the problem."""
        return 1000 if self._is_small else 2500

    def steps_for(self, rows: int) -> int:
        """`steps`, cut to some forty passes if more would overfit `rows` pairs."""
        return min(self.steps, max(800, rows // 12)) if self._are_scarce(rows) else self.steps

    def _are_scarce(self, rows: int) -> bool:
        return rows < self.plenty * math.prod(self.shape)

    @property
    def _is_small(self) -> bool:
        return math.prod(self.shape) <= 4 and len(self.order) <= 2

    @property
    def summary_cost(self) -> float:
        """Rough microseconds for one row through the backbone."""
        values = math.prod(self.shape) / 50
        each = cost_of(self.backbone.encoder) + values
        each += 0 if self.pooling is None else self.pooling.cost
        return cost_of(self.backbone.trunk) + each * float(np.mean(self.n or 1))

    def prepare(self, training: Pairs) -> None:
        training = self.pooled(training)
        values = math.prod(self.shape) * float(np.mean(self.n or 1))
        rows = subsample(len(training), min(_SAMPLE_ROWS, int(_SAMPLE_VALUES / values) + 32))
        x = self.shaped(read_batch(as_observations(training.x), rows, self.device))
        theta = torch.as_tensor(self.space.as_theta(training.theta[rows]), device=self.device)
        if cause := self.fault_in(theta, x):
            raise InputError(f"The training pairs {cause}.")
        usual = 0.1 if self._are_scarce(len(training)) else 0.0
        self.backbone.set_dropout(usual if self.dropout is None else self.dropout)
        if self._prepare_embedding:
            single = training.x if self.n is None else observations(x).numpy(force=True)
            self._prepare_embedding(as_observations(single))
        with frozen(self):
            self._fit_axes(theta[:, self.order], x)
            self.fit_scales(self.baseline_targets(theta[:, self.order]), x)

    def baseline_targets(self, theta: Tensor) -> Tensor:
        return self.to_unit(theta)

    def _fit_axes(self, theta: Tensor, x: Any) -> None:
        """By the errors of the linear baseline, from which the network starts."""
        encoder, rows = self.backbone.encoder, slice(None, None, 1 + len(theta) // _AXIS_ROWS)
        if self.n and not isinstance(encoder, SetEncoder):
            theta, x = theta.repeat_interleave(sizes_of(x), 0), observations(x)
            rows = slice(None, None, 1 + len(theta) // _AXIS_ROWS)
        encoder.fit(x)
        regressors = encoder(x)[1][rows] if encoder.regressors else theta[rows, :0]
        self.axes.fit(theta[rows], self.continuous, partial(unexplained, regressors))

    def fault_in(self, theta: Tensor, x: Batch) -> str | None:
        """What makes these pairs unfit to train on, with the remedy."""
        values = (x.values if isinstance(x, Ragged) else x).reshape(-1, math.prod(self.shape))
        bad = ~values.isfinite()
        bad[:, self.missing] = values[:, self.missing].isinf()
        if bad.any():
            columns = bad.any(0).nonzero()[:5, 0].tolist()
            return f"have NaN or inf in columns {columns} of x: drop the rows, or declare `missing`"
        if not theta.isfinite().all():
            return "have NaN or inf in theta: drop those rows"
        return None

    @abstractmethod
    def fit_scales(self, unit: Tensor, x: Any) -> None:
        """Fit the encoder and the baseline to a sample, with θ in the unit cube."""


class MomentEstimator(NeuralEstimator):
    @abstractmethod
    def unit_moments(self, x: Batch) -> Tensor:
        """The posterior's moments in the unit cube, as packed Gaussians."""

    def baseline_targets(self, theta: Tensor) -> Tensor:
        unit = self.axes.spread(theta)
        # Until a direction is learned, the angle from it is anything.
        unit[:, self.axes.periodic] = evenly(unit[:, self.axes.periodic])
        return unit

    def directions(self, context: Tensor) -> Tensor:
        """Those of the periodic parameters, which lead the backbone's context."""
        return context[..., : 2 * len(self.axes.periodic)]

    def turned(self, unit: Tensor, context: Tensor, back: bool = False) -> Tensor:
        return circles.turn(unit, self.axes.periodic, self.directions(context), back)

    def supervised(
        self, theta: Tensor, x: Batch, modelled: Sequence[int]
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | float]:
        """The backbone's Gaussian of the places `modelled` and its context, θ as they model it,
        and the loss of any directions."""
        packed, context = self.backbone(self.shaped(x))
        unit, periodic = self.axes.spread(theta[:, self.order]), self.axes.periodic
        if not periodic:
            return packed, context, unit, 0.0
        directions = self.directions(context)
        misses = (directions - circles.on_circle(unit[:, periodic]).float()).square().sum(1)
        # The mean is seen from the direction, so its errors steer that too.
        columns = torch.tensor([list(modelled).index(i) for i in periodic], device=self.device)
        packed = packed.index_add(1, columns, circles.sideways(directions))
        return packed, context, self.turned(unit, context), _DIRECTION_WEIGHT * misses.mean()

    def held_inside(self, packed: Tensor, context: Tensor) -> Tensor:
        """Packed Gaussians with their means moved into the unit cube, and turned back."""
        mean, log_scale, slopes = gaussian.unpack(packed)
        return torch.cat([self.turned(mean.clamp(0, 1), context, back=True), log_scale, slopes], -1)

    def moment_loss(self, packed: Tensor, unit: Tensor) -> Tensor:
        loss = gaussian.negative_log_prob(packed, unit).mean()
        if self.labels:
            # A category that x settles would drive its variance, and the loss, down without end.
            loss = loss + 1e-3 * (-2 * gaussian.unpack(packed)[1][..., self.labels]).exp().mean()
        return loss

    def moments(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """Posterior mean `(N, p)` and covariance `(N, p, p)`, parameters of interest first."""

        def physical(chunk: Batch) -> Tensor:
            packed = self.unit_moments(chunk).double()
            return self.in_physical_units(gaussian.unpack(packed)[0], gaussian.cholesky(packed))

        return split_moments(self.evaluate(physical, x))


def paired_rows(first: Tensor, second: Tensor) -> Sequence[Tensor]:
    """θ and summaries of x as `(N, 1, ·)`, ready to broadcast."""
    if len(first) != len(second) and 1 not in (len(first), len(second)):
        raise InputError(
            f"theta has {len(first):,} rows and x has {len(second):,}: give as many, or one."
        )
    return first[:, None], second[:, None]
