"""A Mac, as a Trainer sees it. Where there is no MPS, a tensor that is sent to it raises."""

import pytest
import pytorch_lightning as pl
from lightning_fabric.accelerators import MPSAccelerator

import lf2i_lightning as lf
from lf2i_lightning.calibrators.chi_squared import ChiSquared
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.estimators.predictor import Predictor
from lf2i_lightning.training.callbacks import Calibrate
from lf2i_lightning.training.datamodule import PairsDataModule
from lf2i_lightning.training.module import EstimatorModule
from tests.problems import LINE, gaussian_pairs


@pytest.mark.filterwarnings("ignore::pytorch_lightning.utilities.warnings.PossibleUserWarning")
def test_a_trainer_that_picks_mps_trains_and_calibrates_on_the_cpu(monkeypatch):
    monkeypatch.setattr(MPSAccelerator, "is_available", lambda: True)
    theta, x = gaussian_pairs(500, seed=1)
    with seeded(0):
        estimator = Predictor(LINE, (1,))
        calibrate = Calibrate(lf.Waldo(estimator), LINE, theta=theta, x=x, calibrator=ChiSquared())
        trainer = pl.Trainer(
            max_epochs=2, callbacks=[calibrate], logger=False, enable_checkpointing=False
        )
        assert trainer.strategy.root_device.type == "mps"
        trainer.fit(EstimatorModule(estimator), PairsDataModule(lf.Pairs(*gaussian_pairs(500))))
    assert estimator.device.type == "cpu"
    assert calibrate.procedure.confidence_sets([0], 0.9).upper[0] == pytest.approx(1.645, abs=0.4)
