import numpy as np
import torch

import lf2i_lightning as lf
from lf2i_lightning.calibrators.continuity import corrected
from lf2i_lightning.calibrators.problem import Sample
from lf2i_lightning.statistics.summaries import Summaries


def test_ties_are_spread_upwards_and_less_so_for_a_larger_dataset():
    rng = np.random.default_rng(0)
    sizes = torch.from_numpy(rng.choice([0.0, 99.0], (2000, 1)))
    summaries = Summaries(sizes, sizes, sizes[:, :0], torch.ones(2000, dtype=torch.bool))
    sample = Sample(rng.random((2000, 1)), summaries, sizes[:, 0].sign())
    rise = corrected(sample, lf.Space({"rate": (0, 1)})).value - sample.value
    assert len(rise.unique()) == 2000
    assert rise.min() > 0
    assert rise[sample.value == 1].max() < 0.005 < 0.15 < rise[sample.value == 0].mean()
