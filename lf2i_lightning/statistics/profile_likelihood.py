"""The profile likelihood ratio of a HistFactory workspace, which needs no estimator."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.protocols import Statistic
from lf2i_lightning.tasks.workspace import WorkspaceTask


class ProfileLikelihood(Statistic):
    """T = −2 log [L(μ, ν̂_μ) / L(μ̂, ν̂)] with μ̂ ≥ 0: t̃_μ of Cowan et al., arXiv:1007.1727.

    The summary is −log L at the best fit, μ̂, and x.
    """

    chi_squared_factor = 1.0

    def __init__(self, task: Any) -> None:
        if not isinstance(task, WorkspaceTask):
            raise InputError("statistic=profile_likelihood is for task=workspace: choose another.")
        self.task, self._profiler = task, task.log_likelihood.profiler
        self.score_cost = self.summary_cost = 30 + self._profiler.rates.size / 150

    def summarize(self, x: Tensor) -> Tensor:
        theta, loss = self._profiler.fit(x.numpy())
        return torch.from_numpy(np.column_stack([loss, theta[:, self._profiler.poi], x.numpy()]))

    def score(self, summary: Tensor, theta: Tensor) -> Tensor:
        grid = torch.broadcast_shapes(summary.shape[:2], theta.shape[:2])
        rows, mu = (part.expand(*grid, -1).flatten(0, 1).numpy() for part in (summary, theta))
        loss = self._profiler.fit(rows[:, 2:], mu[:, 0])[1]
        return torch.from_numpy(2 * (loss - rows[:, 0]).clip(0)).reshape(grid)

    def estimate(self, summary: Tensor) -> Tensor:
        return summary[:, 1:2]
