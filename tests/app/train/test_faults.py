"""Real signals and a real refusal to write, at each stage of a run."""

import multiprocessing
import os
import resource
import shutil
import signal
import sys
from itertools import cycle
from pkgutil import resolve_name

import numpy as np
import pytest

import lf2i_lightning as lf
from lf2i_lightning.report import run
from tests.app.runs import answers, metrics, train, write_bare_report

# Where to strike: a function, which call of it, and what the next attempt needn't repeat.
MOMENTS = {
    "start": ("lf2i_lightning.app.train.run:provenance", 1, []),
    "training": ("lf2i_lightning.training.module:EstimatorModule.training_step", 50, []),
    "checkpoint": ("os:fsync", 4, []),
    "calibration": ("lf2i_lightning.training.callbacks:calibrate_source", 1, ["training"]),
    "diagnostics": ("lf2i_lightning.training.callbacks:diagnose", 1, ["training", "calibration"]),
    "report": ("lf2i_lightning.report.run:write_report", 1, ["training", "calibration"]),
}
FAULTS = ["SIGTERM", "SIGKILL", "full disk"]


def strike(fault):
    if fault == "full disk":
        resource.setrlimit(resource.RLIMIT_FSIZE, (8, 8))
    else:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may have turned it off
        os.kill(os.getpid(), signal.Signals[fault])


def train_until(fault, function, call, folder, errors, overrides):
    os.chdir(folder)
    run.write_report = write_bare_report
    owner, _, name = function.replace(":", ".").rpartition(".")
    original, calls = resolve_name(function), []

    def striking(*args, **kwargs):
        calls.append(None)
        if len(calls) == call:
            strike(fault)
        return original(*args, **kwargs)

    setattr(resolve_name(owner), name, striking)
    with open(errors.fileno(), "w", closefd=False) as sys.stderr:
        train(*overrides)


@pytest.fixture
def struck(quick):
    """Runs the command in a process of its own, and gives its exit status and its last words."""
    context = multiprocessing.get_context("forkserver")  # imports Lightning once for all
    context.set_forkserver_preload(["lf2i_lightning.app.train.fit", "lf2i_lightning.app.train.run"])

    def attempt(fault, function, call, *overrides):
        reader, writer = context.Pipe(duplex=False)
        arguments = (fault, function, call, quick, writer, overrides)
        process = context.Process(target=train_until, args=arguments)
        process.start()
        writer.close()
        with reader, open(reader.fileno(), closefd=False) as errors:
            text = errors.read()
        process.join()
        return process.exitcode, text

    return attempt


@pytest.mark.parametrize(("fault", "moment"), list(zip(cycle(FAULTS), MOMENTS)))
def test_a_struck_run_fails_does_not_load_and_resumes(struck, unbroken, fault, moment):
    function, call, reused = MOMENTS[moment]
    status, errors = struck(fault, function, call, "run_dir=run")
    assert status == {"SIGTERM": 143, "SIGKILL": -9, "full disk": 1}[fault]
    assert "Traceback" not in errors
    if fault != "SIGKILL":
        assert ("SIGTERM" if fault == "SIGTERM" else "disk is full") in errors.splitlines()[-1]
        assert f"run_dir={os.path.abspath('run')}" in errors.splitlines()[-1]
    with pytest.raises(lf.InputError, match="finished run"):
        lf.load("run")
    assert not os.path.exists("run/metrics.json")

    train("run_dir=run")
    assert metrics("run")["reused"] == reused
    np.testing.assert_array_equal(answers("run"), answers(unbroken))
    assert metrics("run")["levels"] == metrics(unbroken)["levels"]


@pytest.mark.parametrize("moment", ["checkpoint", "calibration"])
def test_ctrl_c_says_how_to_resume_and_leaves_no_partial_file(struck, quick, moment):
    status, errors = struck("SIGINT", *MOMENTS[moment][:2], "overwrite=true")
    (dated,) = quick.glob("outputs/*/*")
    assert status == 130
    assert "Traceback" not in errors
    assert errors.splitlines()[-1].endswith(f"run_dir={dated} and without overwrite=true")
    assert not list(quick.rglob("*.partial"))


def test_training_goes_on_from_its_checkpoint_and_only_with_its_config(struck, refusal, capsys):
    struck("SIGKILL", *MOMENTS["training"][:2], "run_dir=run")
    assert "another config" in refusal("run_dir=run", "data.train=700")
    train("run_dir=run")
    assert "from the last checkpoint" in capsys.readouterr().err
    with open("run/logs/version_1/metrics.csv") as log:
        header, first = log.readline().strip().split(","), log.readline().split(",")
    assert int(first[header.index("step")]) >= 40


def test_sigterm_ends_a_sweep_and_the_same_command_finishes_it(struck):
    sweep = ("-m", "seed=0,1,2", "run_dir=sweep")
    status, _ = struck("SIGTERM", MOMENTS["diagnostics"][0], 2, *sweep)
    assert status == 143
    assert not os.path.exists("sweep/2")
    first = metrics("sweep/0")
    train(*sweep)
    assert metrics("sweep/0") == first
    assert [metrics(f"sweep/{job}")["reused"] for job in (1, 2)] == [
        ["training", "calibration"],
        [],
    ]


def test_a_run_killed_while_it_logs_is_whole_and_is_logged_again(struck, quick, unbroken):
    job = ("run_dir=run", "logger=wandb")
    assert struck("SIGKILL", "lf2i_lightning.app.train.fit:Pipeline.log_results", 1, *job)[0] == -9
    np.testing.assert_array_equal(answers("run"), answers(unbroken))
    assert not list(quick.glob("run/wandb/offline-run-*/files/media/table"))
    train(*job)
    assert list(quick.glob("run/wandb/offline-run-*/files/media/table"))


def test_damaged_weights_are_made_again_and_a_damaged_checkpoint_is_named(quick, unbroken, capsys):
    for name in ("weights", "both"):
        shutil.copytree(unbroken / "checkpoints", f"{name}/checkpoints")
        shutil.copy(unbroken / "provenance.json", name)
        os.truncate(f"{name}/checkpoints/estimator.safetensors", 1000)
    train("run_dir=weights")
    np.testing.assert_array_equal(answers("weights"), answers(unbroken))
    os.truncate("both/checkpoints/last.ckpt", 1000)
    with pytest.raises(SystemExit, match="1"):
        train("run_dir=both")
    assert "last.ckpt is damaged" in capsys.readouterr().err.splitlines()[-1]


def test_an_irreproducible_simulator_resumes_within_its_run_only(struck, quick):
    (quick / "unseeded.py").write_text(
        "import numpy\ndef simulate(theta): return numpy.random.default_rng().normal(theta)"
    )
    job = ("experiment=simulator", "task.function=unseeded.py:simulate", "task.bounds={a:[-9,9]}")
    struck("SIGKILL", *MOMENTS["diagnostics"][:2], *job, "run_dir=run")
    train(*job, "run_dir=run")
    assert metrics("run")["reused"] == ["training", "calibration"]
    first = answers("run")
    train(*job, "run_dir=run", "overwrite=true")
    assert not np.allclose(answers("run"), first)
