"""The commands and code in the pages on simulators, conditions and Cal-PIT, at small sizes."""

import json
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import norm

import lf2i_lightning as lf
from lf2i_lightning.app.train import main
from lf2i_lightning.report import run
from tests.app.runs import write_bare_report
from tests.manual import blocks

SMALL = [
    "estimator=mlp",
    "optimizer.steps=150",
    "calibrator=chi_squared",
    "data.train=2000",
    "data.calibration=500",
    "data.diagnostics=200",
    "levels=[0.9]",
    "logger=none",
    "measured_sets=4",
]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(run, "write_report", write_bare_report)


def train_as_in(address, *overrides):
    command, *words = shlex.split(blocks(address, "sh")[0].replace("\\\n", " "))
    assert command == "lf2i-train"
    main([*words, *SMALL, *overrides])


def execute(code):
    variables = {"__name__": "how_to"}
    exec(code, variables)
    return variables


def test_a_function_in_the_users_file_runs_and_is_simulated_once():
    Path("my_sim.py").write_text(blocks("simulators.md")[0])
    train_as_in("simulators.md")
    observed = pd.DataFrame({"centre": [5.0], "left": [2.6], "right": [2.6]})
    sets = lf.load("runs/line").confidence_sets(observed, 0.9)
    assert 1 < sets.lower[0, 0] < 3 < sets.upper[0, 0]

    def cached():
        return {path: path.stat().st_size for path in Path("simulation_cache").rglob("*.block")}

    before = cached()
    train_as_in("simulators.md", "overwrite=true")
    assert cached() == before != {}


def test_a_one_row_simulator_gives_the_poisson_interval(cheap_calibrator):
    sets = execute(blocks("simulators.md#in-python")[0])["sets"]
    assert [sets.lower[0, 0], sets.upper[0, 0]] == pytest.approx([7.1, 18.8], abs=1.2)


def test_the_galaxy_run_is_conditional_on_its_noise():
    train_as_in("problem.md#conditions")
    procedure = lf.load("runs/galaxy")
    assert procedure.conditions_of([[20, 19, 18, 18, 18, 0.2]]).tolist() == [[0.2]]


def test_the_cal_pit_run_rejects_its_model_and_mends_it():
    train_as_in("results.md#cal-pit-in-a-run", "sections.0.pairs=4000")
    found = json.loads(Path("runs/cal_pit/metrics.json").read_bytes())["cal_pit"]["theta"]
    assert found["global_p_value"] < 0.01
    assert found["recalibrated_cdf_error"] < found["cdf_error"] / 2


def test_the_cal_pit_example_widens_its_model():
    found = execute(blocks("results.md#cal-pit-in-python")[0])
    assert found["p_values"][0] < 0.01
    assert found["limits"].ravel() == pytest.approx(norm.ppf([0.05, 0.95], 1.9, 2.9), abs=1)
