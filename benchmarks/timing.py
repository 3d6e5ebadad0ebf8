"""Every estimator with every statistic, through both commands and the Python API.

python -m benchmarks.timing flare source [--scales 1 10] [--only flow:posterior ...] [--keep DIR]

Scale 1 is the default of `experiment=simulator`: 50,000 + 100,000 + 20,000 pairs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import lf2i_lightning as lf
from benchmarks import timing_tasks
from lf2i_lightning.core.designs import place

ROOT = Path(__file__).parents[1]
STATISTICS = {
    **dict.fromkeys(["mlp", "cnn", "xgboost"], ("waldo",)),
    **dict.fromkeys(["flow", "flow_matching", "mixture"], ("waldo", "posterior")),
    "compressed_mixture": ("posterior_ratio",),
    "odds": ("acore", "bff"),
}
PAIRINGS = [f"{estimator}:{each}" for estimator, own in STATISTICS.items() for each in own]
SIZES = {"train": 50_000, "calibration": 100_000, "diagnostics": 20_000}
OBSERVATIONS = {"flare": 2000, "source": 30}
STAGES = ("training", "calibration", "diagnostics")


def command(script, *overrides):
    """Its wall time, and its peak memory in GB."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, ROOT / script, *overrides], stdout=log, stderr=log
        )
        _, status, used = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read().decode()[-2000:])
    return time.perf_counter() - start, used.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def measure(task, pairing, scale, folder):
    estimator, statistic = pairing.split(":")
    run = folder / f"{task}_{estimator}_{statistic}_{scale}"
    trained = command(
        "train.py",
        *("experiment=simulator", f"task.function={timing_tasks.__file__}:{task}"),
        *timing_tasks.OVERRIDES[task],
        *(f"data.{split}={scale * size}" for split, size in SIZES.items()),
        *(f"estimator={estimator}", f"statistic={statistic}", f"run_dir={run}", "overwrite=true"),
        "data.cache=null",
    )
    metrics, procedure = json.loads((run / "metrics.json").read_bytes()), lf.load(run)
    rng, space = np.random.default_rng(0), procedure.space
    theta = place(space, rng.random((scale * OBSERVATIONS[task], len(space.names))))
    x, table = getattr(timing_tasks, task)(theta, rng), folder / f"{run.name}.csv"
    pd.DataFrame(x, columns=procedure.columns).to_csv(table, index=False)
    files = f"run={run}", f"observations={table}", f"output={folder / run.name}_sets.csv"
    evaluated = command("evaluate.py", *files, "levels=[0.9]")
    start = time.perf_counter()
    procedure.confidence_sets(x, 0.9)
    each = 1e3 * (time.perf_counter() - start) / len(x)
    stages = " + ".join(f"{metrics['seconds'][stage]:.0f}" for stage in STAGES)
    found = metrics["levels"]["0.9"]
    return [
        f"{trained[0]:.0f} s ({stages}), {trained[1]:.1f} GB",
        f"{evaluated[0]:.0f} s, {evaluated[1]:.1f} GB",
        f"{each:.3g}",
        f"{metrics['verdict']}, {found['coverage']:.3f}, {found['mean_size']:.3g}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=list(OBSERVATIONS))
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--only", nargs="+", default=PAIRINGS, choices=PAIRINGS)
    parser.add_argument("--keep", type=Path, help="a folder in which the runs stay")
    options = parser.parse_args()
    print(f"| task | pairing | scale | train.py ({' + '.join(STAGES)}) | evaluate.py ", end="")
    print("| API, ms a set | verdict, coverage and size at 90% |")
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).absolute()
        for scale in options.scales:
            for task in options.tasks:
                for pairing in options.only:
                    cells = [task, pairing, f"{scale}", *measure(task, pairing, scale, folder)]
                    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
