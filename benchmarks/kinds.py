"""Coverage and size of 90% sets at fixed θ, for each kind of parameter, beside the exact size.

    python -m benchmarks.kinds train [CASE ...]   # train.py with default settings
    python -m benchmarks.kinds api [CASE ...]     # lf.calibrate on the likelihood ratio

The exact size is that of the likelihood ratio's sets, away from the bounds.
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import torch

import lf2i_lightning as lf

LEVEL, WIDTH, TURN = 0.9, 2 * 1.6449, 2 * np.pi
COVERED, MEASURED, BUDGET = 20_000, 200, 100_000


def scaled(theta, rng):
    return np.asarray(theta) * rng.lognormal(0, 0.1, theta.shape)


def counts(theta, rng):
    return rng.poisson(np.exp(np.asarray(theta)), (len(theta), 2))


def angle(theta, rng):
    return rng.normal(theta, 0.1) % TURN


def whole(theta, rng):
    return rng.normal(theta, 0.3)


def masses(theta, rng):
    theta = np.asarray(theta)
    return np.where(theta[:, :1] >= theta[:, 1:], rng.normal(theta), np.nan)


def squared(x, theta):
    return (x[:, 0] - theta[:, 0]).square()


def deviance(x, a):
    total, mean = x.sum(1), 2 * a[:, 0].exp()
    return mean - total + torch.xlogy(total, total / mean)


@dataclass(frozen=True)
class Case:
    simulator: Callable[..., Any]
    statistic: Callable[..., Any]
    bounds: dict[str, list[float]]
    #: Each θ, with the exact mean size there; None at a bound.
    probes: list[tuple[list[float], float | None]]
    declared: dict[str, Any] = field(default_factory=dict)
    prior: str | None = None


DECADES = (
    scaled,
    lambda x, a: squared(x.log(), a.log()),
    {"a": [1e-3, 1e3]},
    [([1e-3], None), *(([a], 0.3322 * a) for a in (3e-3, 0.1, 10, 300)), ([1e3], None)],
)
MASSES = (
    masses,
    squared,
    {"m1": [5, 50], "m2": [5, 50]},
    [([5, 5], None), ([20, 20], WIDTH), ([30, 10], WIDTH), ([50, 5], None), ([50, 50], None)],
)
CASES = {
    "log": Case(*DECADES, {"log": ["a"]}),
    "log_undeclared": Case(*DECADES),
    "log_prior": Case(*DECADES, prior="log_uniform"),
    "counts": Case(
        counts,
        deviance,
        {"a": [0, 12]},
        [([0], None), *(([a], WIDTH / np.sqrt(2 * np.exp(a))) for a in (4, 8, 11.5)), ([12], None)],
    ),
    "angle": Case(
        angle,
        lambda x, t: squared((x - t + np.pi) % TURN, np.pi + 0 * t),
        {"t": [0, TURN]},
        [([t], 0.1 * WIDTH) for t in (0, 0.05, 3, 6.2)],
        {"periodic": ["t"]},
    ),
    "integer": Case(
        whole,
        squared,
        {"k": [1, 8]},
        [([1], None), ([2], 0.991), ([5], 0.991), ([8], None)],
        {"integer": ["k"]},
    ),
    "ordered": Case(*MASSES, {"interest": ["m1"], "where": "m1 >= m2"}),
    "ordered_undeclared": Case(*MASSES, {"interest": ["m1"]}),
}


def trained(case: Case) -> lf.Procedure:
    folder = Path(mkdtemp())
    settings = {"function": f"benchmarks.kinds:{case.simulator.__name__}", **case.declared}
    bounds = ",".join(f"{name}:{ends}" for name, ends in case.bounds.items())
    command = [sys.executable, "train.py", "experiment=simulator", f"task.bounds={{{bounds}}}"]
    command += [f"task.{key}={json.dumps(value)}" for key, value in settings.items()]
    command += [f"run_dir={folder / 'run'}", f"data.cache={folder / 'cache'}"]
    subprocess.run([*command, *[f"prior={case.prior}"] * bool(case.prior)], check=True, stdout=2)
    return lf.load(folder / "run")


def calibrated(case: Case) -> lf.Procedure:
    space = lf.Space(case.bounds, **case.declared)
    return lf.calibrate(case.statistic, space, simulator=case.simulator, budget=BUDGET)


def cpu_seconds() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main(way: str, *names: str) -> None:
    for name in names or CASES:
        case, start = CASES[name], cpu_seconds()
        procedure = {"train": trained, "api": calibrated}[way](case)
        print(f"{name}: {procedure.verdict}, {cpu_seconds() - start:.0f} CPU s")
        for number, (theta, exact) in enumerate(case.probes):
            x = case.simulator(np.tile(theta, (COVERED, 1)), np.random.default_rng(number))
            coverage = procedure.contains(x, theta[:1], LEVEL).mean()
            size = procedure.confidence_sets(x[:MEASURED], LEVEL).size.mean()
            ratio = f", {size / exact:.2f} times the exact" if exact else ""
            print(f"  at {theta}: coverage {coverage:.3f}, size {size:.3g}{ratio}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
