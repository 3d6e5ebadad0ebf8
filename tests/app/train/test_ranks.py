"""DDP with two CPU processes."""

import os
import shutil
from pathlib import Path

import numpy as np

from lf2i_lightning.report.page import Section
from lf2i_lightning.statistics.waldo import Waldo
from tests.app.runs import ROOT, metrics, train


class CountedWaldo(Waldo):
    def summarize(self, x):
        with open(f"rows_of_rank_{os.environ.get('LOCAL_RANK', 'alone')}", "a") as counts:
            print(len(x), file=counts)
        return super().summarize(x)


def values(procedure, diagnosis, source):
    found = {"statistic": diagnosis.statistic, "p_value": diagnosis.p_value}
    return Section("Values", metrics={name: array.tolist() for name, array in found.items()})


def rows_of(rank):
    return sum(map(int, Path(f"rows_of_rank_{rank}").read_text().split()))


def test_two_processes_train_and_give_the_values_of_one_from_the_same_weights(quick, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    job = (
        *("calibrator=monte_carlo", "data.calibration=200001", "data.diagnostics=1001"),
        "statistic._target_=tests.app.test_ranks.CountedWaldo",
        "sections=[{_target_:tests.app.test_ranks.values,_partial_:true}]",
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
