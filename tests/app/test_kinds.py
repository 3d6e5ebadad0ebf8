"""Every kind of parameter at once, through both commands."""

import shlex

import numpy as np
import pandas as pd
import pytest

import lf2i_lightning as lf
from lf2i_lightning.app import evaluate, train
from tests.app.runs import metrics
from tests.manual import blocks

PAGE = "problem.md#decades-angles-integers-and-constraints"
QUICK = ["estimator=mlp", "calibrator=chi_squared", "levels=[0.9]", "measured_sets=4"]
QUICK += ["data.train=3000", "data.calibration=300", "data.diagnostics=100", "optimizer.steps=200"]


@pytest.fixture
def command(typed_in):
    (typed_in / "binary.py").write_text(blocks(PAGE, "python")[0])
    return [*shlex.split(blocks(PAGE, "sh")[0].replace("\\\n", " "))[2:], *QUICK, "logger=none"]


def test_the_manuals_run_gives_whole_limits_and_crosses_the_seam(command, typed_in):
    train.main(command)
    assert (typed_in / "runs/binary/figures/joint_region.png").exists()
    assert lf.load("runs/binary").space.where == "m1 >= m2"
    assert not metrics("runs/binary")["notes"]["simulations"]["failed"]
    np.save("seen.npy", [[0, 1, 0, 3, 40, 6]])
    evaluate.main(["run=runs/binary", "observations=seen.npy", "output=sets.csv", "plots=0"])
    phase, k = pd.read_csv("sets.csv")[["lower", "upper"]].to_numpy()
    assert phase[0] > 5 and phase[1] < 1.3 and k[0] <= 3 <= k[1] and not (k % 1).any()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("task.log=[phase]", "above 0"),
        ('task.where="m1 > 60"', "no part"),
        ("task.integer=[n]", "must name"),
    ],
)
def test_a_contradiction_is_refused_before_any_simulation(
    command, typed_in, refusal, change, cause
):
    (typed_in / "binary.py").write_text("def simulate(theta): open('called', 'w')")
    assert cause in refusal([*command, change], command=train.main)
    assert not (typed_in / "called").exists()
