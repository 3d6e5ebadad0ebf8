import numpy as np
import pytest
import torch

from lf2i_lightning.calibrators.windows import best_window, matched_filter, window
from lf2i_lightning.core.seeds import seeded


@pytest.mark.parametrize("shape", ["slab", "shell", "nothing"])
def test_the_search_finds_a_thin_region_and_fresh_pairs_confirm_no_other(shape):
    with seeded(0):
        points, noise = torch.rand(40_000, 5), torch.randn(40_000)
        gap = (points @ torch.tensor([1.0, -1, 1, 0.5, -1]) - 0.4).abs()
        if shape == "shell":
            gap = ((points - 0.45).norm(dim=1) - 0.6).abs()
        inside = (gap < gap.quantile(0.04)) * (shape != "nothing")
        residual = noise + 0.8 * inside
        quadratic = best_window(points[:30_000], residual[:30_000])
    evidence = matched_filter(points[30_000:], residual[30_000:], quadratic)
    if shape == "nothing":
        assert abs(evidence) < 3.5
    else:
        assert evidence > 8
        assert np.corrcoef(window(points, quadratic), inside)[0, 1] > 0.7
