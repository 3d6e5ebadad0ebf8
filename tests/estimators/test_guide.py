"""The code in the manual runs, and does what the manual says."""

import numpy as np
import pytest

import lf2i_lightning as lf
from lf2i_lightning.core.seeds import seeded
from tests.manual import blocks


@pytest.mark.filterwarnings("ignore:Maximum number of epochs")
@pytest.mark.filterwarnings("ignore:In one-dimensional output space")
def test_each_trained_model_gives_the_known_interval_in_five_lines(folder, cheap_calibrator):
    names, calibrated = {}, []
    for block in blocks("estimators.md#a-model-that-is-already-trained"):
        with seeded(0):
            exec(block, names)
        if "lf.calibrate" in block:
            assert len(block.splitlines()) <= 5
            calibrated.append(names["procedure"])
            found = names["sets"].lower[0, 0], names["sets"].upper[0, 0]
            np.testing.assert_allclose(found, 1 + 1.645 * 0.125**0.5 * np.r_[-1, 1], atol=0.15)
    assert len(calibrated) == 4
    theta, x = names["pairs"](50)
    assert names["procedure"] is not calibrated[-1]
    assert (names["procedure"].p_value(x, theta) == calibrated[-1].p_value(x, theta)).all()
    with pytest.raises(lf.InputError, match="model="):
        lf.load("runs/sbi")


def test_training_in_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    with seeded(0):
        exec(*blocks("api.md#training-our-estimators"), names)
    assert names["mean"].item() == pytest.approx(1, abs=0.1)
    assert names["covariance"].item() == pytest.approx(0.125, rel=0.25)
