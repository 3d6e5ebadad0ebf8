"""Save small runs in the current format, for the test that every later release still opens them.

Between them they hold every class that a procedure can. After raising `storage.FORMAT_VERSION`,
or adding a run here, save those whose classes changed: python -m tools.save_format_runs [NAME ...]

A run that is already saved is left as it is.
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import lf2i_lightning as lf
from lf2i_lightning import priors
from lf2i_lightning.app.train import main as train
from lf2i_lightning.calibrators.chi_squared import ChiSquared
from lf2i_lightning.calibrators.monte_carlo import MonteCarlo
from lf2i_lightning.calibrators.quantile_regression import QuantileRegression
from lf2i_lightning.estimators.adapters.columns import Columns
from lf2i_lightning.estimators.adapters.regressor import Regressor
from lf2i_lightning.estimators.adapters.sbi import SbiPosterior
from lf2i_lightning.estimators.adapters.zuko import ZukoFlow
from lf2i_lightning.storage import FORMAT_VERSION
from tests.test_released_runs import KINDS, OWN, answers

FOLDER = Path(__file__).parents[1] / "tests" / "runs" / f"format_{FORMAT_VERSION}"
SIMULATED = "data.train=3000 data.calibration=4000 data.diagnostics=1000"
GAUSSIAN = f"experiment=gaussian {SIMULATED}"
TABLE = "experiment=table data.path=table.csv"
SHORT, NARROW = "optimizer.steps=150", "optimizer.steps=150 estimator.width=16"
LINE = lf.Space({"mu": (-3, 3)})
QUICK = QuantileRegression(steps=200, width=16)


def write_table() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    kind, size = rng.integers(2, size=3000), rng.gamma(3, size=3000)
    table = pd.DataFrame({"kind": np.array(["a", "b"])[kind], "size": size})
    table["u"], table["v"] = rng.normal(kind, 0.5), rng.normal(size, 0.5)
    table["tilt"] = rng.uniform(-1, 1, 3000)
    table["w"] = np.where(rng.random(3000) < 0.2, np.nan, rng.normal(table["tilt"] + size, 0.3))
    table["mass"] = np.exp(size)  # crowded at its low end, which calls for a warp
    for i in range(16):
        table[f"cell_{i:02}"] = rng.normal(size * np.exp(-i / 8), 1)
    table.to_csv("table.csv", index=False)
    return table


def trained(overrides: str, name: str) -> lf.Procedure:
    train(["logger=none", "measured_sets=20", *overrides.split(), f"run_dir={name}"])
    return lf.load(name, **OWN.get(name, {}))


def line_pairs(count: int, seed: int, bump: float = 0) -> lf.Pairs:
    """x ~ N(μ, 1/4), whose deviation is larger by `bump` for μ from 1 to 2."""
    rng = np.random.default_rng(seed)
    theta = rng.uniform(-3, 3, (count, 1))
    return lf.Pairs(theta, rng.normal(theta, 0.5 + bump * (abs(theta - 1.5) < 0.5)))


def on_line(statistic, **options) -> lf.Procedure:
    pairs = line_pairs(1000, 0)
    return lf.calibrate(statistic, LINE, theta=pairs.theta, x=pairs.x, **options)


def raised(name: str) -> lf.Procedure:
    """The checking pairs are noisier in one stretch, which fails and is repaired."""
    check, reserve = line_pairs(6000, 1, bump=0.5), partial(line_pairs, 6000, 2, bump=0.4)
    return on_line(OWN[name]["statistic"], check=check, reserve=reserve)


def sbi(name: str) -> lf.Procedure:
    model = SbiPosterior(OWN[name]["model"], LINE, draws=8, solver_steps=3)
    return on_line(lf.Waldo(model), calibrator=QUICK)


def zuko(name: str) -> lf.Procedure:
    return on_line(lf.Posterior(ZukoFlow(OWN[name]["model"], LINE)), calibrator=QUICK)


def fringe(name: str) -> lf.Procedure:
    """Predictions shrink towards the middle of the labels, so T rises where those thin out."""
    rng = np.random.default_rng(0)
    theta = rng.normal(size=(2000, 2))
    x = padded(rng.normal(np.tanh(theta / 1.5) * 1.5, 0.15))
    space = lf.Space.from_labels(theta, ["a", "b"])
    return lf.calibrate(OWN[name]["statistic"], space, theta=theta, x=x)


def padded(x) -> np.ndarray:
    """Too wide to be emulated, so that T's own law is learned."""
    return np.pad(x, [(0, 0), (0, 127)])


def hole(name: str) -> lf.Procedure:
    """The noise doubles along a diagonal, which takes a window."""
    rng, space = np.random.default_rng(0), lf.Space(dict.fromkeys("ab", (-1, 1)))
    theta = rng.uniform(-1, 1, (8000, 2))
    noise = 0.1 * (1 + np.exp(-((theta.sum(1, keepdims=True) / 0.07) ** 2)))
    x = padded(rng.normal(theta, noise))
    return lf.calibrate(OWN[name]["statistic"], space, theta=theta, x=x)


def rough(name: str) -> lf.Procedure:
    """x is biased in fine stripes, along too many axes for a lattice."""

    def simulate(theta, rng):
        return rng.normal(theta + 0.3 * np.sin(200 * np.asarray(theta)[:, :1]), 0.2)

    space = lf.Space(dict.fromkeys("abcd", (-1, 1)))
    return lf.calibrate(OWN[name]["statistic"], space, simulator=simulate, budget=8000)


def comb(name: str) -> lf.Procedure:
    """The noise peaks two dozen times along the one axis."""
    rng = np.random.default_rng(0)
    theta = rng.uniform(-3, 3, (3900, 1))
    x = rng.normal(theta, 0.1 + 0.1 * np.sin(12 * theta) ** 2)
    return lf.calibrate(OWN[name]["statistic"], LINE, theta=theta, x=x)


def uneven(name: str) -> lf.Procedure:
    """The pairs leave the corners of a declared space of four parameters thin."""
    rng, space = np.random.default_rng(0), lf.Space(dict.fromkeys("abcd", (-3, 3)))
    theta = rng.normal(size=(1500, 4)).clip(-3, 3)
    return lf.calibrate(OWN[name]["statistic"], space, theta=theta, x=rng.normal(theta, 0.3))


def failed(name: str) -> lf.Procedure:
    """The predictions' errors are understated, so the χ² cut-off fails its check."""
    pairs = line_pairs(6000, 0)
    x = np.insert(pairs.x, 0, 0.3, axis=1)
    statistic = lf.Waldo(Columns(LINE, means=[1], variances=[0], sd=True))
    return lf.calibrate(statistic, LINE, theta=pairs.theta, x=x, calibrator=ChiSquared())


def network_surface(name: str) -> lf.Procedure:
    """One parameter and three conditions are too many axes for a lattice."""
    rng = np.random.default_rng(0)
    theta, noise = rng.uniform(-3, 3, (1500, 1)), rng.uniform(0.1, 0.5, (1500, 3))
    x = np.hstack([rng.normal(theta, np.linalg.norm(noise, axis=1)[:, None]), noise])
    statistic, columns = lf.Waldo(Regressor(space=LINE, **OWN[name])), ["y", "p", "q", "r"]
    known = {"columns": columns, "conditions": columns[1:]}
    return lf.calibrate(statistic, LINE, theta=theta, x=x, calibrator=QUICK, **known)


def all_priors(name: str) -> lf.Procedure:
    """BFF under every kind of prior, with a categorical nuisance."""
    space = lf.Space({"mass": (1, 6), "kind": ["a", "b"]}, interest=["mass"])
    parts = [
        priors.Product([priors.LogUniform(["mass"]), priors.Frequencies("kind", [3, 1])]),
        priors.TorchPrior("Gamma", [6, 2]),
        priors.Uniform({"mass": [4, 6]}),
    ]
    prior = priors.Mixture(parts, [2, 1, 1]).within(space)
    rng = np.random.default_rng(0)
    theta = np.c_[rng.uniform(1, 6, 2000), rng.integers(2, size=2000)]
    x = rng.normal(theta @ [[1], [0.5]], 0.5)
    statistic = lf.BFF(OWN[name]["estimator"], space, prior)
    return lf.calibrate(statistic, space, theta=theta, x=x, calibrator=QUICK)


def ranks(name: str) -> lf.Procedure:
    """With categories alone, there is no axis to interpolate along."""

    def simulate(theta):
        return theta + 0.4 * np.random.normal(size=theta.shape)

    statistic = OWN[name]["statistic"]
    return lf.calibrate(statistic, KINDS, simulator=simulate, budget=3000, calibrator=MonteCarlo())


def own_events(name: str) -> lf.Procedure:
    """A run with code of the user's keeps some of its datasets, to recognise that code by."""

    def simulate(theta, rng):
        return [rng.normal(2, 1, rng.poisson(rate)) for rate in np.asarray(theta)[:, 0]]

    statistic, space = OWN[name]["statistic"], lf.Space({"rate": (0, 8)})
    return lf.calibrate(statistic, space, simulator=simulate, budget=3000, calibrator=QUICK)


def binary(theta, rng):
    flux, phase, k = np.asarray(theta).T
    return rng.normal(np.c_[np.log(flux), np.cos(phase), np.sin(phase), k], 0.2)


def ordered(theta, rng):
    """It fails where the second parameter is the larger."""
    theta = np.asarray(theta)
    return np.where(theta[:, :1] >= theta[:, 1:], rng.normal(theta, 0.3), np.nan)


def line_in_noise(theta, rng):
    height, place = np.asarray(theta).T[..., None]
    return rng.normal(height * np.exp(-(((np.linspace(0, 1, 80) - place) / 0.1) ** 2)), 0.5)


def simulated(function: Callable, bounds: str) -> str:
    task = f"task.function={__file__}:{function.__name__} task.bounds={{{bounds}}}"
    return f"experiment=simulator {task} {SIMULATED} {NARROW} data.cache=null"


def runs(table: pd.DataFrame) -> dict:
    """By name: train.py's overrides, or a function that calibrates; then x and θ."""

    def rows(features: str, parameters: list[str]) -> tuple[list, list]:
        # From the dense end of the labels to the thin one, and one with no w.
        chosen = table.sort_values("size").iloc[[100, 700, 1500, 2300, 2900]]
        chosen = pd.concat([chosen, table[table["w"].isna()][:1]]).replace({"a": 0, "b": 1})
        x, theta = chosen.filter(regex=features), chosen[parameters].astype(float)
        return x.round(3).to_numpy().tolist(), theta.round(3).to_numpy().tolist()

    def drawn(function: Callable, theta: list, tested: int) -> tuple[list, list]:
        x = function(np.array(theta, float), np.random.default_rng(0))
        return x.round(3).tolist(), [row[:tested] for row in theta]

    pair = [[0.5], [3]], [[1.5], [1.5]]
    line = [[-2.9], [-0.6], [0.4], [0.8], [2.7], [9]], [[-2.2], [-1], [0.9], [1.5], [2.1], [3]]
    wide = [[-9.5], [-4], [0.5], [3], [7], [40]], [[-8], [-3], [1.5], [1.5], [6], [10]]
    counts = [[93, 81], [120, 70], [60, 66], [150, 90], [75, 50], [110, 100]]
    return {
        "on_off": (f"{SIMULATED} {SHORT}", counts[:2], [[2.0], [2.0]]),
        "table": (
            f"{TABLE} {SHORT} data.parameters=[kind,size] data.features=[u,v]",
            [[0, 2], [1, 4]],
            [[0, 2.5], [1, 3.5]],
        ),
        "hole": (
            hole,
            padded([[0.2, -0.1], [0.5, -0.3], [-0.6, 0.4], [0.7, 0.6]]).tolist(),
            [[0, 0], [0.4, -0.5], [-0.5, 0.6], [0.6, 0.5]],
        ),
        "rough": (
            rough,
            [[0.2, -0.1, 0, 0], [0.5, -0.3, 0.9, -0.9]],
            [[0, 0, 0, 0], [0.1, -0.5, 1, -1]],
        ),
        "mlp": (f"{GAUSSIAN} {SHORT} estimator=mlp", *pair),
        "odds": (f"{GAUSSIAN} {SHORT} estimator=odds statistic=bff", *pair),
        "whole_run": (f"{GAUSSIAN} {NARROW} estimator=mlp logger=csv", *wide),
        "datasets": (
            f"{GAUSSIAN} {NARROW} data.n=[1,3] calibrator=quantile_regression",
            [[[0.5]], [[-4], [-3], [-5.5]], [[3]], [[1], [2], [0.6]], [[-8]], [[7], [6], [7.5]]],
            [[1.5], [-3.5], [1.5], [1.5], [-7], [6]],
        ),
        "acore": (
            f"{SIMULATED} {NARROW} estimator=odds estimator.rank=4 statistic=acore embedding=mlp "
            "estimator.embedding.features=4 estimator.embedding.hidden=[8] "
            "calibrator=monte_carlo calibrator.points=25 data.calibration=20000",
            counts,
            [[2], [2], [0], [5], [1], [0.3]],
        ),
        "ties": (
            f"experiment=feldman_cousins {SIMULATED} calibrator=monte_carlo",
            [[0], [2], [6], [6], [12], [25]],
            [[0.5], [0], [1], [7], [5], [20]],
        ),
        "xgboost": (
            f"{TABLE} data.parameters=[size,tilt] data.interest=[size] data.features=[v,w] "
            "data.missing=[w] estimator=xgboost estimator.trees=12 estimator.depths=[2] "
            "estimator.learning_rate=0.4 calibrator=quantile_regression",
            *rows("^[vw]$", ["size"]),
        ),
        "cnn": (
            f"{TABLE} {NARROW} data.parameters=[size] data.features=[cell_*] estimator=cnn "
            "estimator.embedding.grid=[4,4] estimator.embedding.channels=4 "
            "estimator.embedding.outputs=4 calibrator=chi_squared",
            *rows("cell", ["size"]),
        ),
        "warped": (
            f"{TABLE} {NARROW} data.parameters=[mass] data.features=[cell_*] estimator=mixture "
            "estimator.components=3 embedding=components estimator.embedding.components=3 "
            "statistic=posterior",
            *rows("cell", ["mass"]),
        ),
        "robust": (
            f"{TABLE} {NARROW} data.parameters=[size] data.features=[v] estimator=robust_mixture "
            "statistic=posterior",
            *rows("^v$", ["size"]),
        ),
        "comb": (comb, line[0][:5], [[-2.8], [-0.5], [0.2], [0.7], [2.5]]),
        "own_embedding": (
            f"{GAUSSIAN} {NARROW} estimator=flow estimator.embedding={{_target_:torch.nn.Softsign}}"
            " calibrator=quantile_regression",
            *wide,
        ),
        "uneven": (uneven, [[0, 0, 0, 0.4], [2, 1, 0, 1]], [[0.2, 0, 0, 0], [2.5, 1.5, 0, 1]]),
        "raised": (raised, *line),
        "failed": (failed, [[0.3, mean] for (mean,) in line[0]], line[1]),
        "sbi": (sbi, *line),
        "zuko": (zuko, *line),
        "fringe": (
            fringe,
            padded([[0, 0.2], [0.8, -0.5], [1.2, 0], [-1, 1], [0.1, -1.4], [-1.3, -0.6]]).tolist(),
            [[0.1, 0], [1, -0.7], [2.2, 0], [-1.6, 1.6], [0, -2.4], [-2.2, -0.8]],
        ),
        "network_surface": (
            network_surface,
            [[y, p, 0.3, 0.6 - p] for y, p in [(-2.9, 0.1), (-0.6, 0.3), (0.4, 0.5)]]
            + [[0.8, 0.12, 0.12, 0.12], [2.7, 0.48, 0.48, 0.48], [2.5, 0.9, 0.3, 0.3]],
            line[1],
        ),
        "priors": (
            all_priors,
            [[0.8], [2], [3.1], [4], [5.2], [6.6]],
            [[1.2], [2.5], [2.2], [4.4], [4.2], [6]],
        ),
        "ranks": (
            ranks,
            [[-0.3], [0.5], [0.7], [1.45], [2.1], [5]],
            [[0], [1], [0], [2], [2], [1]],
        ),
        "kinds": (
            simulated(binary, "flux:[0.01,100],phase:[0,6.283185307],k:[1,4]")
            + " task.log=[flux] task.periodic=[phase] task.integer=[k] task.interest=[flux,phase]"
            " task.where='flux<30*k'",
            *drawn(binary, [[0.02, 0.05, 1], [1, 3, 2], [50, 6.2, 4]], 2),
        ),
        "failing": (
            simulated(ordered, "a:[0,5],b:[0,5]") + " task.interest=[a]",
            *drawn(ordered, [[0.5, 0.2], [3, 2.9], [4.5, 1]], 1),
        ),
        "spectrum": (
            simulated(line_in_noise, "height:[0,3],place:[0.2,0.8]") + " task.interest=[height]",
            *drawn(line_in_noise, [[0.1, 0.3], [1.5, 0.5], [2.9, 0.7]], 1),
        ),
        "events": (
            f"experiment=unbinned {SIMULATED} {NARROW}",
            [[[mass] for mass in np.linspace(0.1, 4, n).round(3).tolist()] for n in (0, 30, 70)],
            [[0], [0.5], [2]],
        ),
        "own_events": (own_events, [[], [1.5, -0.2], [2, 3, 1, 0.4, 2.2]], [[0.5], [3], [4]]),
        "profiles": (
            f"{NARROW} estimator=odds estimator.rank=8 statistic=acore data.train=5000 "
            "data.calibration=4000 data.diagnostics=1000",
            counts,
            [[2], [2], [0], [5], [1], [0.3]],
        ),
    }


def without(prefix: str, value):
    if isinstance(value, dict):
        return {key: without(prefix, item) for key, item in value.items()}
    return value.replace(prefix, "") if isinstance(value, str) else value


def copy_whole(run: Path, folder: Path) -> None:
    """All but the report, and what tells of the machine that made it."""
    shutil.copytree(run, folder, ignore=shutil.ignore_patterns("figures", "*.html", ".*"))
    here, config, last = f"{Path.cwd()}/", folder / "config.yaml", folder / "checkpoints/last.ckpt"
    config.write_text(without(here, config.read_text()))
    checkpoint = torch.load(last)
    torch.save(checkpoint | {"callbacks": without(here, checkpoint["callbacks"])}, last)
    provenance = json.loads((folder / "provenance.json").read_text())
    (folder / "provenance.json").write_text(json.dumps(provenance | {"platform": ""}, indent=2))


def main(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for name, (recipe, x, theta) in runs(write_table()).items():
            if (folder := FOLDER / name).exists() or (names and name not in names):
                continue
            procedure = recipe(name) if callable(recipe) else trained(recipe, name)
            expected = {"x": x, "theta": theta} | answers(procedure, x, theta)
            if name == "whole_run":
                copy_whole(Path(name), folder)
            else:
                procedure.save(folder)
            (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(sys.argv[1:])
