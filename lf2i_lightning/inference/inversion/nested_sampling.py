"""Sets of four or more parameters, by nested sampling (Skilling 2006) and no grid.

Each stage keeps the share fᵢ of live points with the lowest margins, until all are inside: the
set's size is Π fᵢ. Then a team of points for each limit is pushed outwards. All observations use
the same random numbers, so that none depends on another.
"""

import numpy as np
import torch
from torch import Tensor

from lf2i_lightning.core.designs import sobol
from lf2i_lightning.inference.inversion.search import (
    Objective,
    Pieces,
    Volume,
    Witnesses,
    are_enough,
    components,
    sparse,
)

_START, _LIVE_POINTS, _MOVES, _STAGES = 4096, 512, 4, 40
_TEAM, _PUSHES = 16, 90
_LINKED, _WITNESSES = 48, 256


def nested_sampling(margin: Objective, volume: Volume, seeds: Tensor) -> tuple[Pieces, Witnesses]:
    """`seeds` `(N, d)` are points likely to be inside, for a set that no live point finds.

    A set of several pieces gets no box, but its live and outermost points as witnesses.
    """
    count, dimensions = seeds.shape
    points, size = _shrink(margin, count, dimensions)
    lost = size == 0
    points[lost] = seeds[lost, None]
    rescued = lost & (margin(torch.arange(count), seeds[:, None])[:, 0] <= 0)
    rows = (~lost | rescued).nonzero()[:, 0]
    if not len(rows):
        return Pieces(size, rows, seeds[:0], seeds[:0]), Witnesses(rows, seeds[:0], size[:0])
    points = points[rows]
    tips = _push_out(margin, rows, points)
    lower, upper = tips.amin(1), tips.amax(1)
    size[rows] = (
        (upper - lower).prod(1).where(lost[rows], _sampled_size(margin, rows, points, size[rows]))
    )
    stretch = volume(points - 1e-6 * points, points + 1e-6 * (1 - points)) * 1e6**dimensions
    size[rows] *= stretch.mean(1)

    whole = _is_linked(margin, rows, points[:, :_LINKED])
    parted, points = rows[~whole], torch.cat([tips, points[:, :_WITNESSES]], 1)[~whole]
    values = margin(parted, points) if len(parted) else points[..., 0]
    found = Pieces(size, rows[whole], lower[whole], upper[whole])
    return found, Witnesses.among(parted, points, values)


def _shrink(margin: Objective, count: int, dimensions: int) -> tuple[Tensor, Tensor]:
    """Points `(count, live, d)` spread over each set, and its volume: zero if none was found."""
    random = torch.Generator().manual_seed(0)
    active, size = torch.arange(count), torch.ones(count, dtype=torch.float64)
    result = torch.zeros(count, _LIVE_POINTS, dimensions, dtype=torch.float64)
    points = torch.from_numpy(sobol(_START, dimensions, 0))[None]
    values, points = margin(active, points), points.expand(count, -1, -1)
    for _ in range(_STAGES):
        ranked, order = values.sort(1)
        bar = ranked[:, min(values.shape[1] // 3, _LIVE_POINTS) - 1, None].clamp(min=0)
        kept = (values <= bar).sum(1, keepdim=True)
        size[active] *= kept[:, 0] / values.shape[1]
        chosen = order.gather(
            1, torch.randperm(_LIVE_POINTS, generator=random) * kept // _LIVE_POINTS
        )
        values, points = values.gather(1, chosen), points.take_along_dim(chosen[..., None], 1)
        for _ in range(_MOVES):
            trials = _propose(points, random)
            tried = _in_cube(margin, active, trials)
            accepted = tried <= bar
            values, points = (
                tried.where(accepted, values),
                trials.where(accepted[..., None], points),
            )
        inside = bar[:, 0] == 0
        result[active[inside]] = points[inside]
        # Live points that have closed in on a minimum well above zero will never get there.
        stuck = ~inside & (bar[:, 0] - values.amin(1) < 0.02 * values.amin(1))
        size[active[stuck]] = 0
        active, values, points = (part[~inside & ~stuck] for part in (active, values, points))
        if not len(active):
            break
    size[active] = 0
    return result, size


def _sampled_size(margin: Objective, rows: Tensor, points: Tensor, rough: Tensor) -> Tensor:
    """By importance sampling around `points`, unless too few draws land inside to beat `rough`."""
    dimensions, centre = points.shape[2], points.mean(1, keepdim=True)
    covariance = 1.5 * (points - centre).mT @ (points - centre) / _LIVE_POINTS
    root = torch.linalg.cholesky(covariance + 1e-16 * torch.eye(dimensions))
    noise = torch.special.ndtri(torch.from_numpy(sobol(_START, dimensions, 1)))
    trials = centre + noise @ root.mT
    inside = _in_cube(margin, rows, trials) <= 0
    volumes = (noise.square().sum(1) / 2).exp() * (2 * np.pi) ** (dimensions / 2) * inside
    size = volumes.mean(1) * root.diagonal(dim1=1, dim2=2).prod(1)
    return size.where(are_enough(volumes), rough)


def _in_cube(margin: Objective, rows: Tensor, points: Tensor) -> Tensor:
    return sparse(margin, rows, points.clamp(0, 1), ((points >= 0) & (points <= 1)).all(2))


def _propose(points: Tensor, random: torch.Generator) -> Tensor:
    """Steps along the differences between members, which follow the set's own shape."""
    members = points.shape[-2]
    first, second = (torch.randperm(members, generator=random) for _ in range(2))
    length = 10 ** (-1.2 * torch.rand(members, 1, generator=random) ** 2)
    return points + length * (points[..., first, :] - points[..., second, :])


def _push_out(margin: Objective, rows: Tensor, points: Tensor) -> Tensor:
    """The points `(A, 2d, d)` at each limit."""
    random, dimensions = torch.Generator().manual_seed(1), points.shape[2]
    ways = torch.cat([-torch.eye(dimensions), torch.eye(dimensions)]).double()
    leaders = (points @ ways.T).mT.topk(_TEAM).indices
    teams = points[torch.arange(len(points))[:, None, None], leaders]
    for push in range(_PUSHES):
        reach = (teams * ways[:, None]).sum(3)
        # A little free noise keeps a team from flattening into fewer dimensions.
        noise = torch.randn(teams.shape[1:], generator=random) * 10 ** (
            -1 - 2 * torch.rand(_TEAM, 1, generator=random)
        )
        extent = (teams.amax((1, 2), keepdim=True) - teams.amin((1, 2), keepdim=True)) + 1e-4
        trials = (_propose(teams, random) + noise * extent * 0.93**push).clamp(0, 1)
        tried = (trials * ways[:, None]).sum(3)
        hopeful = (tried >= reach.amin(2, keepdim=True)).flatten(1)
        inside = sparse(margin, rows, trials.flatten(1, 2), hopeful).reshape(reach.shape) <= 0
        tried = tried.masked_fill(~inside, -torch.inf)
        best = torch.cat([reach, tried], 2).topk(_TEAM).indices
        teams = torch.cat([teams, trials], 2).take_along_dim(best[..., None], 2)
    return teams[:, :, 0]


def _is_linked(margin: Objective, rows: Tensor, points: Tensor) -> Tensor:
    """Whether each row's points are one piece. Two are linked if their midpoint is inside."""
    first, second = torch.triu_indices(_LINKED, _LINKED, 1)
    owner, pair = (margin(rows, (points[:, first] + points[:, second]) / 2) <= 0).nonzero().T
    ends = (owner * _LINKED + end[pair] for end in (first, second))
    piece = components(len(rows) * _LINKED, *ends)[0].view(len(rows), -1)
    return (piece == piece[:, :1]).all(1)
