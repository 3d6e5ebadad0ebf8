"""More pairs from the same ones: the independent parts of x, swapped among neighbours in θ.

If x has n parts that are independent given θ, then K rows at one θ hold Kⁿ rows like them. T's law
over those is a U-statistic (Hoeffding 1948): only what is additive in the parts stays as noisy as
it was. That takes no model of x, be it censored, a mixture or an image.
"""

import torch
from torch import Tensor

from lf2i_lightning.calibrators.emulated.emulators.parts import GROUP, neighbours, parts_of
from lf2i_lightning.calibrators.emulated.evaluation import evaluate
from lf2i_lightning.calibrators.emulated.law import Law
from lf2i_lightning.calibrators.nulls.quantiles import QuantileTable
from lf2i_lightning.core.batching import in_chunks
from lf2i_lightning.statistics.summaries import rows_per_chunk

# New rows from each group.
_DRAWS = 192
# With more axes, neighbours are too far apart. With more pairs, there is no need.
_MOST_AXES, _MOST_PAIRS = 2, 150_000


def recombined(direct: Law) -> QuantileTable | None:
    """T's law, regressed on each group's draws: as many as they are worth, at even ranks.

    `direct` is its law from the pairs alone.
    """
    problem = direct.problem
    if len(problem.sample) > _MOST_PAIRS or problem.dimensions > _MOST_AXES:
        return None
    if problem.spare or problem.space.support is not None:
        return None
    points = problem.points(problem.sample)
    groups = neighbours(points)
    x, centres = problem.sample.summaries.x, problem.snapped(points[groups].mean(1))
    parts = parts_of(x, groups)
    if len(parts[(x != x[0]).any(0)].unique()) < 2:
        return None

    def draw(rows: slice) -> Tensor:
        own = x[groups[rows]]
        sources = torch.randint(GROUP, (len(own), _DRAWS, len(parts)))[..., parts]
        return evaluate(problem, "x", own.gather(1, sources), centres[rows])[0]

    chunk = rows_per_chunk(x.shape[1]) // _DRAWS
    values = in_chunks(draw, len(groups), chunk, "Recombining pairs").sort(1).values
    if not values.isfinite().all():
        return None
    at = centres.repeat_interleave(_DRAWS, 0)
    z = direct.scores(at, direct.regressed(at, values.flatten())).view_as(values).clamp(0, 2.5)
    worth = int((z.var() / z.mean(1).var()).nan_to_num().clamp(GROUP, _DRAWS))
    ranks = ((torch.arange(worth) + torch.rand(len(values), 1)) * (_DRAWS / worth)).long()
    order = torch.randperm(ranks.numel())
    kept = values.gather(1, ranks.clamp(max=_DRAWS - 1)).flatten()
    return Law(problem, centres[order // worth], kept[order]).table()
