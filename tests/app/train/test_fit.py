"""The optimizer, the scheduler and the callbacks, as the config chooses them."""

import pytest
import torch

import lf2i_lightning as lf
from tests.app.runs import metrics, train

CALLBACKS = """
from dataclasses import replace
from pathlib import Path
from pytorch_lightning import Callback
from lf2i_lightning.training.callbacks import Calibrate, Diagnose

class Stamped(Calibrate):
    def on_fit_end(self, trainer, module):
        super().on_fit_end(trainer, module)
        self.procedure = replace(self.procedure, metadata={"stamp": 1})

class Loud(Diagnose):
    def on_fit_end(self, trainer, module):
        super().on_fit_end(trainer, module)
        module.diagnosed = len(self.diagnosis.pairs)

class Last(Callback):
    def on_fit_end(self, trainer, module):
        Path("diagnosed").write_text(str(module.diagnosed))
"""


def optimizer_state():
    return torch.load("run/checkpoints/last.ckpt")["optimizer_states"][0]["param_groups"][0]


def test_callbacks_are_swapped_and_added(quick):
    (quick / "own_callbacks.py").write_text(CALLBACKS)
    train(
        *("callbacks=no_early_stopping", "callbacks.calibrate._target_=own_callbacks.Stamped"),
        *("callbacks.diagnose._target_=own_callbacks.Loud", "run_dir=run"),
        "+callbacks.last._target_=own_callbacks.Last",
    )
    assert lf.load("run").metadata == {"stamp": 1}
    assert (quick / "diagnosed").read_text() == "200"


def test_files_that_name_neither_optimizer_nor_calibration_work(quick):
    for name, text in {
        "callbacks": "best: {_target_: lf2i_lightning.training.weights.BestWeights}",
        "estimator": "# @package _global_\nestimator: {_partial_: true, "
        "_target_: lf2i_lightning.estimators.predictor.Predictor}\n"
        "optimizer: {learning_rate: 0.02, weight_decay: 0, batch_size: 512, steps: 1000}",
    }.items():
        (quick / "own" / name).mkdir(parents=True)
        (quick / "own" / name / "mine.yaml").write_text(text)
    train("--config-dir=own", "callbacks=mine", "estimator=mine", "run_dir=run")
    assert (optimizer_state()["initial_lr"], optimizer_state()["weight_decay"]) == (0.02, 0)
    assert "0.9" in metrics("run")["levels"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("optimizer=sgd scheduler=none", {"momentum": 0.9, "lr": 0.01}),
        ("scheduler=cosine optimizer.learning_rate=0.02", {"initial_lr": 0.02, "lr": 0}),
        (
            "optimizer._target_=torch.optim.RMSprop +scheduler.threshold=9 +scheduler.patience=0 "
            "scheduler._target_=torch.optim.lr_scheduler.ReduceLROnPlateau +scheduler.min_lr=0.001 "
            "+scheduler.threshold_mode=abs",
            {"alpha": 0.99, "lr": 0.001},
        ),
    ],
)
def test_the_optimizer_and_the_scheduler_are_swapped(quick, overrides, expected):
    train(*overrides.split(), "run_dir=run")
    assert {key: optimizer_state()[key] for key in expected} == pytest.approx(expected)
