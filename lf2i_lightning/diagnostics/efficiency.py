"""Evidence that sets could be shorter, and what to change. It needs no likelihood.

Under the training prior, nothing in x predicts the errors of an exact posterior mean. If a quick
fit predicts a share R² of their variance, sets are about 1 / √(1 − R²) times as long as need be.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy.stats import differential_entropy
from torch import Tensor

from lf2i_lightning.core.pairs import Datasets, Pairs
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.core.space import Space
from lf2i_lightning.diagnostics.health import Estimates, Losses
from lf2i_lightning.estimators.compressed import CompressedMixture
from lf2i_lightning.estimators.neural import NeuralEstimator
from lf2i_lightning.networks.backbone import ridge
from lf2i_lightning.networks.compression import SHORTEST, Compression
from lf2i_lightning.networks.scaling import Scaler, softened
from lf2i_lightning.protocols import Statistic
from lf2i_lightning.statistics.waldo import Waldo

_FEWEST_PAIRS, _WIDEST, _WAVES = 800, 2048, 64
# The factors in length that are reported. Uniform errors give 1.19 for their shape.
_UNUSED, _MISSHAPEN, _OVERFITTED = 1.1, 1.25, 1.1
_DEFAULT = "estimator=compressed_mixture statistic=auto"


def remedies(
    statistic: Statistic,
    space: Space,
    pairs: Pairs,
    estimates: Mapping[str, Estimates],
    losses: Losses,
) -> list[str]:
    """For held-out `pairs` from the training prior, and the `estimates` made of them."""
    if len(pairs) < _FEWEST_PAIRS:
        return []
    estimator, found = statistic.estimator, list[str]()
    tested = {
        name: one
        for name, one in estimates.items()
        if name in space.interest and len(one.truth) == len(pairs)
    }
    features = _features(estimator, space, pairs) if tested else None
    other = "" if isinstance(estimator, CompressedMixture) else f", or try {_DEFAULT}"
    for name, one in tested.items():
        if isinstance(statistic, Waldo) and (factor := _misshapen(one.pulls)) > _MISSHAPEN:
            found.append(
                f"The errors of {name} are far from normal, so Waldo's sets may be {factor:.1f} "
                f"times as long as they need be, or more: try {_DEFAULT}."
            )
        if features is not None and (factor := _unused(one, features)) > _UNUSED:
            found.append(
                f"x tells more of {name} than the estimator has learned, so the sets are at least "
                f"{factor:.1f} times as long as they need be: raise optimizer.steps{other}."
            )
    if isinstance(estimator, NeuralEstimator) and (
        (factor := _overfitted(losses, len(space.names))) > _OVERFITTED
    ):
        found.append(
            "The estimator fits its training pairs better than others, which makes the sets about "
            f"{factor:.1f} times as long: train on more pairs{other}."
        )
    return found


def _misshapen(pulls: np.ndarray) -> float:
    """How much wider a normal is than the pulls' own law, by their entropies."""
    if len(np.unique(pulls)) < len(pulls) / 2:
        return 1.0
    return math.sqrt(math.tau * math.e) * pulls.std() / math.exp(differential_entropy(pulls))


def _overfitted(losses: Losses, parameters: int) -> float:
    """Half of the gap between the two losses is the fit's excess over the best."""
    validation, training = (dict(losses.get(name, ())) for name in ("val_loss", "train_loss"))
    if not (validation and training):
        return 1.0
    best = min(validation, key=validation.__getitem__)
    gap = validation[best] - training[min(training, key=lambda step: abs(step - best))]
    return math.exp(min(gap / 2 / parameters, 10))


def _unused(estimates: Estimates, features: Tensor) -> float:
    """By two rivals that are fitted on the even rows: one of the pulls, and one of θ itself."""
    pulls = torch.from_numpy(estimates.pulls).clamp(-5, 5)
    targets = torch.stack([pulls, torch.from_numpy(estimates.truth)], 1)
    features, middle = features - features[::2].mean(0), targets[::2].mean(0)
    predicted, rival = (middle + features @ ridge(features[::2], targets[::2] - middle)).T
    apart = (estimates.mean - rival.numpy()) / estimates.deviation
    each = torch.stack([pulls, predicted, torch.from_numpy(apart).clamp(-5, 5)])
    explained = each[:, 1::2].corrcoef()[0, 1:].nan_to_num(0).square().max()
    return float((1 - explained).clamp(min=1e-4).rsqrt())


@torch.no_grad()
def _features(estimator: Any, space: Space, pairs: Pairs) -> Tensor | None:
    """Of x, for a linear fit; None for datasets, and for x that is very wide or has gaps."""
    if isinstance(estimator, CompressedMixture):
        pairs = estimator.pooled(pairs)
    if isinstance(pairs.x, Datasets):
        return None
    shape = pairs.x.shape[1:]
    if not 0 < math.prod(shape) <= _WIDEST or (getattr(estimator, "n", None) and len(shape) > 1):
        return None
    x = torch.from_numpy(np.array(pairs.x[np.arange(len(pairs))], float))
    if not x.isfinite().all():
        return None
    if math.prod(shape) >= SHORTEST and not isinstance(estimator, CompressedMixture):
        compression = Compression(shape, len(space.names))
        unit = torch.from_numpy(space.to_cube(pairs.theta))
        compression.fit(x[::2], lambda: x[::2].split(512), unit[::2])
        x = compression(x)
    x = x.reshape(len(x), -1)
    scaler = Scaler(x.shape[1], ())
    scaler.fit(x)
    scaled = softened(scaler(x))
    with seeded(0):
        directions = torch.randn(x.shape[1], _WAVES) * torch.logspace(0, 1, _WAVES)
        waves = scaled @ directions / math.sqrt(x.shape[1]) + math.tau * torch.rand(_WAVES)
    return torch.cat([scaled, waves.cos()], 1).double()
