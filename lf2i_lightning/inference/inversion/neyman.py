"""From searches in each stratum's cube to sets in physical units."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from lf2i_lightning.core.space import Space
from lf2i_lightning.inference.inversion.acceptance import HUGE, AcceptanceRegion
from lf2i_lightning.inference.inversion.finding import find
from lf2i_lightning.inference.inversion.survey import Survey
from lf2i_lightning.inference.sets import BITS, ConfidenceSets


class NeymanInversion:
    """Collects the sets of `count` observations at `levels`, a batch at a time."""

    def __init__(self, space: Space, count: int, levels: Sequence[float]) -> None:
        self.space, self.levels = space, levels
        self.estimate = np.full((count, len(space.names)), np.nan)
        self.size = np.full((len(levels), count), np.nan)
        self.bits = np.full((len(levels), count), BITS["invalid"])
        nothing = (np.zeros(0, np.int64), np.zeros((0, 2, len(space.names))))
        self.pieces = [[nothing] for _ in levels]
        self.scores = 0
        self._counts = {*space.integer, *space.categories} == set(space.names)

    def add(
        self, rows: np.ndarray, strata: Sequence[AcceptanceRegion], atypical: np.ndarray
    ) -> None:
        """Search for the observations `rows`, in one stratum for each combination of categories."""
        surveys = [Survey(stratum) for stratum in strata]
        seeds, estimate, usable = self._estimates(surveys, len(rows))
        self.estimate[rows[usable]] = estimate[usable]
        self.size[:, rows[usable]] = 0
        atypical = atypical[usable]
        if self.space.support is not None:  # the truth may well lie beyond the labels
            atypical |= self.space.support.is_lonely(self.space.to_unit(estimate[usable]))
        self.bits[:, rows[usable]] = BITS["atypical"] * atypical
        for i, level in enumerate(self.levels):
            for survey, seed in zip(surveys, seeds, strict=True):
                region, slices = survey.region, survey.region.slices
                found = find(survey, torch.tensor(ndtri(level)), seed)
                found = found.only(torch.from_numpy(usable.repeat(len(slices))))
                size = found.size.view(len(rows), -1).sum(1).numpy()
                self.size[i, rows] += size.round() if self._counts else size
                own = found.owner // len(slices)
                at_edge = own[slices.touches(found) | region.spills[own]]
                self.bits[i, rows[at_edge.numpy()]] |= BITS["at_edge"]
                owner, boxes = slices.joined(found)
                self.pieces[i].append((rows[owner], boxes))
        self.scores += sum(stratum.scores for stratum in strata)

    def sets(self, undercovers: bool) -> list[ConfidenceSets]:
        results = []
        for level, size, bits, pieces in zip(
            self.levels, self.size, self.bits, self.pieces, strict=True
        ):
            owner, boxes = (np.concatenate(parts) for parts in zip(*pieces, strict=True))
            empty = (np.bincount(owner, minlength=len(size)) == 0) & (bits & BITS["invalid"] == 0)
            bits = bits | BITS["empty"] * empty | BITS["undercovers"] * undercovers
            order = np.argsort(owner, kind="stable")
            found = size, self.estimate, bits, owner[order], boxes[order]
            results.append(ConfidenceSets(self.space, level, *found, scores=self.scores))
        return results

    def _estimates(
        self, surveys: Sequence[Survey], count: int
    ) -> tuple[list[Tensor], np.ndarray, np.ndarray]:
        """Each stratum's seeds, the point estimates, and which rows have a finite statistic."""
        space, first = self.space, surveys[0].region
        own = None if len(surveys) > 1 else first.statistic.estimate(first.summary)
        if own is not None:
            estimate = own.double().numpy().clip(space.lower, space.upper)
            whole = space.columns(space.integer)
            estimate[:, whole] = estimate[:, whole].round()
            known = ~np.isnan(estimate).any(1)
            estimate[known] = space.nearest(estimate[known])
            seed = first.slices.points(estimate).nan_to_num(0.5)
            seed = seed.repeat_interleave(len(first.slices), 0)
            value = first.value(surveys[0].rows, seed[:, None]).view(count, -1).amin(1)
            return [seed], estimate, (value < HUGE).numpy()
        minima = [survey.best_fit() for survey in surveys]
        value, best = torch.cat([value.view(count, -1) for _, value in minima], 1).min(1)
        thetas = [
            survey.region.theta(survey.rows, at[:, None]).reshape(count, -1, len(space.names))
            for survey, (at, _) in zip(surveys, minima, strict=True)
        ]
        estimate = np.concatenate(thetas, 1)[np.arange(count), best.numpy()]
        return [at for at, _ in minima], estimate, (value < HUGE).numpy()
