"""DDP with two CPU processes."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from pytorch_lightning import Callback

from lf2i_lightning.app.train import ranks
from lf2i_lightning.app.train.folder import RunFolder
from lf2i_lightning.report.page import Section
from lf2i_lightning.statistics.waldo import Waldo
from tests.app.runs import ROOT, metrics, train


class CountedWaldo(Waldo):
    def summarize(self, x):
        with open(f"rows_of_rank_{os.environ.get('LOCAL_RANK', 'alone')}", "a") as counts:
            print(len(x), file=counts)
        return super().summarize(x)


class DiesOnce(Callback):
    def on_train_batch_end(self, trainer, *args):
        if trainer.global_rank == 1 and trainer.global_step == 50:
            os.kill(os.getpid(), signal.SIGKILL)


def values(procedure, diagnosis, source):
    found = {"statistic": diagnosis.statistic, "p_value": diagnosis.p_value}
    return Section("Values", metrics={name: array.tolist() for name, array in found.items()})


def rows_of(rank):
    return sum(map(int, Path(f"rows_of_rank_{rank}").read_text().split()))


def test_two_processes_train_and_give_the_values_of_one_from_the_same_weights(quick, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    job = (
        *("calibrator=monte_carlo", "data.calibration=200001", "data.diagnostics=1001"),
        "statistic._target_=tests.app.train.test_ranks.CountedWaldo",
        "sections=[{_target_:tests.app.train.test_ranks.values,_partial_:true}]",
    )
    # In a sweep, as there the command line doesn't describe one job.
    train("-m", *job, "trainer=ddp", "trainer.accelerator=cpu", "run_dir=two")
    assert "LOCAL_RANK" not in os.environ
    os.mkdir("one")
    shutil.copy("two/0/provenance.json", "one")
    shutil.copytree("two/0/checkpoints", "one/checkpoints")
    train(*job, "run_dir=one")

    one, two = metrics("one"), metrics("two/0")
    assert one["reused"] == ["training"]
    for name in ("statistic", "p_value"):
        np.testing.assert_array_equal(two[name], one[name])
    assert two["levels"] == one["levels"]
    assert max(rows_of(0), rows_of(1)) < 0.8 * rows_of("alone")


def test_a_dead_rank_ends_the_run_which_resumes(quick, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT)
    job = ("+callbacks.dies._target_=tests.app.train.test_ranks.DiesOnce", "run_dir=run")
    with pytest.raises(SystemExit, match="1"):
        train(*job, "trainer=ddp", "trainer.accelerator=cpu")
    line = capsys.readouterr().err.splitlines()[-1]
    assert "status -9" in line
    assert "To resume" in line
    train(*job)
    assert "from the last checkpoint" in capsys.readouterr().err


def slurm(monkeypatch, reserved, started=None):
    """The variables that SLURM sets in a batch script, or under `srun` if some were `started`."""
    variables = {"JOB_ID": 7, "NTASKS": reserved, "PROCID": 0, "LOCALID": 0, "NODEID": 0}
    if started:
        variables |= {"STEP_NUM_TASKS": started, "STEP_NUM_NODES": 1}
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    for name in ("JOB_NAME", "NTASKS_PER_NODE", "NNODES"):  # so that they are put back
        monkeypatch.setenv(f"SLURM_{name}", "1")


@pytest.mark.parametrize(("reserved", "started"), [(1, None), (2, None), (1, 1), (2, 2)])
def test_under_slurm_ranks_are_started_here_unless_srun_did(monkeypatch, reserved, started):
    slurm(monkeypatch, reserved, started)
    options, folder = (
        {"devices": 2, "strategy": "ddp", "accelerator": "cpu"},
        RunFolder("a", {}, False),
    )
    assert ranks.is_first(options, folder)
    trainer = ranks.build_trainer(options, [], [], folder)
    assert trainer.world_size == 2
    assert trainer.strategy.cluster_environment.creates_processes_externally == (started == 2)


def test_a_launch_that_does_not_suit_the_trainer_is_one_line(quick, refusal, monkeypatch):
    assert "srun --ntasks-per-node=2" in refusal("trainer=ddp", "trainer.num_nodes=2")
    slurm(monkeypatch, 2, 2)
    assert "trainer=ddp" in refusal()
    assert "trainer=ddp" in refusal("trainer=ddp", "trainer.devices=3")
    assert not list(quick.iterdir())


def test_overwrite_starts_afresh_under_slurm_but_not_in_a_requeued_job(
    quick, unbroken, monkeypatch, capsys
):
    slurm(monkeypatch, 1)
    shutil.copytree(unbroken, "run")
    for place in ("run", "run/checkpoints"):
        shutil.copy("run/checkpoints/last.ckpt", f"{place}/hpc_ckpt_1.ckpt")
    train("run_dir=run", "overwrite=true", "estimator.width=8")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    train("run_dir=run", "overwrite=true", "estimator.width=8")
    assert "already holds this run" in capsys.readouterr().out
