"""Which search each set gets, and what that costs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from lf2i_lightning.inference.inversion.covering import by_one_star, by_stars, completed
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
    search = _scores_of_any_shape(size)
    if size in (2, 3) or (size > 3 and _is_simple(statistic, slices)):
        search = (700 + 20 * size**2) * (1 if statistic.unimodal else 3)
    return len(slices) * (spread + 2 * draws + levels * search)


def find(survey: Survey, z: Tensor, seeds: Tensor) -> Pieces:
    """The sets at the level Φ(`z`), given a point `(rows, d)` likely to be in each."""
    region = survey.region
    region.spills[:] = False
    if region.dimensions == 0:
        return single_point(partial(region.margin, z), region.count)
    return {1: _on_a_line, 2: _in_few, 3: _in_few}.get(region.dimensions, _in_many)(
        survey, z, seeds
    )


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


def _in_few(survey: Survey, z: Tensor, seeds: Tensor) -> Pieces:
    """Two or three axes: stars where they can be trusted, and else cells."""
    region, slices = survey.region, survey.region.slices
    margin, witnesses = partial(region.margin, z), survey.witnesses(z, seeds)
    stepped = region.null.ragged or slices.rounded
    smooth = region.space.support is None and not stepped
    compact, trusted = Pieces.none(region.count, region.dimensions), torch.zeros(region.count) > 0
    # In two dimensions cells are cheap, and show each small hole of a support.
    if smooth or (region.dimensions == 3 and not stepped):
        compact, trusted = by_stars(margin, region.value, slices, witnesses, region.count)
        trusted &= smooth | ~region.spills.repeat_interleave(len(slices))
    parts = [(survey.rows, compact.only(trusted))]
    for rows in _batches(survey.rows[~trusted], _scores_of_any_shape(region.dimensions)):
        admits = restricted(region.admits, rows) if region.space.is_constrained else None
        own = restricted(partial(margin, unbroken=True), rows)
        parts.append((rows, regions(own, slices.volume, seeds[rows], smooth, admits)))
    left = witnesses[~trusted[witnesses.owner]]
    return completed(margin, region.value, slices, left, Pieces.gathered(parts, region.count))


def _in_many(survey: Survey, z: Tensor, seeds: Tensor) -> Pieces:
    """Four or more axes: nested sampling, unless one star or the estimator's draws will do."""
    region, slices = survey.region, survey.region.slices
    margin, witnesses = partial(region.margin, z), survey.witnesses(z, seeds)
    compact, sampled = Pieces.none(region.count, region.dimensions), survey.sampled_size(z)
    is_simple = _is_simple(region.statistic, slices) and not region.null.ragged
    trusted = sampled.isfinite() & is_simple
    if is_simple and region.statistic.unimodal:
        compact, trusted = by_one_star(margin, region.value, slices, witnesses, region.count)
    parts = [(survey.rows, compact.only(trusted))]
    for rows in _batches(survey.rows[~trusted], _scores_of_any_shape(region.dimensions)):
        found, more = nested_sampling(restricted(margin, rows), slices.volume, seeds[rows])
        witnesses += replace(more, owner=rows[more.owner])
        parts.append((rows, found))
    found = completed(margin, region.value, slices, witnesses, Pieces.gathered(parts, region.count))
    return replace(found, size=sampled.where(sampled.isfinite(), found.size))


def _is_simple(statistic: Statistic, slices: Slices) -> bool:
    """Whether the survey is sure to reach every mode, and sets have no sharp cuts."""
    is_cut = slices.space.support is not None or slices.space.is_constrained or slices.rounded
    return not is_cut and (statistic.unimodal or statistic.has_draws)


def _scores_of_any_shape(size: int) -> int:
    return {0: 1, 1: 130, 2: 4000, 3: 40_000}.get(size, 6000 * size)


def _batches(rows: Tensor, scores: int) -> Sequence[Tensor]:
    return rows.split(max(1, SCORES_PER_BATCH // scores)) if len(rows) else ()
