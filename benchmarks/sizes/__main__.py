"""Whole default runs of `experiment=simulator`, beside the exact likelihood ratio.

python -m benchmarks.sizes tuning|reporting [NAME ...] [--with OVERRIDE ...]
"""

import argparse
import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import lf2i_lightning as lf
from benchmarks.sizes import exact
from benchmarks.sizes.simulators import problems
from lf2i_lightning.app import train

COVERAGE_DRAWS = 5000


def trained(suite, problem, overrides, folder):
    bounds = ",".join(f"{name}:{list(bound)}" for name, bound in problem.bounds.items())
    with contextlib.redirect_stdout(sys.stderr):
        train.main(
            [
                *("experiment=simulator", "task.function=benchmarks.sizes.simulators:simulate"),
                f"task.options={{suite:{suite},name:'{problem.name}'}}",
                *(
                    f"task.bounds={{{bounds}}}",
                    f"task.interest={list(problem.bounds)[: problem.tested]}",
                ),
                *(f"task.{kind}={value!r}" for kind, value in problem.kinds.items()),
                *(f"data.n={problem.n or 'null'}", *problem.overrides, *overrides),
                *("data.cache=null", "measured_sets=4", "trainer.enable_progress_bar=false"),
                f"run_dir={folder}",
            ]
        )
    return lf.load(folder), json.loads((Path(folder) / "metrics.json").read_bytes())


def judged(problem, procedure, theta):
    """Our mean size over the exact one, as d-th roots, and our coverage, at `theta`."""
    probe, reference = exact.reference(problem, theta)
    size = procedure.confidence_sets(probe.x, exact.LEVEL).size.mean()
    x = exact.observations(problem, theta, COVERAGE_DRAWS, np.random.default_rng(12345))
    covered = procedure.contains(x, [theta[: problem.tested]], exact.LEVEL)
    return (size / reference) ** (1 / problem.tested), covered.mean()


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.sizes", description=__doc__)
    parser.add_argument("suite", choices=["tuning", "reporting"])
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--with", dest="overrides", nargs="+", default=[], metavar="OVERRIDE")
    options = parser.parse_args()
    known, means, worst, least = problems(options.suite), [], 0, 1
    print(
        "| problem | size over the exact one, at each θ | mean | least coverage | verdict ", end=""
    )
    print("| CPU seconds | findings |\n" + "| --- " * 7 + "|")
    for problem in map(known.__getitem__, options.names or known):
        with tempfile.TemporaryDirectory() as folder:
            start = time.process_time()
            procedure, metrics = trained(options.suite, problem, options.overrides, folder)
            seconds = time.process_time() - start
        ratios, coverages = np.array([judged(problem, procedure, at) for at in problem.probes]).T
        means.append(ratios.mean())
        worst, least = max(worst, ratios.max()), min(least, coverages.min())
        cells = problem.name, " ".join(f"{ratio:.2f}" for ratio in ratios), f"{means[-1]:.2f}"
        cells += f"{coverages.min():.3f}", metrics["verdict"], f"{seconds:.0f}"
        print("|", " | ".join([*cells, " ".join(metrics["health"]["findings"])]), "|", flush=True)
    print(f"\nMedian {np.median(means):.2f}, worst θ {worst:.2f}, least coverage {least:.3f}.")


if __name__ == "__main__":
    main()
