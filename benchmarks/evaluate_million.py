"""The time and memory that evaluate.py takes for a million On/Off observations, file to file.

python train.py run_dir=runs/on_off
python benchmarks/evaluate_million.py runs/on_off [OVERRIDE ...]
"""

import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

ROWS = 1_000_000


def main(run, *overrides):
    random = np.random.default_rng(0)
    mu, nu = random.uniform(0, 5, ROWS), random.uniform(0.6, 1.4, ROWS)
    counts = {"n_s": random.poisson(70 * nu + 15 * mu), "n_b": random.poisson(70 * nu)}
    with TemporaryDirectory() as folder:
        pd.DataFrame(counts).to_csv(f"{folder}/obs.csv", index=False)
        files = [f"run={run}", f"observations={folder}/obs.csv", f"output={folder}/sets.csv"]
        command = [sys.executable, Path(__file__).parents[1] / "evaluate.py", *files]
        start = time.perf_counter()
        subprocess.run([*command, "levels=[0.683,0.9]", *overrides], check=True)
        seconds = time.perf_counter() - start
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    gigabytes = used.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    print(f"{seconds:.1f} s, {used.ru_utime + used.ru_stime:.1f} s of CPU, {gigabytes:.2f} GB")


if __name__ == "__main__":
    main(*sys.argv[1:])
