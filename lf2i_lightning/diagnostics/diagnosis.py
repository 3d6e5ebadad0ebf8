"""Every diagnostic of a procedure, on pairs that nothing was fitted to."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.levels import as_level
from lf2i_lightning.core.pairs import Pairs
from lf2i_lightning.core.seeds import stream
from lf2i_lightning.core.shapes import as_observed
from lf2i_lightning.diagnostics import methods as known
from lf2i_lightning.diagnostics.comparison import Comparison
from lf2i_lightning.diagnostics.costs import affordable_rows
from lf2i_lightning.diagnostics.efficiency import remedies
from lf2i_lightning.diagnostics.health import Health, Losses, estimates_of
from lf2i_lightning.diagnostics.layout import Layout
from lf2i_lightning.diagnostics.methods import Method
from lf2i_lightning.diagnostics.posteriors import can_sample
from lf2i_lightning.inference.procedure import Procedure
from lf2i_lightning.protocols import HasDensity, HasMoments
from lf2i_lightning.statistics.posterior import Posterior
from lf2i_lightning.statistics.waldo import Waldo

_MIN_HEALTH_ROWS, _MAX_HEALTH_ROWS = 1_000, 5_000


@dataclass(frozen=True)
class Diagnosis:
    """`statistic` and `p_value` are at the true θ, for valid spread pairs inside the space."""

    procedure: Procedure
    pairs: Pairs
    levels: list[float]
    layout: Layout
    methods: dict[str, Method]
    health: Health
    #: Which pairs' x is free of NaN and inf. The others count as not covered.
    valid: np.ndarray
    statistic: np.ndarray
    p_value: np.ndarray

    @property
    def level(self) -> float:
        """The level of figures that show just one."""
        return known.headline_level(self.levels)

    def metrics(self) -> dict[str, Any]:
        """Strict JSON, with None for what could not be measured. `docs/results.md` lists it."""
        layout, ours = self.layout, self.methods[known.OURS]
        groups = self._groups(ours, self.level)
        return _as_json(
            {
                "verdict": self.procedure.verdict,
                "check": self.procedure.check.as_dict(),
                "levels": {str(level): ours.figures_at(level) for level in self.levels},
                "groups": {name: {**group, "level": self.level} for name, group in groups.items()},
                "health": self.health.as_dict(),
                "diagnostic_pairs": {
                    "spread": layout.spread.sum(),
                    "at_fixed_points": (~layout.spread).sum(),
                    "invalid": (~self.valid).sum(),
                    "outside_space": (~layout.space.holds(layout.theta)).sum(),
                },
                "learned_bounds": self._learned_bounds(),
                "interest": layout.space.interest,
                "variables": {name: one.as_dict() for name, one in layout.variables.items()},
                "fixed_points": dict(zip(layout.space.names, layout.points.T, strict=True)),
                "methods": {name: self._details(one) for name, one in self.methods.items()},
            }
        )

    def _learned_bounds(self) -> dict[str, Any]:
        space = self.layout.space
        names = [name for name in space.names if space.support and name not in space.categories]
        return {name: space.bounds[name] for name in names}

    def _groups(self, method: Method, level: float) -> dict[str, Any]:
        local = method.coverage[level]
        return {name: local.within(mask).as_dict() for name, mask in self.pairs.groups.items()}

    def _details(self, method: Method) -> dict[str, Any]:
        levels = {
            str(level): {
                **method.figures_at(level),
                "groups": self._groups(method, level),
                "fixed_points": method.coverage[level].at_fixed_points().as_dict(),
                "curves": method.curves_at(level),
            }
            for level in self.levels
        }
        return {"description": method.description, "levels": levels}


def diagnose(
    procedure: Procedure,
    pairs: Pairs,
    levels: Sequence[float],
    *,
    alternatives: Mapping[str, Procedure] | None = None,
    seed: int = 0,
    validation: Pairs | None = None,
    losses: Losses | None = None,
    sets: int | None = None,
) -> Diagnosis:
    """Score our sets, the `alternatives`, and the uncalibrated sets that the estimator offers.

    `validation` holds held-out pairs from the training prior, for the estimator's health. `sets`
    is how many observations get their sets measured; by default, as many as are quick.
    """
    levels, space = sorted({as_level(level) for level in levels}), procedure.space
    if not levels or not len(pairs):
        raise InputError("Diagnostics need at least one level and one labelled pair.")
    if taken := set(alternatives or {}) & {known.OURS, known.CREDIBLE}:
        raise InputError(f"The names {sorted(taken)} are taken: give the alternatives others.")
    x = as_observed(pairs.x, procedure.shapes, procedure.columns)
    groups = {str(name): np.asarray(mask, bool) for name, mask in pairs.groups.items()}
    pairs = Pairs(space.as_theta(pairs.theta), x, groups)
    comparison = Comparison(procedure, pairs, levels, seed, sets)

    procedures = {known.OURS: procedure, **(alternatives or {})}
    descriptions = dict.fromkeys(procedures, "an alternative procedure")
    descriptions[known.OURS] = known.DESCRIPTIONS[known.OURS]
    for name, uncalibrated in _uncalibrated(procedure).items():
        procedures.setdefault(name, uncalibrated)
        descriptions.setdefault(name, known.DESCRIPTIONS[name])
    methods = {
        name: comparison.of_procedure(one, descriptions[name]) for name, one in procedures.items()
    }

    estimator, mass_outside, estimates = procedure.estimator, None, {}
    advice: list[str] = []
    is_marginal = set(getattr(estimator, "space", space).interest) == set(space.interest)
    if isinstance(estimator, HasDensity) and can_sample(estimator) and is_marginal:
        methods[known.CREDIBLE], mass_outside = comparison.of_posterior(Posterior(estimator, space))
    if isinstance(estimator, HasMoments):
        held_out = pairs.take(comparison.usable) if validation is None else validation
        rows = affordable_rows(space, getattr(estimator, "summary_cost", 1.0))
        rows = min(max(rows, _MIN_HEALTH_ROWS), _MAX_HEALTH_ROWS)
        chosen = np.random.default_rng(stream(seed, "health")).permutation(len(held_out))[:rows]
        held_out = held_out.take(np.sort(chosen))
        estimates = estimates_of(estimator, space, held_out)
        if validation is not None:
            advice = remedies(procedure.test_statistic, space, held_out, estimates, losses or {})
    health = Health(estimates, validation is not None, mass_outside, losses or {}, advice)
    by_pair = comparison.valid, *comparison.at_truth(procedure)
    return Diagnosis(procedure, pairs, levels, comparison.layout, methods, health, *by_pair)


def _uncalibrated(procedure: Procedure) -> dict[str, Procedure]:
    """What the statistic and the estimator would give with a χ² cut-off."""
    statistic, space = procedure.test_statistic, procedure.space
    if space.of_interest.categories:
        return {}
    if isinstance(statistic, Waldo):
        return {known.PREDICTION_AND_CHI_SQUARED: procedure.with_chi_squared()}
    found = (
        {known.CHI_SQUARED: procedure.with_chi_squared()} if statistic.chi_squared_factor else {}
    )
    if isinstance(procedure.estimator, HasMoments):
        found[known.PREDICTION] = procedure.with_chi_squared(Waldo(procedure.estimator, space))
    return found


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
