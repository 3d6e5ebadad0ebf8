"""Training under Lightning."""

from types import SimpleNamespace

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

import lf2i_lightning as lf
from lf2i_lightning.core.errors import RunError
from lf2i_lightning.core.pairs import StoredRows
from lf2i_lightning.core.seeds import seeded
from lf2i_lightning.estimators.flow import Flow
from lf2i_lightning.estimators.flow_matching import FlowMatching
from lf2i_lightning.estimators.predictor import Predictor
from lf2i_lightning.training.datamodule import PairsDataModule
from lf2i_lightning.training.module import EstimatorModule, epochs_for
from tests.estimators.fitted import SPACE, pairs

THETA, X = pairs(500)


def train(kind=Predictor, x=X, rate=5e-3, **options):
    with seeded(0):
        module = EstimatorModule(kind(SPACE, (3,), width=16), rate)
        data = PairsDataModule(lf.Pairs(THETA, x), batch_size=32)
        quiet = dict.fromkeys(
            ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
        )
        trainer = pl.Trainer(accelerator="cpu", max_epochs=2, **quiet, **options)
        trainer.fit(module, data)
    return module, data, trainer


def test_the_validation_loss_is_the_mean_over_its_rows_and_checkpoints_hold_no_code(tmp_path):
    module, data, trainer = train(Flow)
    loss = module.estimator.eval().loss(
        *map(torch.tensor, (data.validation.theta, data.validation.x))
    )
    assert trainer.callback_metrics["val_loss"].item() == pytest.approx(loss.item(), rel=1e-5)
    assert trainer.callback_metrics["train_loss"].isfinite()
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    fresh = EstimatorModule(Flow(SPACE, (3,), width=16))
    fresh.load_state_dict(torch.load(tmp_path / "last.ckpt", weights_only=True)["state_dict"])
    assert (fresh.estimator.sample(X, 2) == module.estimator.sample(X, 2)).all()


def test_rows_on_disk_are_read_by_batch_and_train_the_same_estimator():
    class Store:
        shape, reads = X.shape, []

        def __getitem__(self, rows):
            self.reads.append(len(rows))
            return X[rows]

    stored, held = train(x=StoredRows(Store(), np.arange(500)))[0], train()[0]
    assert sorted(Store.reads)[-2] <= 32  # all but the scaler's sample
    np.testing.assert_array_equal(stored.estimator.moments(X)[0], held.estimator.moments(X)[0])


def test_flow_matching_validates_on_fixed_noise_and_trains_in_mixed_precision():
    module, data, _ = train(FlowMatching, precision="bf16-mixed")
    batch = next(iter(data.val_dataloader()))
    assert module.estimator.eval().loss(*batch) == module.estimator.loss(*batch)
    assert module.estimator.train().loss(*batch) != module.estimator.loss(*batch)


def test_a_diverged_loss_names_the_learning_rate():
    with pytest.raises(RunError, match=r"diverged.*learning_rate"):
        train(rate=1e4)


def test_a_bad_row_that_the_scaler_did_not_see_is_named_as_the_cause():
    x = X.copy()
    held = PairsDataModule(lf.Pairs(np.arange(500), X)).validation.theta
    x[int(held[0, 0]), 2] = np.inf
    with pytest.raises(RunError, match=r"NaN or inf in columns \[2\]"):
        train(x=x)


@pytest.mark.parametrize("ranks", [1, 2, 3, 7])
def test_ranks_take_equal_steps_and_validate_every_row_once(ranks):
    rows = np.arange(53)
    data = PairsDataModule(lf.Pairs(rows, rows), batch_size=16)
    training, validation = [], []
    for rank in range(ranks):
        data.trainer = SimpleNamespace(global_rank=rank, world_size=ranks, current_epoch=3)
        training.append([theta for theta, _ in data.train_dataloader()])
        validation.append([theta for theta, _ in data.val_dataloader()])
    assert len(set(map(len, training))) == len(set(map(len, validation))) == 1
    seen = [
        sorted(torch.cat([theta for own in split for theta in own])[:, 0].tolist())
        for split in (training, validation)
    ]
    assert seen[1] == data.validation.theta[:, 0].tolist()
    assert sorted(seen[0] + seen[1]) == rows.tolist()


def test_epochs_follow_the_steps_within_limits():
    assert epochs_for(1000, 45_000, 512) == 12
    assert epochs_for(1000, 5_000_000, 512) == 4
    assert epochs_for(1000, 20, 512) == 300
    assert epochs_for(5, 45_000, 512) == 1


@pytest.mark.parametrize("option", [{"batch_size": 0}, {"validation": 1.0}])
def test_a_bad_split_is_refused(option):
    with pytest.raises(lf.InputError, match=next(iter(option))):
        PairsDataModule(lf.Pairs(THETA, X), **option)
