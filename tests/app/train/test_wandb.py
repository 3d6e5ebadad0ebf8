"""Real offline runs, read back with W&B's own reader."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import wandb
import yaml

import lf2i_lightning as lf
from lf2i_lightning.app.train import main
from lf2i_lightning.app.train.tracking import WandbTracker
from tests.app.runs import ROOT, metrics, train


def records(folder):
    """The records of the one W&B run in a run's folder, by type."""
    (log,) = folder.glob("wandb/offline-run-*/*.wandb")
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", str(log)]
    environment = os.environ | {"WANDB_CACHE_DIR": str(folder / "wandb/cache")}
    output = subprocess.run(command, capture_output=True, check=True, env=environment).stdout
    found = {"files_in": log.parent / "files"}
    for record in map(json.loads, output.splitlines()):
        found.setdefault(record["type"], []).append(record[record["type"]])
    return found


def history(found, key):
    return [row["item"][key] for row in found["history"] if key in row["item"]]


def test_an_agents_command_logs_config_losses_figures_table_and_procedure(typed_in, monkeypatch):
    sweep = yaml.safe_load((ROOT / "tools/wandb_sweep.yaml").read_text())
    chosen = {
        key: options["values"][0] if "values" in options else options["max"]
        for key, options in sweep["parameters"].items()
    }
    assert sweep["command"][:3] == ["${env}", "${interpreter}", "${program}"]
    assert (ROOT / sweep["program"]).exists()
    assert sweep["command"][-1] == "${args_no_hyphens}"
    arguments = [*sweep["command"][3:-1], *(f"{key}={value}" for key, value in chosen.items())]
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    started_with, init = {}, wandb.init

    def offline_init(**options):
        started_with.update(os.environ)
        assert options["mode"] == "offline"
        return init(**options)

    monkeypatch.setattr(wandb, "init", offline_init)
    sizes = ["data.train=4000", "data.calibration=200000", "data.diagnostics=6000"]
    cheap = ["estimator=mlp", "optimizer.steps=200", "calibrator=monte_carlo", "measured_sets=50"]
    main([*arguments, *sizes, *cheap, "levels=[0.9]", "run_dir=run"])

    assert started_with["WANDB_ERROR_REPORTING"] == "false"
    found, results = records(typed_in / "run"), metrics("run")
    assert results["verdict"] == "pass"
    assert history(found, sweep["metric"]["name"]) == [results["objective"]]
    config = found["run"][0]["config"]["update"]
    assert config["optimizer"]["learning_rate"] == chosen["optimizer.learning_rate"]
    assert history(found, "val_loss")[-1] < history(found, "val_loss")[0]
    assert history(found, "train_loss")
    assert history(found, "coverage/0.9") == [results["levels"]["0.9"]["coverage"]]
    figures = list(typed_in.glob("run/figures/*.png"))
    assert len(list(found["files_in"].glob("media/images/figures/*.png"))) == len(figures) > 3
    (table,) = found["files_in"].glob("media/table/*.json")
    assert ["LF2I", 0.9, results["levels"]["0.9"]["coverage"]] in [
        row[:3] for row in json.loads(table.read_bytes())["data"]
    ]
    (artifact,) = [one for one in found["artifact"] if one["type"] == "procedure"]
    (typed_in / "download").mkdir()
    for entry in artifact["manifest"]["contents"]:
        shutil.copy(entry["local_path"], typed_in / "download" / entry["path"])
    assert lf.load("download").verdict == "pass"
    assert found["exit"][0]["exit_code"] == 0


def test_each_job_of_a_sweep_has_a_run_of_its_own_in_one_group(quick):
    train("-m", "logger=wandb", "data.diagnostics=200,300", "run_dir=sweep")
    jobs = [records(quick / f"sweep/{job}") for job in range(2)]
    runs = [found["run"][0] for found in jobs]
    assert runs[0]["run_id"] != runs[1]["run_id"]
    assert runs[0]["run_group"] == runs[1]["run_group"]
    assert [run["config"]["update"]["data"]["diagnostics"] for run in runs] == [200, 300]
    assert [len(history(found, "coverage/0.9")) for found in jobs] == [1, 1]
    # The second job trained nothing, and shows the losses of the estimator that it shares.
    assert history(jobs[1], "val_loss") == pytest.approx(history(jobs[0], "val_loss"))
    assert wandb.run is None


@pytest.mark.parametrize("call", ["wandb.init", "wandb.Run.log", "wandb.Run.log_artifact"])
def test_a_failure_of_wandb_loses_no_result(quick, unbroken, monkeypatch, capsys, call):
    def fail(*args, **kwargs):
        raise wandb.errors.CommError("out of order")

    monkeypatch.setattr(call, fail)
    train("logger=default", "run_dir=run")
    assert capsys.readouterr().err.count("warning: W&B failed") == 1
    assert metrics("run")["levels"] == metrics(unbroken)["levels"]
    assert lf.load("run").verdict == metrics("run")["verdict"]


def test_dryrun_is_offline_as_in_wandb(tmp_path):
    assert wandb.Settings(mode="dryrun")._offline
    assert WandbTracker(tmp_path, "dryrun").mode == "offline"
