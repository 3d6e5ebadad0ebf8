import io
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from filelock import FileLock

import lf2i_lightning as lf
from lf2i_lightning.app.train import main
from tests.app.runs import ROOT, answers, contents, metrics, train
from tests.binomial import binomial


def write_table(path, rows=600, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.uniform(0, 1, rows)
    pd.DataFrame({"z": z, "u": z + rng.normal(0, 0.1, rows)}).to_csv(path, index=False)


def train_on_table(*overrides):
    main(
        [
            *("experiment=table", "data.path=cat.csv", "data.parameters=[z]", "data.features=[u]"),
            *("estimator=mlp", "optimizer.steps=40", "calibrator=chi_squared", "logger=none"),
            *("run_dir=run", *overrides),
        ]
    )


def test_a_run_leaves_its_config_checkpoints_procedure_and_provenance(unbroken):
    config = (unbroken / "config.yaml").read_text()
    assert "${" not in config
    assert yaml.safe_load(config)["data"]["train"] == 600
    assert yaml.safe_load(config)["estimator"]["depth"] == 3
    assert torch.load(unbroken / "checkpoints/last.ckpt", weights_only=True)["global_step"] >= 80
    assert lf.load(unbroken).verdict == metrics(unbroken)["verdict"]
    assert {"data", "training", "calibration", "diagnostics", "report", "total"} <= set(
        metrics(unbroken)["seconds"]
    )
    provenance = json.loads((unbroken / "provenance.json").read_bytes())
    assert provenance["seeds"] == {"seed": 0, "data.seed": 0}
    assert provenance["versions"]["torch"] == torch.__version__
    assert len(provenance["data_sha256"]) == 64
    log = pd.read_csv(unbroken / "logs/version_0/metrics.csv")
    assert log["coverage/0.9"].dropna().item() == metrics(unbroken)["levels"]["0.9"]["coverage"]
    assert log["val_loss"].count() >= 4
    assert [path.name for path in unbroken.parent.iterdir()] == ["run"]


def test_the_same_seed_gives_the_same_run_and_another_does_not(quick, unbroken):
    environment, state = dict(os.environ), torch.manual_seed(5).get_state()
    train()
    assert dict(os.environ) == environment
    assert torch.equal(torch.get_rng_state(), state)
    (dated,) = quick.glob("outputs/*/*")
    np.testing.assert_array_equal(answers(dated), answers(unbroken))
    assert metrics(dated)["levels"] == metrics(unbroken)["levels"]
    train("seed=1", "run_dir=other", "hydra.job.chdir=true")
    assert not np.allclose(answers(quick / "other"), answers(unbroken))


def test_a_finished_run_is_replaced_only_when_asked(quick, unbroken, refusal, capsys):
    shutil.copytree(unbroken, "run")
    (quick / "run/notes.txt").write_text("mine")
    before = contents("run")
    train("run_dir=run", "logger=none")
    assert "already holds this run" in capsys.readouterr().out
    assert "seed was 0, and is now 1" in refusal("run_dir=run", "seed=1")
    refusal("run_dir=run", "overwrite=true", "statistic=posterior")
    assert "holds a single run" in refusal("-m", "seed=0,1", "run_dir=run")
    assert contents("run") == before
    train("run_dir=run", "seed=1", "overwrite=true")
    assert not np.allclose(answers("run"), answers(unbroken))
    assert metrics("run")["reused"] == []
    assert (quick / "run/notes.txt").read_text() == "mine"


def test_files_that_no_run_wrote_are_never_removed(quick, refusal):
    (quick / "figures").mkdir()
    assert "figures" in refusal("run_dir=.", "overwrite=true")
    assert "figures" in refusal("-m", "seed=0,1", "run_dir=.")
    (quick / "provenance.json").write_text('{"telescope": "mine"}')
    assert "not a run's" in refusal("run_dir=.", "overwrite=true")
    assert (quick / "figures").exists()


def test_a_console_without_greek_letters_gets_the_summary(quick, unbroken, monkeypatch):
    shutil.copytree(unbroken, "run")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    train("run_dir=run")
    assert b"Report: " in sys.stdout.buffer.getvalue()


def test_two_processes_cannot_share_a_run_dir(quick, refusal):
    (quick / "run").mkdir()
    with FileLock(quick / "run/.lock"):
        assert "Another process" in refusal("run_dir=run")


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("sed=1", "sed"),
        ("data.trian=5", "data.trian"),
        ("estimator=flwo", "flow_matching"),
        ("levels=[0.9", "levels=[0.9"),
        ("levels=[0.9,95]", "between 0 and 1"),
        ("levels=[0.999999]", "needs a budget of about 10,"),
        ("objective=0.999999", "needs a budget of about 10,"),
        ("seed=one", "seed must be"),
        ("optimizer.steps=0", "optimizer.steps"),
        ("+optimizer.momentum=1", "momentum"),
        ("+scheduler.gamma=1", "gamma"),
        ("optimizer=sgd +optimizer.lr=1", "optimizer.lr"),
        ("callbacks.diagnose=null", "callbacks.diagnose"),
        ("+estimator.colour=red", "colour"),
        ("+trainer.colour=red", "colour"),
        ("trainer.accelerator=abacus", "abacus"),
        ("trainer.strategy=ddp_spawn", "trainer=ddp"),
        ("statistic=posterior", "Predictor"),
        ("estimator=none optimizer.steps", "estimator"),
        ("statistic._target_=no.such.Thing", "no.such.Thing"),
        ("+alternatives.b.estimator=1", "alternatives.b"),
        ("data.train=${nowhere}", "nowhere"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing(quick, refusal, override, words):
    assert words in refusal(*override.split())
    assert not list(quick.iterdir())


def test_help_and_cheap_errors_do_not_import_torch(tmp_path):
    script = """
import sys
from lf2i_lightning.app.train import main
for words, status in [("--help", 0), ("sed=1", 1), ("levels=[2]", 1), ("estimator=flwo", 1)]:
    try:
        main([words])
    except SystemExit as stop:
        assert stop.code == status
assert not {"torch", "numpy", "wandb"} & set(sys.modules)
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "experiment: " in done.stdout
    assert len(done.stderr.splitlines()) == 3


def test_a_diverged_loss_stops_the_run_with_its_cause(quick, capsys):
    with pytest.raises(SystemExit, match="1"):
        train("optimizer.learning_rate=1e9", "run_dir=run")
    assert "diverged" in capsys.readouterr().err.splitlines()[-1]
    with pytest.raises(lf.InputError, match="finished run"):
        lf.load("run")


def test_a_table_is_checked_for_its_file_columns_levels_and_contents(quick, refusal):
    assert "cat.csv" in refusal(command=train_on_table)
    write_table("cat.csv")
    assert "redshift" in refusal("data.parameters=[redshift]", command=train_on_table)
    assert "needs a budget of about 1,0" in refusal("levels=[0.9,0.99]", command=train_on_table)
    train_on_table()
    assert "0.9" in metrics("run")["levels"]
    assert "0.99" not in metrics("run")["levels"]
    write_table("cat.csv", seed=1)
    assert "other data" in refusal(command=train_on_table)


def test_own_statistic_alternatives_and_sections_need_no_estimator(quick):
    (quick / "own_parts.py").write_text(
        """
from lf2i_lightning.report.page import Section

def distance(x, theta, power):
    return (x - theta).abs().sum(1) ** power

def section(procedure, diagnosis, source):
    return Section("Mine", metrics={"mine": len(diagnosis.pairs), "verdict": "forged"})
"""
    )
    (quick / "own/statistic").mkdir(parents=True)
    (quick / "own/statistic/distance.yaml").write_text(
        "{_target_: own_parts.distance, _partial_: true, power: 2}"
    )
    train(
        *("--config-dir=own", "estimator=none", "statistic=distance", "run_dir=run"),
        *("optimizer.steps", "calibrator=monte_carlo", "data.calibration=20000"),
        "data.diagnostics=4000",
        "+alternatives.cubed.statistic={_target_:own_parts.distance,_partial_:true,power:3}",
        "sections=[{_target_:own_parts.section,_partial_:true}]",
    )
    found = metrics("run")
    assert found["mine"] == 4000
    assert found["verdict"] != "forged"
    for method in ("LF2I", "cubed"):
        figures = found["methods"][method]["levels"]["0.9"]
        assert figures["coverage"] == binomial(0.9, figures["count"], 20_000)
    assert not (quick / "run/checkpoints").exists()


def test_an_estimator_without_gradients_goes_through_the_same_stages(quick):
    train("estimator=xgboost", "optimizer.steps", "run_dir=run", "cache_dir=cache")
    train("estimator=xgboost", "optimizer.steps", "run_dir=again", "cache_dir=cache")
    mean, _ = lf.load("run").estimator.moments([[-1.0], [1.0]])
    assert mean[0, 0] < 0 < mean[1, 0]
    assert metrics("again")["reused"] == ["training"]
    np.testing.assert_array_equal(answers("again"), answers("run"))


def test_a_finished_run_of_the_first_release_is_recognised_and_left_alone(quick, refusal, capsys):
    shutil.copytree(ROOT / "tests/runs/format_1/whole_run", "run")
    command = [
        *("experiment=gaussian", "estimator=mlp", "estimator.width=16", "optimizer.steps=150"),
        *("data.train=3000", "data.calibration=4000", "data.diagnostics=1000"),
        *("measured_sets=20", "run_dir=run"),
    ]
    before = contents("run")
    main([*command, "callbacks=default"])
    assert "already holds this run" in capsys.readouterr().out
    for change in ("estimator.depth=2", "scheduler=cosine"):
        assert change.partition("=")[0] in refusal([*command, change], command=main)
    assert contents("run") == before
