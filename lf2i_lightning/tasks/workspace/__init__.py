"""A HistFactory workspace in pyhf's JSON, as a task."""

from pathlib import Path
from typing import Any

import numpy as np

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space
from lf2i_lightning.priors import Normal
from lf2i_lightning.tasks.base import Task
from lf2i_lightning.tasks.workspace.asymptotics import Asymptotics
from lf2i_lightning.tasks.workspace.likelihood import Likelihood
from lf2i_lightning.tasks.workspace.reading import read_workspace


class WorkspaceTask(Task):
    """The workspace at `path`, with the signal of `patch`: a JSON patch, or a patch set from
    which `signal` chooses by name or by values.

    The parameter of interest is that of `measurement`, by default the first. It ranges from 0 to
    `upper`, by default twice the largest asymptotic limit, whatever bounds the file gives it.
    """

    log_likelihood: Likelihood

    def __init__(
        self,
        path: str | Path | None,
        patch: str | Path | None = None,
        signal: Any = None,
        measurement: str | None = None,
        upper: float | None = None,
    ) -> None:
        if path is None:
            raise InputError(
                "Name the workspace, as in task.path=BkgOnly.json task.patch=sig.json."
            )
        workspace = read_workspace(path, patch, signal, measurement)
        self.observation, self.point = workspace.data, workspace.point
        self.log_likelihood = likelihood = Likelihood(workspace.model)
        self.asymptotics = Asymptotics(likelihood, workspace.data)
        if upper is None:
            upper = float(f"{2 * self.asymptotics.upper_limits(0.95).max():.2g}")
        config, profiler = workspace.model.config, likelihood.profiler
        names = config.par_names
        bounds = {names[i]: (profiler.lower[i], profiler.upper[i]) for i in likelihood.places}
        self.space = Space(bounds | {config.poi_name: (0, upper)}, [config.poi_name])
        self.columns = [
            *(
                f"{name}[{i}]"
                for name in config.channels
                for i in range(config.channel_nbins[name])
            ),
            *(f"auxiliary {names[i]}" for i in profiler.constraints.parameters),
        ]
        # For a learned statistic: the signal evenly, and the nuisances about their fit.
        best = likelihood.fit(workspace.data[None], None)
        if self.space.nuisances:
            errors = 1.5 * profiler.errors(likelihood.whole(best)[0])[likelihood.places]
            self.prior = Normal(
                best[0, 1:].tolist(), errors[1:].tolist(), False, self.space.nuisances
            )

    def draw(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.log_likelihood.draw(theta, rng)
