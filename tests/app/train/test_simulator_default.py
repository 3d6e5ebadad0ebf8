from pathlib import Path

import numpy as np

import lf2i_lightning as lf
from tests.app.runs import metrics, train

SIMULATOR = "def draw(theta, rng):\n    return rng.normal(abs(theta), 0.5, (len(theta), 20))"


def test_by_default_a_long_x_is_compressed_and_each_mode_gets_a_piece(quick):
    Path("sim.py").write_text(SIMULATOR)
    job = ["experiment=simulator", "task.function=sim.py:draw", "task.bounds={mu:[-3,3]}"]
    for _ in range(2):
        train(*job, "estimator", "data.train=2000", "measured_sets=4", "run_dir=run")
    procedure = lf.load("run")
    assert isinstance(procedure.test_statistic, lf.PosteriorRatio)
    assert procedure.estimator.compression is not None
    sets = procedure.confidence_sets(np.random.default_rng(0).normal(2, 0.5, (9, 20)), 0.9)
    assert np.median(sets.pieces) == 2 and np.median(sets.size) < 2
    assert metrics("run")["levels"]["0.9"]["coverage"] > 0.7
