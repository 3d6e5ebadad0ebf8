"""A model's posterior marginals, tested and recalibrated on labelled pairs."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from lf2i_lightning.cal_pit.marginals import Marginals
from lf2i_lightning.cal_pit.recalibration import Recalibration
from lf2i_lightning.cal_pit.uniformity import PPCurves, UniformityTests
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.levels import as_level
from lf2i_lightning.core.pairs import (
    Datasets,
    Observations,
    Pairs,
    as_array,
    as_observations,
    column_names,
)
from lf2i_lightning.core.seeds import seeded, stream
from lf2i_lightning.core.space import Space
from lf2i_lightning.networks.scaling import Scaler
from lf2i_lightning.simulation.simulator import as_count

FEWEST_PAIRS = 50
MOST_FEATURES = 500


class CalPIT:
    """Is `model`'s distribution of each parameter right at every x, and what would be?

    `model` is an estimator or a CDF (see `Marginals`; `draws` is the number taken from one that
    samples). The pairs must be new to it, and drawn under the prior that it should hold for.
    `features` maps x to the `(N, width)` that the fits read, by default x itself.

    Results have a last axis with one entry for each of `names`: the columns of `theta`, or for
    one of our estimators its continuous parameters, those of interest first.
    """

    def __init__(
        self,
        model: Any,
        theta: Any,
        x: Any,
        *,
        features: Callable[[Any], Any] | None = None,
        draws: int = 127,
        seed: int = 0,
    ) -> None:
        self._marginals = Marginals(model, as_count(draws, "draws"), seed)
        self._extract, self._seed = features, seed
        self._space: Space | None = getattr(model, "space", None)
        self._missing: Sequence[int] = getattr(model, "missing", ())
        self._columns = column_names(x)
        self._all_names, ordered = _named(theta, self._space)
        categories = self._space.categories if self._space else {}
        self._kept = [i for i, name in enumerate(self._all_names) if name not in categories]
        self.names = [self._all_names[i] for i in self._kept]
        pairs = Pairs(ordered, as_observations(x))
        if len(pairs) < FEWEST_PAIRS or not self.names or not np.isfinite(ordered).all():
            raise InputError(
                f"Cal-PIT needs {FEWEST_PAIRS} or more pairs, with a continuous parameter and no "
                f"NaN or inf in theta; got {len(pairs)} pairs of {self._all_names}."
            )
        raw = self._raw_features(pairs.x)
        self._scaler = Scaler(raw.shape[1], () if features else self._missing)
        self._scaler.fit(raw)
        self._features = self._scaled(raw)
        spread = 10 * np.ptp(ordered, axis=0)
        self._span = np.stack([ordered.min(0) - spread, ordered.max(0) + spread])
        if self._marginals.kind == "sample" and self._space and not self._space.support:
            bounds = np.stack([self._space.lower, self._space.upper])
            self._span = bounds[:, self._space.columns(self._all_names)]
        with seeded(seed):
            rng = np.random.default_rng(stream(seed, "ranks"))
            #: F̂(θ | x) of each pair, `(N, parameters)`.
            self.pit = self._marginals.cdf(ordered[:, None], pairs.x, rng)[:, 0, self._kept]

    @cached_property
    def tests(self) -> list[UniformityTests]:
        seed = stream(self._seed, "tests")
        return [UniformityTests(column, self._features, seed) for column in self.pit.T]

    @cached_property
    def maps(self) -> list[Recalibration]:
        seed = stream(self._seed, "maps")
        return [Recalibration.fit(column, self._features, seed) for column in self.pit.T]

    def global_p_values(self) -> np.ndarray:
        """For each marginal, the p-value of the hypothesis that it is right at every x."""
        return np.array([test.p_value for test in self.tests])

    def local_p_values(self, x: Any) -> np.ndarray:
        """`(N, parameters)`: the same about each x. They are not corrected for their number."""
        features = self._read(x)[1]
        return np.column_stack([test.local_p_values(features) for test in self.tests])

    def pp_curves(self, x: Any) -> dict[str, PPCurves]:
        """The local P–P plot of each marginal at each x."""
        features = self._read(x)[1]
        return dict(zip(self.names, (test.curves(features) for test in self.tests), strict=True))

    def cdf(self, theta: Any, x: Any, recalibrated: bool = True) -> np.ndarray:
        """r̂(F̂(θ | x); x), `(N, parameters)`, row with row. A single row of x broadcasts."""
        x, features = self._read(x)
        names, theta = _named(theta, self._space, self._all_names)
        if len(names) != len(self._all_names) or len(x) not in (1, len(theta)):
            raise InputError(
                f"theta must have shape ({len(x)}, {len(self._all_names)}); got {theta.shape}."
            )
        with seeded(self._seed):
            values = self._marginals.cdf(theta.reshape(len(x), -1, len(names)), x)[..., self._kept]
        if recalibrated:
            values = np.stack([r(values[..., j], features) for j, r in enumerate(self.maps)], -1)
        return values.reshape(len(theta), -1)

    def quantiles(self, x: Any, levels: Sequence[float]) -> np.ndarray:
        """The recalibrated quantiles, `(N, levels, parameters)`."""
        x, features = self._read(x)
        wanted = np.tile([as_level(level) for level in np.atleast_1d(levels)], (len(x), 1))
        original = np.full((*wanted.shape, len(self._all_names)), 0.5)
        original[..., self._kept] = np.stack([r.inverse(wanted, features) for r in self.maps], -1)
        with seeded(self._seed):
            return self._marginals.quantiles(original, x, self._span)[..., self._kept]

    def retest(self, theta: Any, x: Any) -> list[UniformityTests]:
        """The tests of the recalibrated marginals, on pairs that they were not fitted on."""
        x, features = self._read(x)
        pairs = Pairs(_named(theta, self._space, self._all_names)[1], x)
        seed = stream(self._seed, "retest")
        with seeded(seed):
            pit = self._marginals.cdf(pairs.theta[:, None], x, np.random.default_rng(seed))
        return [
            UniformityTests(r(pit[..., column], features)[:, 0], features, stream(seed, "null"))
            for column, r in zip(self._kept, self.maps, strict=True)
        ]

    def _read(self, x: Any) -> tuple[Observations, np.ndarray]:
        x = as_observations(x, self._columns)
        raw = self._raw_features(x)
        if raw.shape[1] != self._features.shape[1]:
            raise InputError(
                f"x must have shape (N, {self._features.shape[1]}) as in the pairs, a row for each "
                f"observation; got {tuple(raw.shape)}."
            )
        return x, self._scaled(raw)

    def _raw_features(self, x: Observations) -> torch.Tensor:
        source = as_array(self._extract(x), "features(x)") if self._extract else x
        if isinstance(source, Datasets) or math.prod(source.shape[1:]) > MOST_FEATURES:
            raise InputError(
                f"Cal-PIT reads up to {MOST_FEATURES} numbers of each x, the same count for all: "
                "give features=, a function that summarises x."
            )
        if not len(source) or len(source) != len(x):
            raise InputError("x must have at least one row, and features(x) a row for each.")
        return torch.tensor(source[np.arange(len(x))]).reshape(len(x), -1)

    def _scaled(self, raw: torch.Tensor) -> np.ndarray:
        features = self._scaler(raw).double().numpy()
        if len(bad := np.flatnonzero(np.isnan(features).any(1))):
            raise InputError(
                f"{len(bad):,} rows of x hold NaN or inf, as {bad[0]} does: drop them."
            )
        return features


def _named(
    theta: Any, space: Space | None, names: Sequence[str] | None = None
) -> tuple[list[str], np.ndarray]:
    """The names and columns of θ, in the order of the model's outputs."""
    if space is not None:
        order = [*space.interest, *space.nuisances]
        return order, space.as_theta(theta)[:, space.columns(order)]
    if given := column_names(theta):
        order = list(names or given)
        return order, np.asarray(as_observations(theta, order))
    array = np.atleast_1d(as_array(theta, "theta"))
    array = array.reshape(len(array), math.prod(array.shape[1:]))
    return [f"theta_{number + 1}" for number in range(array.shape[1])], array
