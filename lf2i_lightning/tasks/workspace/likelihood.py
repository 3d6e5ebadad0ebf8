"""A workspace as a simulator and a likelihood, with pyhf's own expected counts."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from lf2i_lightning.core.pairs import as_array
from lf2i_lightning.tasks.workspace.constraints import poisson_loss
from lf2i_lightning.tasks.workspace.profiling import Profiler
from lf2i_lightning.tasks.workspace.reading import pyhf

_BATCH = 64


class Likelihood:
    """x is the counts and then the auxiliary data, in pyhf's order. θ is the parameter of
    interest, and then those nuisances that are not fixed. A negative expected count is zero."""

    def __init__(self, model: Any) -> None:
        self.model, self.profiler = model, Profiler(model)
        poi, free = self.profiler.poi, np.flatnonzero(self.profiler.lower < self.profiler.upper)
        #: The place of each column of θ in pyhf's vector.
        self.places = np.r_[poi, free[free != poi]]
        # Toys come from a few θ, and pyhf takes a millisecond for each.
        self._counts_at = lru_cache(256)(
            lambda theta: np.asarray(model.expected_actualdata(np.frombuffer(theta)))
        )

    def __call__(self, x: Any, theta: Any) -> np.ndarray:
        x, whole, bins = as_array(x, "x"), self.whole(theta), self.profiler.bins
        loss = poisson_loss(x[:, :bins], self.counts(whole)).sum(1)
        return -loss - self.profiler.constraints.loss(x[:, bins:], whole)

    def draw(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        whole = self.whole(theta)
        return np.hstack(
            [rng.poisson(self.counts(whole)), self.profiler.constraints.draw(whole, rng)]
        )

    def asimov(self, theta: np.ndarray) -> np.ndarray:
        whole = self.whole(theta)
        return np.hstack([self.counts(whole), self.profiler.constraints.mean(whole)])

    def fit(self, x: np.ndarray, theta: Any) -> np.ndarray:
        return self.profiler.fit(x, theta)[0][:, self.places]

    def deviance(self, x: np.ndarray) -> np.ndarray:
        return 2 * self.profiler.fit(x)[1]

    def whole(self, theta: Any) -> np.ndarray:
        whole = np.tile(self.profiler.initial, (len(theta), 1))
        whole[:, self.places] = as_array(theta, "theta")
        return whole

    def counts(self, whole: np.ndarray) -> np.ndarray:
        fresh = np.r_[True, (whole[1:] != whole[:-1]).any(1)]
        distinct = whole[fresh]
        if len(distinct) <= 16:
            counts = np.array([self._counts_at(row.tobytes()) for row in distinct])
        else:
            batches = np.resize(distinct, (-(-len(distinct) // _BATCH), _BATCH, whole.shape[1]))
            counts = np.concatenate([self._batched.expected_actualdata(each) for each in batches])
        return counts[fresh.cumsum() - 1].clip(0)

    @cached_property
    def _batched(self) -> Any:
        poi = self.model.config.poi_name
        return pyhf().Model(self.model.spec, batch_size=_BATCH, poi_name=poi, validate=False)
