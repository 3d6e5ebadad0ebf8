"""Runs that earlier releases saved still open, and give the same numbers.

`tools/save_format_runs.py` made them. Never save one again, or edit the user's code below, to get
a test to pass.
"""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import zuko

import lf2i_lightning as lf
from lf2i_lightning import storage
from lf2i_lightning.app import evaluate

RUNS = Path(__file__).parent / "runs"
FOLDERS = sorted(path.parent for path in RUNS.glob("format_*/*/procedure.json"))
FORMAT_1_CLASSES = """
    ACORE BFF BoostedMoments Categories Check ChiSquaredNull Columns Conditions DenseEmbedding Flow
    FlowMatching Frequencies Fringe Function GridSurface LogUniform Mixture MixtureDensity
    NetworkSurface Normal Odds PoissonRatio Posterior Predictor PrincipalComponents Procedure
    Product Profile QuantileTable Raised Regressor ResidualCNN SbiPosterior Space Squash Support
    TableNull TorchPrior Truncated Typicality Uniform Waldo WorstOf ZukoFlow
"""


def distance(x, theta):
    return (x[:, 0] - theta[:, 0]).abs()


def squared_distance(x, theta):
    return (x[:, :2] - theta).square().sum(1)


def total_distance(x, theta):
    return (x - theta).abs().sum(1)


def count_distance(x, theta):
    return ((x > 0).sum(1) - theta[:, 0]).abs()


def first_column(x):
    return x[:, 0]


def spread(x):
    return 0.25 + x[:, 0] ** 2 / 50


class Shifted:
    """x ~ N(mass + kind / 2, 1/4)."""

    def log_odds(self, theta, x):
        return -2 * (x[:, 0] - theta[:, 0] - theta[:, 1] / 2) ** 2


class Nearest:
    def log_prob(self, theta, x):
        return -distance(x, theta)


class Doubled(lf.Posterior):
    def score(self, summary, theta):
        return 2 * super().score(summary, theta)


class Gain(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(gain))


class AffineFlow(Gain):
    def forward(self, x):
        affine = zuko.transforms.MonotonicAffineTransform(-self.gain * x, torch.full_like(x, 0.7))
        base = zuko.distributions.DiagNormal(torch.zeros_like(x), torch.ones_like(x))
        return zuko.distributions.NormalizingFlow(affine, base)


class FlowMatchingField(Gain):
    """What is read of sbi's network, without the layers that a new sbi could change."""

    input_shape = condition_shape = torch.Size([1])
    net, t_min, t_max = None, 0.0, 1.0
    mean_base, std_base = torch.zeros(1), torch.ones(1)

    def ode_fn(self, point, x, time):
        return 0.7 * point - self.gain * x


KINDS = lf.Space({"kind": ["a", "b", "c"]})
#: The user's own code, by the run that needs it.
OWN = {
    "comb": {"statistic": distance},
    "fringe": {"statistic": squared_distance},
    "hole": {"statistic": squared_distance},
    "network_surface": {"model": first_column, "variance": spread},
    "own_embedding": {"embedding": torch.nn.Softsign()},
    "own_events": {"statistic": count_distance},
    "priors": {"estimator": Shifted()},
    "raised": {"statistic": distance},
    "ranks": {"statistic": Doubled(Nearest(), KINDS)},
    "rough": {"statistic": total_distance},
    "sbi": {"model": FlowMatchingField(1.3)},
    "uneven": {"statistic": total_distance},
    "zuko": {"model": AffineFlow(1.8)},
}


def answers(procedure, x, theta):
    """What `expected.json` holds, beside x and θ."""
    observed = procedure.observe(x)
    sets = procedure.confidence_sets(observed, 0.9)
    return {
        "verdict": procedure.verdict,
        "check": procedure.check.describe(),
        "statistic": procedure.statistic(observed, theta).tolist(),
        "p_value": procedure.p_value(observed, theta).tolist(),
        "critical_value_0.683": procedure.critical_value(observed, theta, 0.683).tolist(),
        "critical_value_0.9": procedure.critical_value(observed, theta, 0.9).tolist(),
        "lower": sets.lower.tolist(),
        "upper": sets.upper.tolist(),
        "size": sets.size.tolist(),
        "flags": [sorted(flags) for flags in sets.flags],
    }


def expected_of(folder):
    """Four runs are older than 0.1.0, which moved some numbers a little: see their "released"."""
    expected = json.loads((folder / "expected.json").read_text())
    return expected | expected.get("released", {})


def close_to(values):
    """Room for another machine's float32 rounding, and no more."""
    return pytest.approx(np.array(values), rel=1e-3, abs=1e-4, nan_ok=True)


def name_of(folder):
    return f"{folder.parent.name}/{folder.name}"


@pytest.mark.parametrize("folder", FOLDERS, ids=name_of)
def test_a_released_run_gives_the_same_answers(folder):
    procedure, expected = lf.load(folder, **OWN.get(folder.name, {})), expected_of(folder)
    for key, value in answers(procedure, expected["x"], expected["theta"]).items():
        if key in ("verdict", "check", "flags"):
            assert value == expected[key], key
        else:
            assert np.array(value) == close_to(expected[key]), key


@pytest.mark.parametrize("folder", sorted(RUNS.glob("format_*/raised")), ids=name_of)
def test_a_released_run_refuses_another_statistic(folder):
    with pytest.raises(lf.InputError, match="does not reproduce"):
        lf.load(folder, statistic=lambda x, theta: 2 * distance(x, theta))


@pytest.mark.parametrize("folder", sorted(RUNS.glob("format_*/whole_run")), ids=name_of)
def test_evaluate_reads_a_released_run(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = expected_of(folder)
    pd.DataFrame(expected["x"], columns=["x"]).to_csv(tmp_path / "x.csv", index=False)
    options = [f"run='{folder}'", "observations=x.csv", "levels=[0.9]", "output=sets.csv"]
    evaluate.main([*options, "plots=0"])
    sets = pd.read_csv(tmp_path / "sets.csv")
    for limit in ("lower", "upper"):
        assert sets[[limit]].to_numpy() == close_to(expected[limit])


def test_format_1_holds_every_class_that_it_could_save():
    texts = [path.read_text() for path in RUNS.glob("format_1/*/procedure.json")]
    found = set(re.findall(r'"class": "(\w+)"', "".join(texts)))
    assert found == set(FORMAT_1_CLASSES.split())


def test_every_format_has_its_runs():
    versions = range(1, storage.FORMAT_VERSION + 1)
    assert {folder.parent.name for folder in FOLDERS} == {f"format_{n}" for n in versions}
