"""Which columns of x are independent given θ, as seen among rows that are neighbours in θ."""

import torch
from scipy.sparse.csgraph import connected_components
from scipy.stats import rankdata
from torch import Tensor

from lf2i_lightning.calibrators.emulated.emulators.cells import even_cells

GROUP = 12
# The rows that tell which columns are tied, and the standard errors by which they must.
_TELLING, _TIED = 12_000, 6


def neighbours(points: Tensor) -> Tensor:
    """Row numbers, `(groups, GROUP)`."""
    return even_cells(rankdata(points.numpy(), axis=0), GROUP)


def parts_of(x: Tensor, groups: Tensor) -> Tensor:
    """Each column's part. Tied values or sizes join two columns."""
    rows = x[groups[: _TELLING // GROUP]]
    ranks = torch.from_numpy(rankdata(rows.numpy(), axis=1)).float() - (GROUP + 1) / 2
    sizes = ranks.abs() - ranks.abs().mean(1, keepdim=True)
    features = torch.nn.functional.normalize(torch.cat([ranks, sizes], 2).flatten(0, 1), dim=0)
    width = rows.shape[2]
    ties = (features.T @ features).abs().view(2, width, 2, width).amax((0, 2))
    is_tied = ties * len(features) ** 0.5 > _TIED
    return torch.from_numpy(connected_components(is_tied.numpy())[1]).long()
