"""Coverage over two variables: Σ wᵢ 1{θᵢ ∈ R(xᵢ)} / Σ wᵢ, for Gaussian kernel weights w.

Its error is binomial, in the effective count (Σ w)² / Σ w².
"""

from dataclasses import dataclass

import numpy as np

from lf2i_lightning.diagnostics.coverage import LocalCoverage
from lf2i_lightning.diagnostics.tally import Tally
from lf2i_lightning.diagnostics.variables import Variable

_PIXELS = 40
# The kernel is as narrow as leaves about this many pairs under it, where they typically lie.
_PAIRS_UNDER_KERNEL = 300
_MIN_PAIRS = 5


@dataclass(frozen=True)
class CoverageMap:
    """`tally` is `(pixels of the first, pixels of the second)`, with effective counts.

    Those are zero where there are too few pairs to tell.
    """

    edges: tuple[np.ndarray, np.ndarray]
    tally: Tally


def coverage_map(local: LocalCoverage, first: str, second: str) -> CoverageMap:
    variables = [local.layout.variables[name] for name in (first, second)]
    (edges_0, pixels_0), (edges_1, pixels_1) = map(_pixels, variables)
    shape = len(edges_0) - 1, len(edges_1) - 1
    known = local.scored & (pixels_0 >= 0) & (pixels_1 >= 0)
    part = np.where(known, pixels_0 * shape[1] + pixels_1, -1)
    binned = Tally.by(part, shape[0] * shape[1], local.covered)
    hits, count = binned.hits.reshape(shape), binned.count.reshape(shape)

    smooth = [not variable.discrete for variable in variables]
    pairs_per_pixel = (count * (count - 1)).sum() / max(count.sum(), 1)
    share = _PAIRS_UNDER_KERNEL / max(pairs_per_pixel * _PIXELS ** sum(smooth), 1)
    # A Gaussian of unit width weighs as many pairs as a window of 2√π.
    width = np.clip(share ** (1 / max(sum(smooth), 1)) / (2 * np.sqrt(np.pi)), 0.02, 0.15)
    gaps = [np.subtract.outer(np.arange(size), np.arange(size)) / size for size in shape]
    left, right = (
        np.exp(-0.5 * (gap / width) ** 2) if blurred else np.eye(len(gap))
        for gap, blurred in zip(gaps, smooth, strict=True)
    )
    weight = left @ count @ right
    # A rate is shown only close to pairs, never extrapolated into an empty region.
    shown = (weight >= _MIN_PAIRS) & (left**8 @ count @ right**8 >= 0.5)
    scale = np.divide(weight, left**2 @ count @ right**2, out=np.zeros(shape), where=shown)
    effective = weight * scale
    return CoverageMap(
        (edges_0, edges_1), Tally(np.minimum(left @ hits @ right * scale, effective), effective)
    )


def _pixels(variable: Variable) -> tuple[np.ndarray, np.ndarray]:
    """Pixel edges and each pair's pixel. A discrete variable's values are at 0, 1, 2 and so on."""
    if variable.discrete:
        return np.arange(len(variable) + 1) - 0.5, variable.bins
    ends, bulk = variable.edges[[0, -1]], np.nanquantile(variable.values, [0.002, 0.998])
    # A few outliers go into the outermost pixels, rather than squeeze all the rest into one.
    if 0 < np.ptp(bulk) < 0.7 * np.ptp(ends):
        ends = bulk
    edges = (np.geomspace if variable.logarithmic else np.linspace)(ends[0], ends[1], _PIXELS + 1)
    pixels = np.searchsorted(edges[1:-1], variable.values, "right")
    return edges, np.where(variable.bins < 0, -1, pixels)
