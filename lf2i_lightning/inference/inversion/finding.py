"""Which search each set gets, and what that costs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from lf2i_lightning.inference.inversion.covering import by_stars, completed
from lf2i_lightning.inference.inversion.intervals import intervals
from lf2i_lightning.inference.inversion.nested_sampling import nested_sampling
from lf2i_lightning.inference.inversion.regions import regions
from lf2i_lightning.inference.inversion.search import Pieces, restricted, single_point
from lf2i_lightning.inference.inversion.slices import Slices
from lf2i_lightning.inference.inversion.survey import Survey, surveyed
from lf2i_lightning.protocols import Statistic

SCORES_PER_BATCH = 500_000


def scores_per_set(statistic: Statistic, slices: Slices, levels: int = 1) -> int:
    """Roughly how often the statistic is evaluated, for one observation in one stratum."""
    size, (spread, draws, _) = len(slices.searched), surveyed(statistic, slices)
    search = {2: 2500, 3: 5000}.get(size, _scores_of_any_shape(size))
    return len(slices) * (spread + 2 * draws + levels * search)


def find(survey: Survey, z: Tensor, seeds: Tensor) -> Pieces:
    """The sets at the level Φ(`z`), given a point `(rows, d)` likely to be in each."""
    region = survey.region
    region.spills[:] = False
    if region.dimensions == 0:
        return single_point(partial(region.margin, z), region.count)
    return (_joint if region.dimensions > 1 else _on_a_line)(survey, z, seeds)


def _on_a_line(survey: Survey, z: Tensor, seeds: Tensor) -> Pieces:
    region, parts = survey.region, []
    margin, slices = partial(region.margin, z), region.slices
    stepped = slices.rounded or region.space.is_constrained
    for chosen, nodes in survey.lines:
        for part in _batches(torch.arange(len(chosen)), nodes.shape[1]):
            rows, own = chosen[part], nodes[part] if len(nodes) > 1 else nodes
            found = intervals(restricted(margin, rows), slices.volume, seeds[rows], own, stepped)
            parts.append((rows, found))
    return Pieces.gathered(parts, region.count)


def _joint(survey: Survey, z: Tensor, seeds: Tensor) -> Pieces:
    region, parts = survey.region, []
    margin, slices, size = partial(region.margin, z), region.slices, region.dimensions
    smooth = region.space.support is None and not (region.null.ragged or slices.rounded)
    witnesses, left = survey.witnesses(z, seeds), torch.ones(region.count, dtype=torch.bool)
    # In two dimensions cells are cheap, and show each small hole of a support.
    if (size == 2 and smooth) or (size == 3 and not (region.null.ragged or slices.rounded)):
        compact, trusted = by_stars(margin, region.value, slices, witnesses, region.count)
        trusted &= smooth | ~region.spills.repeat_interleave(len(slices))
        parts.append((survey.rows, compact.only(trusted)))
        witnesses, left = witnesses[~trusted[witnesses.owner]], ~trusted
    for rows in _batches(survey.rows[left], _scores_of_any_shape(size)):
        if size > 3:
            own = restricted(margin, rows)
            found, more = nested_sampling(own, slices.volume, seeds[rows], survey.guide(rows))
            witnesses += replace(more, owner=rows[more.owner])
        else:
            admits = restricted(region.admits, rows) if region.space.is_constrained else None
            own = restricted(partial(margin, unbroken=True), rows)
            found = regions(own, slices.volume, seeds[rows], smooth, admits)
        parts.append((rows, found))
    return completed(margin, region.value, slices, witnesses, Pieces.gathered(parts, region.count))


def _scores_of_any_shape(size: int) -> int:
    return {0: 1, 1: 130, 2: 4000, 3: 40_000}.get(size, 6000 * size)


def _batches(rows: Tensor, scores: int) -> Sequence[Tensor]:
    return rows.split(max(1, SCORES_PER_BATCH // scores)) if len(rows) else ()
