"""A command's measurement: what its config asks, checked before any long work, and the answers."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lf2i_lightning.app.stages import Stages
from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.events import Events
from lf2i_lightning.core.levels import as_level
from lf2i_lightning.core.space import Space
from lf2i_lightning.inference.measurement import Measurement, measure
from lf2i_lightning.inference.procedure import Procedure
from lf2i_lightning.report.canvas import require_drawable
from lf2i_lightning.report.measurement.findings import Findings
from lf2i_lightning.simulation.loading import NamedFunction
from lf2i_lightning.simulation.simulator import Simulator
from lf2i_lightning.tasks.base import Task
from lf2i_lightning.tasks.workspace import WorkspaceTask
from lf2i_lightning.tasks.workspace.asymptotics import Asymptotics
from lf2i_lightning.tasks.workspace.likelihood import Likelihood


@dataclass(frozen=True)
class Questions:
    """conf/measurement/limit.yaml explains each field."""

    observation: Any
    background: float | None
    level: float
    set_level: float | None
    scan: str | None
    log_likelihood: Any
    budget: int | None
    labels: Mapping[str, str]
    point: Mapping[str, Any]


class Plan:
    """`sizes` are those of the datasets that the run is for."""

    def __init__(
        self, node: Any, task: Task, simulator: Simulator, seed: int, sizes: Sequence[int] | None
    ) -> None:
        try:
            self.asked = asked = Questions(**node)
        except TypeError:
            raise InputError(
                "Choose measurement=limit or measurement=interval, whose keys are "
                f"{', '.join(Questions.__annotations__)}."
            ) from None
        self.task, self.space = task, task.space
        self.x = task.observation if asked.observation is None else asked.observation
        if self.x is None:
            raise InputError("Give the data to measure, as in 'measurement.observation=[93,81]'.")
        likelihood = asked.log_likelihood
        self.options: dict[str, Any] = {
            "simulator": simulator,
            "log_likelihood": NamedFunction(likelihood) if likelihood else task.log_likelihood,
            "budget": asked.budget,
            "seed": seed,
        }
        for key in ("labels", "point"):
            if not isinstance(node[key], Mapping):
                raise InputError(f"measurement.{key} must map names to values; got {node[key]!r}.")
        for label in asked.labels.values():
            require_drawable(str(label))
        for level in {asked.level, asked.set_level or asked.level}:
            as_level(level)
        _require_answerable(asked, self.space.of_interest)
        self._tried = self._measurement(lambda x, theta: theta[:, 0]).experiment
        if (self._tried.n or 1) not in (sizes or [1]):
            raise InputError(
                f"The data to measure are {self._tried.n or 1} observations, and the run is for "
                f"{list(sizes or [1])}: make measurement.observation and data.n agree."
            )

    def inputs(self) -> list[Any]:
        """What the answers depend on that the config only names."""
        likelihood = self.options["log_likelihood"]
        if isinstance(likelihood, Likelihood):
            return [self._tried.x, json.dumps(likelihood.model.spec)]
        x = self._tried.x
        return [x.flat() if isinstance(x, Events) else x, getattr(likelihood, "source", b"")]

    def carry_out(self, statistic: Any, stages: Stages) -> Findings:
        """With a statistic or a procedure. A question with no answer doesn't stop the others."""
        asked, measurement = self.asked, self._measurement(statistic)
        findings = Findings(
            self.space,
            point={**getattr(self.task, "point", {}), **asked.point},
            labels={str(name): str(label) for name, label in asked.labels.items()},
        )
        for name, question in self._questions(measurement).items():
            stages.begin("measurement", f"Throwing toys for the {name.replace('_', ' ')}")
            try:
                setattr(findings, name, question())
            except InputError as error:
                findings.problems.append(str(error))
        if isinstance(self.task, WorkspaceTask) and asked.background == 0:
            asymptotics = Asymptotics(self.task.log_likelihood, measurement.experiment.x.ravel())
            findings.asymptotic_limits = asymptotics.upper_limits(asked.level)
            findings.asymptotic_sigma = asymptotics.significance()
        return findings

    def _measurement(self, statistic: Any) -> Measurement:
        if isinstance(statistic, Procedure):
            return statistic.measure(self.x, **self.options)
        return measure(statistic, self.space, self.x, **self.options)

    def _questions(self, measurement: Measurement) -> dict[str, Callable[[], Any]]:
        asked = self.asked
        questions: dict[str, Callable[[], Any]] = {}
        level, null, scan = asked.set_level, asked.background, asked.scan
        if null is not None and scan is None:
            questions["upper_limit"] = lambda: measurement.upper_limit(asked.level, null)
            questions["significance"] = lambda: measurement.significance([null])
        elif scan is not None:
            questions["significance"] = lambda: measurement.global_significance([null], scan)
        if level is not None:
            questions["confidence_set"] = lambda: measurement.confidence_set(level)
        return questions | {"goodness_of_fit": measurement.goodness_of_fit}


def _require_answerable(asked: Questions, space: Space) -> None:
    names = list(space.names)
    strengths = [name for name in names if name != asked.scan]
    if asked.set_level is not None and (len(names) > 2 or space.categories):
        raise InputError(
            "A measurement's set is for one or two continuous parameters of interest: of "
            f"{names}, choose with task.interest, or set measurement.set_level=null."
        )
    if asked.scan is not None and (
        asked.background is None or strengths == names or len(names) != 2
    ):
        raise InputError(
            "measurement.scan goes with measurement=limit, and names one of two parameters of "
            f"interest; got {asked.scan!r} and {names}."
        )
    if asked.background is None:
        return
    if len(strengths) != 1 or space.categories or strengths[0] in space.periodic:
        raise InputError(
            f"A limit is on one ordered parameter of interest; got {strengths}: choose with "
            "task.interest, name a mass as measurement.scan, or use measurement=interval."
        )
    lower, upper = np.array([space.lower, space.upper])[:, space.names.index(strengths[0])]
    if not isinstance(asked.background, int | float) or not lower <= asked.background < upper:
        raise InputError(
            f"measurement.background is the value of {strengths[0]} with no signal, from {lower:g} "
            f"to below {upper:g}; got {asked.background!r}. With none, use measurement=interval."
        )
