"""Runs with the user's own estimator and statistic, asked for again after an edit."""

import sys
from pathlib import Path

import pytest

from tests.app.runs import contents, metrics, train

ESTIMATOR = """
import os
from lf2i_lightning.estimators.predictor import Predictor

class Mine(Predictor):
    def loss(self, theta, x):
        if self.training:
            self.taken = getattr(self, "taken", 0) + 1
            if self.taken == int(os.getenv("STOP_AT", 0)):
                raise KeyboardInterrupt
        return 1.0 * float(os.getenv("WEIGHT", 1)) * super().loss(theta, x)
"""
STATISTIC = """
import os
from lf2i_lightning.statistics.waldo import Waldo

class Mine(Waldo):
    def score(self, summary, theta):
        bump = 1.0 * float(os.getenv("BUMP", 0))
        return super().score(summary, theta) + bump * (theta[..., 0] > 9)

def section(procedure, diagnosis, source):
    from lf2i_lightning.report.page import Section
    if os.getenv("STOP_AT") == "-1":
        raise KeyboardInterrupt
    return Section("Mine")
"""
OWN = (
    *("estimator._target_=my_estimator.Mine", "statistic._target_=my_statistic.Mine"),
    *("sections=[{_target_:my_statistic.section,_partial_:true}]", "optimizer.steps=40"),
)


@pytest.fixture
def own(quick, monkeypatch):
    """Runs the command as a new process would, with any file edited and any variable set."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(*overrides, edited=None, comment="", **variables):
        with monkeypatch.context() as patch:
            for name, source in {"estimator": ESTIMATOR, "statistic": STATISTIC}.items():
                text = source.replace("1.0", "1.00001") if name == edited else source
                Path(f"my_{name}.py").write_text(comment + text)
                sys.modules.pop(f"my_{name}", None)
            for name, value in variables.items():
                patch.setenv(name, str(value))
            train(*OWN, "run_dir=run", *overrides)

    return run


def test_a_finished_run_is_refused_with_the_change_named(own, refusal, capsys):
    own()
    before = contents("run")
    own(comment="# A remark.")
    assert "already holds this run" in capsys.readouterr().out
    for change, words in [
        ({"edited": "estimator"}, "estimator has changed since (my_estimator.py"),
        ({"edited": "statistic"}, "(my_statistic.py was edited)"),
        ({"WEIGHT": 2}, "estimator gave other values"),
        ({"BUMP": 1}, "statistic gave other values"),
    ]:
        assert words in refusal(command=lambda change=change: own(**change))
    assert contents("run") == before


def test_an_unfinished_run_keeps_only_what_an_edit_leaves_valid(own, refusal, capsys):
    with pytest.raises(SystemExit, match="130"):
        own(STOP_AT=35)
    assert "my_estimator.py" in refusal(command=lambda: own(edited="estimator"))
    with pytest.raises(SystemExit, match="1"):
        own(WEIGHT=2)
    assert "estimator gave other values" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="130"):
        own(STOP_AT=-1)
    own(edited="statistic")
    assert metrics("run")["reused"] == ["training"]


def test_runs_share_an_estimator_only_while_its_source_and_behaviour_hold(own):
    changes = [{}, {"edited": "statistic"}, {"edited": "estimator"}, {"WEIGHT": 2}]
    for number, change in enumerate(changes):
        own("cache_dir=cache", f"run_dir=run{number}", **change)
    assert [metrics(f"run{number}")["reused"] for number in range(4)] == [[], ["training"], [], []]
