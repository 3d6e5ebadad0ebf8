"""Measurements from the commands."""

import re
from pathlib import Path

import pandas as pd
import pytest

from lf2i_lightning.app.evaluate import main as evaluate
from lf2i_lightning.app.train import main
from lf2i_lightning.report import page
from tests.app.runs import metrics, train
from tests.inference.measurement.cases import gaussian_limit
from tests.workspaces import one_bin, patch_set, signal, written

WORKSPACE = ["experiment=workspace", "task.path=bkg.json", "task.patch=sig.json", "logger=none"]
SMALL = ["measurement.budget=6000", "measurement.set_level=null"]


@pytest.fixture
def files(typed_in, monkeypatch):
    """A workspace and its patch, in a folder where figures are made but not rendered."""
    for name in ("png", "pdf"):
        monkeypatch.setattr(page, name, lambda figure: b"")
    written("bkg.json", one_bin())
    written("sig.json", signal(10.0))
    return typed_in


def workspace(*overrides):
    main([*(["-m"] if "-m" in overrides else []), *WORKSPACE, *SMALL, *(set(overrides) - {"-m"})])


def test_a_workspace_goes_from_file_to_report_and_is_not_confused_with_another(files, capsys):
    workspace("run_dir=run")
    found = metrics("run")["measurement"]
    asymptotic = found["asymptotic"]["upper_limit"]
    assert found["upper_limit"]["observed"] == pytest.approx(asymptotic["observed"], rel=0.1)
    assert found["upper_limit"]["expected"][2] == pytest.approx(asymptotic["expected"][2], rel=0.1)
    assert {"value", "sigma", "is_bound"} <= set(found["significance"])
    assert found["goodness_of_fit"]["value"] > 0.5
    assert "asymptotic" in Path("run/report.html").read_text("utf-8")
    assert "adding modifier" not in capsys.readouterr().out
    workspace("run_dir=run")
    assert "already holds this run" in capsys.readouterr().out
    evaluate(["run=run", "measurement=limit", "measurement.level=0.9", *SMALL])
    lower = metrics("measurement_report")["measurement"]["upper_limit"]["observed"]
    assert lower == pytest.approx(asymptotic["observed"] * 1.645 / 1.96, rel=0.1)
    written("sig.json", signal(10.001))
    with pytest.raises(SystemExit):
        workspace("run_dir=run")
    assert "on other data" in capsys.readouterr().err


def test_a_learned_statistic_measures_a_workspace(files):
    learned = ["estimator=mlp", "statistic=waldo", "data.train=3000", "optimizer.steps=150"]
    workspace("run_dir=run", *learned)
    found = metrics("run")["measurement"]
    exact = found["asymptotic"]["upper_limit"]["observed"]
    assert found["upper_limit"]["observed"] == pytest.approx(exact, rel=0.15)
    evaluate(["run=run", "measurement=limit", *SMALL])
    again = metrics("measurement_report")["measurement"]["upper_limit"]["observed"]
    assert again == pytest.approx(found["upper_limit"]["observed"], rel=0.05)


def test_a_saved_run_is_measured_later_with_the_simulator_that_is_named(files, refusal):
    written("sim.py", "def draw(theta, rng):\n    return rng.normal(theta)")
    written("obs.csv", "x0\n1.0\n")
    task = ["task.function=sim.py:draw", "task.bounds={mu:[0,8]}"]
    train("experiment=simulator", *task, "run_dir=run", "data.cache=null")
    words = ["run=run", "measurement=interval", "observations=obs.csv", "measurement.budget=8000"]
    assert "+task.function=sim.py:draw" in refusal(words, command=evaluate)
    for _ in range(2):
        evaluate([*words, "+task.function=sim.py:draw"])
    sets = metrics("measurement_report")["measurement"]["confidence_set"]
    assert sets["lower"][0] < 1 < 1.5 < sets["upper"][0] < 2.5
    assert "Verdict" in Path("measurement_report/report.html").read_text("utf-8")


def test_a_sweep_over_a_patch_set_gives_limits_against_mass(files):
    written("sig.json", patch_set(one_bin(), {(100, 1): signal(20.0), (200, 1): signal(10.0)}))
    workspace("-m", "task.signal=m100_w1,m200_w1", "run_dir=sweep")
    limits = pd.read_csv("sweep/measurement/limits.csv", index_col="mass")["observed"]
    assert limits[200] == pytest.approx(2 * limits[100], rel=0.1)


def test_a_calibrated_run_reports_its_measurement_before_its_verdict(files):
    train("run_dir=run", "measurement=limit", "measurement.observation=[1]", *SMALL)
    assert metrics("run")["measurement"]["upper_limit"]["observed"] == pytest.approx(
        gaussian_limit(1), rel=0.1
    )
    headings = re.findall(r"<h2>([^:<]+)", Path("run/report.html").read_text("utf-8"))
    assert headings[:3] == ["Result", "Verdict", "Goodness of fit"]


def test_a_limit_beyond_the_range_fails_the_command_and_keeps_the_rest(files, capsys):
    with pytest.raises(SystemExit):
        workspace("run_dir=run", "task.upper=1")
    assert "error: The upper limit lies beyond the range of mu" in capsys.readouterr().err
    assert "upper_limit" not in metrics("run")["measurement"]
    assert "goodness_of_fit" in metrics("run")["measurement"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["calibrator=none", "levels"], "nothing to do"),
        (["measurement=limit", "measurement.observation=[1,2]"], "data.n agree"),
        (
            ["measurement=limit", "measurement.observation=[1]", "measurement.background=99"],
            "no signal",
        ),
        (
            [
                "measurement=interval",
                "measurement.observation=[1]",
                r"+measurement.labels.a='$\no$'",
            ],
            "LaTeX",
        ),
    ],
)
def test_what_cannot_be_measured_is_refused_before_training(typed_in, refusal, overrides, message):
    assert message in refusal(*overrides)
