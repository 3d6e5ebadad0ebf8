"""The callbacks in a user's own Trainer, round a user's own module."""

import json
import os
import signal

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import LambdaCallback, ModelCheckpoint
from torch.utils.data import DataLoader, TensorDataset

import lf2i_lightning as lf
from lf2i_lightning.calibrators.chi_squared import ChiSquared
from lf2i_lightning.calibrators.quantile_regression import QuantileRegression
from lf2i_lightning.core.errors import RunError
from lf2i_lightning.training.callbacks import Calibrate, Diagnose
from lf2i_lightning.training.stopping import StopWhenOverfitting
from lf2i_lightning.training.weights import BestWeights
from tests.binomial import NEARBY, binomial

pytestmark = pytest.mark.filterwarnings(
    "ignore::pytorch_lightning.utilities.warnings.PossibleUserWarning"
)
SPACE = lf.Space({"mu": (-3, 3)})


def simulate(theta):
    return theta + torch.randn(theta.shape)


def draw(count, seed):
    rng = np.random.default_rng(seed)
    theta = rng.uniform(-3, 3, (count, 1))
    return {"theta": theta, "x": theta + rng.normal(size=theta.shape)}


class Regression(pl.LightningModule):
    """`scripted` validation losses, one for each epoch, stand in for the real ones."""

    def __init__(self, scripted=None):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(1, 1))
        self.scripted, self.slopes, self.finished_in = scripted, [], []

    def training_step(self, batch, index):
        return (self.net(batch[1]) - batch[0]).square().mean() - self.current_epoch

    def validation_step(self, batch, index):
        loss = (self.net(batch[1]) - batch[0]).square().mean()
        self.log("val_loss", self.scripted[self.current_epoch] if self.scripted else loss)
        self.log("score", -abs(self.current_epoch - 2.0))

    def on_train_epoch_end(self):
        self.slopes.append(self.net[1].weight.item())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.02)

    def finish(self):
        self.finished_in.append((self.training, self.net[1].weight.item()))

    def distance(self, x, theta):
        return (self.net(x.float()) - theta).square()[:, 0]


def fit(module, *callbacks, epochs=4, logger=False):
    rows = TensorDataset(*(torch.tensor(part).float() for part in draw(256, 0).values()))
    pl.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        callbacks=list(callbacks),
        logger=logger,
        enable_checkpointing=any(isinstance(each, ModelCheckpoint) for each in callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(module, DataLoader(rows, 64), DataLoader(rows, 256))
    return module


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_pairs_give_a_procedure_that_covers_a_report_and_logs(tmp_path):
    module, logger = Regression([3.0, 1.0, 2.0, 2.5]), pl.loggers.CSVLogger(tmp_path)
    calibrate = Calibrate(module.distance, SPACE, **draw(4000, 1), levels=[0.9], folder=tmp_path)
    fit(module, calibrate, Diagnose(**draw(1500, 2), folder=tmp_path), logger=logger)

    assert module.finished_in == [(False, module.slopes[1])]
    procedure = lf.load(tmp_path, statistic=module.distance)
    for mu in (-3, 0, 3):
        x = mu + np.random.default_rng(3).normal(size=(4000, 1))
        coverage = procedure.contains(x, np.full((4000, 1), mu), 0.9).mean()
        assert coverage == binomial(0.9, 4000, NEARBY * 4000, among=3)
    metrics = json.loads((tmp_path / "metrics.json").read_bytes())
    assert metrics["levels"]["0.9"]["coverage"] == binomial(0.9, 1500, 4000)
    assert (tmp_path / "report.html").exists()
    with open(f"{logger.log_dir}/metrics.csv") as log:
        assert "coverage/0.9" in log.readline()


def test_a_simulator_serves_both_and_a_second_calibration_is_compared():
    module = Regression()
    options = {"simulator": simulate, "budget": 6000, "levels": [0.9]}
    options["calibrator"] = QuantileRegression()
    diagnose = Diagnose(simulator=simulate, count=30_000)
    fit(
        module,
        Calibrate(module.distance, SPACE, **options),
        Calibrate(lambda x, theta: (x - theta).abs()[:, 0], SPACE, name="plain", **options),
        diagnose,
    )
    metrics = diagnose.diagnosis.metrics()
    assert {-3, 3} <= set(metrics["fixed_points"]["mu"])
    for method in ("LF2I", "plain"):
        worst = metrics["methods"][method]["levels"]["0.9"]["worst"]
        assert worst["coverage"] == binomial(0.9, worst["count"], NEARBY * 6000, among=24)


def test_the_users_own_checkpoint_decides_which_weights_are_best(tmp_path):
    checkpoint = ModelCheckpoint(tmp_path, monitor="score", mode="max")
    module = fit(Regression([3.0, 1.0, 2.0, 2.5]), BestWeights(), checkpoint)
    assert module.finished_in == [(False, module.slopes[2])]


class Hyperparameter:
    """Unpickling it would leave a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("weights_only", [False, True])
def test_the_best_checkpoint_is_never_unpickled(tmp_path, weights_only):
    module = Regression([3.0, 1.0, 2.0, 2.5])
    module.on_save_checkpoint = lambda saved: saved.update(
        own=Hyperparameter(str(tmp_path / "ran"))
    )
    checkpoint = ModelCheckpoint(
        tmp_path, monitor="score", mode="max", save_weights_only=weights_only
    )
    fit(module, BestWeights(), checkpoint)
    assert module.finished_in == [(False, module.slopes[2])]
    assert not (tmp_path / "ran").exists()


def test_a_report_of_the_users_is_not_overwritten(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    module = Regression()
    with pytest.raises(lf.InputError, match="already holds"):
        fit(
            module,
            Calibrate(module.distance, SPACE, **draw(500, 1)),
            Diagnose(**draw(500, 2), folder=tmp_path),
        )


def test_without_a_monitor_the_last_weights_stay():
    module = fit(Regression([3.0, 1.0, 2.0, 2.5]), BestWeights(None))
    assert module.finished_in == [(False, module.slopes[3])]


def test_overfitting_stops_the_fit_and_the_best_weights_return():
    module = Regression([3.0, 2.0, *np.arange(1.0, 20.0)])
    fit(module, StopWhenOverfitting(patience=3), BestWeights(), epochs=20)
    assert len(module.slopes) == 6
    assert module.finished_in == [(False, module.slopes[2])]


def test_a_loss_that_is_not_finite_stops_before_calibration():
    module = Regression([3.0, float("nan")])
    with pytest.raises(RunError, match="val_loss is nan"):
        fit(module, Calibrate(module.distance, SPACE, **draw(500, 1)))


def test_sigterm_does_not_look_like_success():
    module = Regression()
    kill = LambdaCallback(on_train_batch_end=lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(SystemExit) as stop:
        fit(module, kill, Calibrate(module.distance, SPACE, **draw(500, 1)))
    assert stop.value.code == 143


@pytest.mark.parametrize(
    ("callbacks", "words"),
    [
        (lambda t: [Calibrate(t, SPACE, **draw(500, 1), budgte=5)], "budgte"),
        (lambda t: [Calibrate(t, SPACE)], "simulator"),
        (lambda t: [Calibrate(t, SPACE, **draw(500, 1), levels=[0.9999])], "budget of about 100,"),
        (lambda t: [Calibrate(t, SPACE, **draw(500, 1), calibrator=ChiSquared())], "χ²"),
        (lambda t: [Diagnose(**draw(500, 1))], "Put Calibrate before"),
        (lambda t: [Calibrate(t, SPACE, **draw(500, 1)), BestWeights()], "Put BestWeights before"),
        (lambda t: [Calibrate(t, SPACE, **draw(500, 1)), Diagnose()], "either theta and x"),
        (lambda t: [Calibrate(t, SPACE, **draw(500, 1)), Diagnose(**draw(500, 1))], "used before"),
    ],
)
def test_mistakes_are_refused_before_training(callbacks, words):
    module = Regression()
    with pytest.raises(lf.InputError, match=words):
        fit(module, *callbacks(module.distance))
    assert not module.slopes
