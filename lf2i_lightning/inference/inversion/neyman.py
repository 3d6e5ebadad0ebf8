"""From searches in each stratum's cube to sets in physical units."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from lf2i_lightning.core.space import Space
from lf2i_lightning.inference.inversion.acceptance import HUGE, AcceptanceRegion
from lf2i_lightning.inference.inversion.best_fit import minimise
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

    def add(
        self, rows: np.ndarray, strata: Sequence[AcceptanceRegion], atypical: np.ndarray
    ) -> None:
        """Search for the observations `rows`, in one stratum for each combination of categories."""
        seeds, estimate, usable = self._estimates(strata, len(rows))
        self.estimate[rows[usable]] = estimate[usable]
        self.size[:, rows[usable]] = 0
        atypical = atypical[usable]
        if self.space.support is not None:  # the truth may well lie beyond the labels
            atypical |= self.space.support.is_lonely(self.space.to_unit(estimate[usable]))
        self.bits[:, rows[usable]] = BITS["atypical"] * atypical
        for i, level in enumerate(self.levels):
            for stratum, seed in zip(strata, seeds, strict=True):
                found = stratum.search(torch.tensor(ndtri(level)), seed)
                self.size[i, rows] += found.size.numpy()
                kept = usable[found.owner.numpy()]
                owner = found.owner.numpy()[kept]
                unit = torch.stack([found.lower, found.upper], 1)[kept]
                boxes = stratum.theta(unit).numpy()
                touches = ((unit == 0) | (unit == 1)).flatten(1).any(1) | stratum.spills[owner]
                self.bits[i, rows[owner[touches.numpy()]]] |= BITS["at_edge"]
                self.pieces[i].append((rows[owner], boxes))

    def sets(self, undercovers: bool) -> list[ConfidenceSets]:
        results = []
        for level, size, bits, pieces in zip(
            self.levels, self.size, self.bits, self.pieces, strict=True
        ):
            owner, boxes = (np.concatenate(parts) for parts in zip(*pieces, strict=True))
            empty = (np.bincount(owner, minlength=len(size)) == 0) & (bits & BITS["invalid"] == 0)
            bits = bits | BITS["empty"] * empty | BITS["undercovers"] * undercovers
            order = np.argsort(owner, kind="stable")
            results.append(
                ConfidenceSets(
                    self.space, level, size, self.estimate, bits, owner[order], boxes[order]
                )
            )
        return results

    def _estimates(
        self, strata: Sequence[AcceptanceRegion], count: int
    ) -> tuple[list[Tensor], np.ndarray, np.ndarray]:
        """Each stratum's seeds, the point estimates, and which rows have a finite statistic."""
        first = strata[0]
        own = None if len(strata) > 1 else first.statistic.estimate(first.summary)
        if own is not None:
            estimate = own.double().numpy().clip(self.space.lower, self.space.upper)
            seed = torch.from_numpy(self.space.to_cube(estimate)).nan_to_num(0.5)
            value = first.value(torch.arange(count), seed[:, None])[:, 0]
            return [seed], estimate, (value < HUGE).numpy()
        minima = [minimise(each.value, count, len(each.columns)) for each in strata]
        value, best = torch.stack([value for _, value in minima]).min(0)
        thetas = torch.stack([each.theta(at) for each, (at, _) in zip(strata, minima, strict=True)])
        estimate = thetas[best, torch.arange(count)].numpy()
        return [at for at, _ in minima], estimate, (value < HUGE).numpy()
