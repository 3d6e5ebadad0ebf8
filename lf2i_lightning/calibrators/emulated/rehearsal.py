"""The roughness of a law from labelled pairs, which repeat no θ: an emulator's draws do.

The shift s of a group of draws is the fit's error at its θ, plus the emulator's own. A real pair's
score at that θ shares only the first. So their covariance over many pairs is the variance of the
real error, however wrong the emulator is, and s is scaled down to that.
"""

from dataclasses import replace

import torch

from lf2i_lightning.calibrators.emulated.emulation import emulated_values
from lf2i_lightning.calibrators.emulated.law import Law
from lf2i_lightning.calibrators.emulated.repeats import Repeats
from lf2i_lightning.calibrators.nulls.surfaces import MAX_GRID_DIMENSIONS

_FEWEST, _GROUPS, _SIZE = 4000, 12_000, 24
# The Z by which real pairs must bear the emulator out.
_CONFIRMED = 3
# Scores count within this range, and a shift of them all moves their mean by this share of itself.
_RANGE, _SLOPE = (0.0, 3.0), 0.5


def rehearsed(law: Law) -> Repeats | None:
    """None unless real pairs share some of what the emulator finds."""
    regression = law.regression
    points = regression.points[:_GROUPS]
    if law.problem.dimensions <= MAX_GRID_DIMENSIONS or law.problem.space.support is not None:
        return None
    if len(points) < _FEWEST or (values := emulated_values(law.problem, points, _SIZE)) is None:
        return None
    groups = torch.arange(len(points)).repeat_interleave(_SIZE)
    at = points[groups]
    scores = law.scores(at, law.regressed(at, values.flatten().nan_to_num())).nan_to_num()
    real, drawn = (
        (kept := each.clamp(*_RANGE)).sub_(kept.mean()) / _SLOPE
        for each in (law.scores(points, regression.y[:_GROUPS]), scores.view(-1, _SIZE))
    )
    products = real * drawn.mean(1)
    found = drawn.mean(1).var() - drawn.var(1).mean() / _SIZE
    if products.sum() < _CONFIRMED * products.norm() or found <= 0:
        return None
    repeats, share = Repeats.of(at, scores, groups), (products.mean() / found).clamp(max=1)
    # Only the size of a shift is of use, as a trend in it may be the emulator's.
    signs = 2.0 * torch.randint(2, (len(points),)) - 1
    return replace(
        repeats, shift=repeats.shift * signs * share**0.5, variance=repeats.variance * share
    )
