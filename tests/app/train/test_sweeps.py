import os

import numpy as np
import pytest
import yaml

from tests.app.runs import ROOT, answers, contents, metrics, train

SIMULATOR = """
import os, signal, sys
from pathlib import Path

def simulate(theta, rng, shift=0, act=None):
    with open("calls", "a") as calls:
        print(len(theta), file=calls)
    if act == "raise" and Path("broken").exists():
        raise SystemExit
    return theta + shift + rng.normal(size=theta.shape)
"""
OWN_SIMULATOR = (
    "experiment=simulator",
    "task.function=own_simulator.py:simulate",
    "task.bounds={theta:[-10,10]}",
    "data.cache=${cache_dir}",
)
# A report section, which runs in the job's process after calibration.
HOOKS = """
import os, signal, time
from pathlib import Path
from lf2i_lightning.report import run
from lf2i_lightning.report.page import Section
from tests.app.runs import write_bare_report

def bare(procedure, diagnosis, source):
    run.write_report = write_bare_report
    return Section("Process", metrics={"process": os.getpid()})

def preempted_once(procedure, diagnosis, source):
    if not Path("preempted").exists():
        Path("preempted").touch()
        os.kill(os.getpid(), signal.SIGTERM)  # SLURM's warning, which must not end the job
        os.kill(os.getpid(), signal.SIGUSR2)
        time.sleep(60)
    return bare(procedure, diagnosis, source)
"""


@pytest.fixture
def elsewhere(quick, monkeypatch):
    """For jobs in other processes."""
    (quick / "job_hooks.py").write_text(HOOKS)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return quick


def test_jobs_share_an_estimator_only_where_later_stages_differ(quick, unbroken, capsys):
    train("-m", "data.diagnostics=300,200", "optimizer.steps=80,40", "run_dir=sweep")
    assert [metrics(f"sweep/{job}")["reused"] for job in range(4)] == [
        [],
        [],
        ["training"],
        ["training"],
    ]
    np.testing.assert_array_equal(answers("sweep/2"), answers(unbroken))
    assert metrics("sweep/2")["health"] == metrics(unbroken)["health"]
    assert not np.allclose(answers("sweep/3"), answers(unbroken))
    report = (quick / "sweep/report.html").read_text()
    assert "optimizer.steps" in report
    assert "data.train" not in report
    assert not (quick / "sweep/.lf2i-sweep").exists()


def test_a_failing_job_spares_the_rest_and_a_rerun_does_only_that(quick, capsys):
    (quick / "own_simulator.py").write_text(SIMULATOR)
    (quick / "broken").touch()
    sweep = ("-m", *OWN_SIMULATOR, "+task.options.act=raise,none", "run_dir=sweep")
    with pytest.raises(SystemExit, match="1"):
        train(*sweep)
    assert "1 of 2 jobs failed (0)" in capsys.readouterr().err.splitlines()[-1]
    assert "1 unfinished" in (quick / "sweep/report.html").read_text()
    finished = contents("sweep/1")
    assert metrics("sweep/1")
    (quick / "broken").unlink()
    train(*sweep)
    assert metrics("sweep/0")
    assert contents("sweep/1") == finished


def test_a_cache_serves_simulations_and_weights_until_the_simulator_changes(quick):
    def simulated_rows(name):
        (quick / "calls").write_text("")
        train(*OWN_SIMULATOR, "cache_dir=cache", f"run_dir={name}")
        return sum(map(int, (quick / "calls").read_text().split()))

    (quick / "own_simulator.py").write_text(SIMULATOR)
    assert simulated_rows("first") >= 1000
    assert 0 < simulated_rows("second") < 300  # those that show it unchanged
    assert metrics("second")["reused"] == ["training"]
    (quick / "own_simulator.py").write_text(SIMULATOR.replace("shift=0", "shift=0.5"))
    assert simulated_rows("third") >= 1000
    assert metrics("third")["reused"] == []


@pytest.mark.filterwarnings(
    "ignore:The ``declarative_base\\(\\)`` function is now available",
    "ignore:GridSampler is experimental",
)
def test_optuna_finds_the_smallest_sets_among_runs_that_pass(quick):
    # With a narrow prior the χ² cut-off under-covers, however small its sets are.
    train(
        *("-m", "hydra/sweeper=optuna", "hydra/sweeper/sampler=grid"),
        *("calibrator=chi_squared,monte_carlo", "data.calibration=100000", "data.diagnostics=6000"),
        "run_dir=search",
    )
    runs = [metrics(f"search/{job}") for job in range(2)]
    (passed,) = [run for run in runs if run["verdict"] == "pass"]
    assert [run["objective"] for run in runs if run is not passed] == [None]
    best = yaml.safe_load((quick / "search/optimization_results.yaml").read_text())
    assert best["best_params"] == {"calibrator": "monte_carlo"}
    assert best["best_value"] == passed["objective"]
    checked = passed["levels"]["0.9"]["mean_size"]
    assert passed["objective"] != checked
    assert passed["objective"] == pytest.approx(checked, rel=0.25)


def test_joblib_jobs_run_in_other_processes_and_train_once(elsewhere, unbroken):
    train(
        *("-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "data.diagnostics=200,300"),
        *("sections=[{_target_:job_hooks.bare,_partial_:true}]", "run_dir=sweep"),
    )
    runs = [metrics(f"sweep/{job}") for job in range(2)]
    assert os.getpid() not in [run["process"] for run in runs]
    assert sorted(run["reused"] for run in runs) == [[], ["training"]]
    np.testing.assert_array_equal(answers("sweep/0"), answers(unbroken))
    assert (elsewhere / "sweep/report.html").exists()


def test_submitit_requeues_a_preempted_job_which_resumes(elsewhere, unbroken):
    train(
        *("-m", "hydra/launcher=submitit_local", "run_dir=sweep"),
        "sections=[{_target_:job_hooks.preempted_once,_partial_:true}]",
    )
    assert metrics("sweep/0")["reused"] == ["training", "calibration"]
    np.testing.assert_array_equal(answers("sweep/0"), answers(unbroken))
