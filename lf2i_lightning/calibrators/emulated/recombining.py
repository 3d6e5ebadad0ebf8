"""More pairs from the same ones: the independent parts of x, swapped among neighbours in θ.

If x has n parts that are independent given θ, then K rows at one θ hold Kⁿ rows like them. T's law
over those is a U-statistic (Hoeffding 1948): only what is additive in the parts stays as noisy as
it was. That takes no model of x, be it censored, a mixture or an image.
"""

import torch
from scipy.sparse.csgraph import connected_components
from scipy.stats import rankdata
from torch import Tensor

from lf2i_lightning.calibrators.emulated.emulation import evaluate
from lf2i_lightning.calibrators.emulated.emulators.cells import even_cells
from lf2i_lightning.calibrators.emulated.law import Law
from lf2i_lightning.core.batching import in_chunks
from lf2i_lightning.statistics.summaries import rows_per_chunk

# The rows in a group, and the new ones that are drawn from them.
_GROUP, _DRAWS = 12, 192
# With fewer pairs or more axes, neighbours are too far apart. With more pairs, there is no need.
_PAIRS, _MOST_AXES = range(4000, 150_000), 2
# The rows that tell which columns are tied, and the standard errors by which they must.
_TELLING, _TIED = 12_000, 6


def sharpened(law: Law) -> Law:
    """`law` of T with recombined pairs as its guess, if real ones find nothing wrong in that."""
    problem = law.problem
    points = problem.points(problem.sample)
    is_dense = len(points) in _PAIRS and problem.dimensions <= _MOST_AXES
    if not (is_dense and problem.keeps_whole_rows) or (pairs := _recombined(law, points)) is None:
        return law
    guessed = Law(problem, points, problem.sample.value, Law(problem, *pairs).table())
    return guessed.shrunk() if guessed.move.is_chance else law


def _recombined(law: Law, points: Tensor) -> tuple[Tensor, Tensor] | None:
    """Points and T: of each group's draws, as many as they are worth, at even ranks."""
    problem, groups = law.problem, even_cells(rankdata(points.numpy(), axis=0), _GROUP)
    x, centres = problem.sample.summaries.x, problem.snapped(points[groups].mean(1))
    parts = _parts(x[groups[: _TELLING // _GROUP]])
    if len(parts[(x != x[0]).any(0)].unique()) < 2:
        return None

    def draw(rows: slice) -> Tensor:
        own = x[groups[rows]]
        sources = torch.randint(_GROUP, (len(own), _DRAWS, len(parts)))[..., parts]
        return evaluate(problem, "x", own.gather(1, sources), centres[rows])[0]

    chunk = rows_per_chunk(x.shape[1]) // _DRAWS
    values = in_chunks(draw, len(groups), chunk, "Recombining pairs").sort(1).values
    if not values.isfinite().all():
        return None
    at = centres.repeat_interleave(_DRAWS, 0)
    z = law.scores(at, law.regressed(at, values.flatten())).view_as(values).clamp(0, 2.5)
    worth = int((z.var() / z.mean(1).var()).nan_to_num().clamp(_GROUP, _DRAWS))
    ranks = ((torch.arange(worth) + torch.rand(len(values), 1)) * (_DRAWS / worth)).long()
    order = torch.randperm(ranks.numel())
    return centres[order // worth], values.gather(1, ranks.clamp(max=_DRAWS - 1)).flatten()[order]


def _parts(rows: Tensor) -> Tensor:
    """Each column's part, from `(groups, rows, columns)`. Tied values or sizes join two columns."""
    ranks = torch.from_numpy(rankdata(rows.numpy(), axis=1)).float() - (_GROUP + 1) / 2
    sizes = ranks.abs() - ranks.abs().mean(1, keepdim=True)
    features = torch.nn.functional.normalize(torch.cat([ranks, sizes], 2).flatten(0, 1), dim=0)
    width = rows.shape[2]
    ties = (features.T @ features).abs().view(2, width, 2, width).amax((0, 2))
    is_tied = ties * len(features) ** 0.5 > _TIED
    return torch.from_numpy(connected_components(is_tied.numpy())[1]).long()
