"""Toys for one question, within its budget."""

import itertools
import logging
import time
from collections.abc import Iterator, Sequence
from typing import NoReturn

import numpy as np

from lf2i_lightning.core.batching import chunks
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import Events, from_dense, with_shape
from lf2i_lightning.core.seeds import stream
from lf2i_lightning.inference.measurement.distributions import Distributions
from lf2i_lightning.inference.measurement.experiment import Experiment
from lf2i_lightning.inference.measurement.orderings import Ordering
from lf2i_lightning.simulation.failures import failed_rows
from lf2i_lightning.simulation.simulator import simulate
from lf2i_lightning.statistics.summaries import observe

log = logging.getLogger(__name__)

_VALUES_AT_ONCE = 2**21
# After the first of these seconds, a default budget that would take the second is refused.
_PATIENCE, _LONGEST = 60, 1800


class ToysFail(InputError):
    """Nearly all toys at some θ failed, after `rows` simulations for the question."""

    def __init__(self, message: str, rows: int = 0) -> None:
        super().__init__(message)
        self.rows = rows


class Toys:
    """`question` is in words, for messages. It also names the seeds, so that an answer doesn't
    depend on what was asked before. Each toy's statistic is scored `scores` times, and `share`
    is the part of the budget that may be spent."""

    def __init__(self, experiment: Experiment, question: str, scores: int, share: float) -> None:
        self.experiment, self.question = experiment, question
        self.allowed = self.left = int(share * experiment.toys_allowed(scores))
        self._calls, self._start, self._warned = itertools.count(), time.perf_counter(), False

    @property
    def spent(self) -> int:
        return self.allowed - self.left

    def seed(self) -> int:
        return stream(self.experiment.seed, self.question, next(self._calls))

    def require(self, count: float) -> None:
        if count > self.left:
            self.refuse(2 * (self.spent + count))

    def refuse(self, needed: float, cause: str = "") -> NoReturn:
        each = self.experiment.n or 1
        raise InputError(
            f"A budget of {self.experiment.budget or self.allowed * each:,} simulations is too "
            f"small for {self.question}{cause}: raise it to {float(f'{needed * each:.1g}'):,.0f} "
            "or more."
        )

    def simulate(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A toy for each row of `theta`, and which of them succeeded."""
        experiment = self.experiment
        self.require(len(theta))
        self._refuse_if_slow()
        self.left -= len(theta)
        x = simulate(experiment.simulator, theta, self.seed(), experiment.n)
        if isinstance(experiment.x, Events):
            x = with_shape(x if isinstance(x, Events) else from_dense(x), experiment.x.shape[2:])
        else:
            x = x.reshape(len(theta), *experiment.x.shape[1:])
        return x, ~failed_rows(x, experiment.statistic.accepts_missing())

    def batches(
        self, hypotheses: np.ndarray, counts: Sequence[int] | np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The toys that succeeded, a few at a time, with the hypothesis that each came from."""
        source = np.repeat(np.arange(len(hypotheses)), counts)
        self.require(len(source))
        width = max(self.experiment.width, hypotheses.shape[1])
        for rows in chunks(len(source), max(64, _VALUES_AT_ONCE // width)):
            x, succeeded = self.simulate(hypotheses[source[rows]])
            if succeeded.any():
                yield x[succeeded], source[rows][succeeded]

    def throw(
        self,
        ordering: Ordering,
        hypotheses: np.ndarray,
        counts: Sequence[int] | np.ndarray,
        weighted: bool = False,
    ) -> Distributions:
        """`counts[j]` toys at `hypotheses[j]`, which holds all parameters."""
        experiment, parts = self.experiment, []
        observed = float(ordering(experiment.summary)[0])
        if np.isnan(observed):
            raise InputError(f"The statistic is NaN on x, which {self.question} needs: fix it.")
        for x, source in self.batches(hypotheses, counts):
            values = ordering(observe(experiment.statistic, x).summary)
            values[experiment.equals(x)] = observed
            kept, logs = ~np.isnan(values), None
            if weighted:
                logs = np.stack([experiment.log_density(x, at[None])[kept] for at in hypotheses])
            parts.append(Distributions(observed, values[kept], source[kept], len(counts), logs))
        usable = sum(len(part.values) for part in parts)
        self.require_successes(usable, int(np.sum(counts)), hypotheses[0])
        pool = Distributions.join(parts)
        if weighted:
            _require_matching_likelihood(pool, 1 - usable / np.sum(counts))
        return pool

    def require_successes(self, usable: int, count: int, theta: np.ndarray) -> None:
        space = self.experiment.space
        where = dict(
            zip(space.interest, theta[space.columns(space.interest)].tolist(), strict=True)
        )
        problem = f"{count - usable:,} of {count:,} toys near {where} gave NaN or inf"
        if usable < count / 10:
            raise ToysFail(
                f"{problem}: fix the simulator or the statistic, or narrow the space.",
                self.spent * (self.experiment.n or 1),
            )
        if usable < 0.99 * count and not self._warned:
            log.warning(f"{problem}, so {self.question} is conditional on a toy's succeeding.")
            self._warned = True

    def _refuse_if_slow(self) -> None:
        seconds = time.perf_counter() - self._start
        whole = seconds * self.allowed / max(self.spent, 1)
        if self.experiment.budget is None and seconds > _PATIENCE and whole > _LONGEST:
            rows = self.allowed * (self.experiment.n or 1)
            raise InputError(
                f"The default budget of {rows:,} simulations could take {whole / 3600:.1f} hours "
                f"for {self.question}: give a budget, such as 30_000."
            )


def _require_matching_likelihood(pool: Distributions, failed: float) -> None:
    """The true likelihood gives each toy's own source the probability that it claims to."""
    assert pool.log_likelihoods is not None
    own = pool.source, np.arange(len(pool.source))
    matches = np.isfinite(pool.log_likelihoods[own]).all()
    if matches:
        chances = pool.raw_weights * pool.counts[:, None]
        surplus = chances[own] - (chances**2).sum(0)
        matches = (
            abs(surplus.mean()) < 6 * np.sqrt(surplus @ surplus) / len(surplus) + 0.003 + failed
        )
    if not matches:
        raise InputError(
            "log_likelihood does not describe what the simulator draws: it must be log p(x | θ), "
            "with every term that depends on θ. Fix it, or leave it out."
        )
