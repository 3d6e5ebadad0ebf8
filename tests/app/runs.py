"""Small runs of the real command, and ways to look at them."""

import json
from pathlib import Path

import numpy as np

import lf2i_lightning as lf
from lf2i_lightning.app.train import main

ROOT = Path(__file__).parents[2]
TINY = [
    "experiment=gaussian",
    "estimator=mlp",
    "calibrator=chi_squared",
    "data.train=600",
    "data.calibration=400",
    "data.diagnostics=200",
    "optimizer.steps=80",
    "levels=[0.9]",
    "logger=csv",
]


def tiny(*overrides):
    """`TINY` with `overrides`. One that is a bare key just removes that key."""
    keys = {word.partition("=")[0] for word in overrides}
    flags = [word for word in overrides if word.startswith("-")]
    rest = [word for word in overrides if word not in flags and "=" in word]
    return [*flags, *(word for word in TINY if word.partition("=")[0] not in keys), *rest]


def train(*overrides):
    main(tiny(*overrides))


def metrics(folder):
    return json.loads((Path(folder) / "metrics.json").read_bytes())


def answers(folder):
    """The saved run's statistic and p-values at a few points of the Gaussian task."""
    procedure, x = lf.load(folder), np.linspace(-6, 6, 25)[:, None]
    return np.stack([procedure.statistic(x, x + 1), procedure.p_value(x, x + 1)])


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def write_bare_report(folder, *args, **kwargs):
    """Stands in for the report, whose figures cost more than the rest of a tiny run."""
    (folder / "report.html").write_text("<html></html>")
