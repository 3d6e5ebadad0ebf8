"""Peak memory, time and disk for a wide x, each job in a process of its own.

python -m benchmarks.wide train spectrum|image [OVERRIDE ...]
python -m benchmarks.wide calibrate spectrum|image BUDGET
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

BOUNDS = {"height": [0, 3], "place": [0.2, 0.8]}
BINS, SIDE = np.linspace(0, 1, 10_000), np.linspace(0, 1, 64)
ROOT = Path(__file__).resolve().parents[1]


def spectrum(theta, rng):
    """A line in normal noise, which takes all of float64's eight bytes."""
    height, place = np.asarray(theta).T[..., None]
    return rng.normal(height * np.exp(-(((BINS - place) / 0.02) ** 2)), 5)


def image(theta, rng):
    """Counts from a source on a flat sky."""
    height, place = np.asarray(theta).T[..., None, None]
    return rng.poisson(
        5 + height * np.exp(-((SIDE - place) ** 2 + (SIDE[:, None] - 0.5) ** 2) / 0.01)
    )


def calibrate(name, budget):
    import lf2i_lightning as lf

    def pull(x, theta):
        return (x.flatten(1).mean(1) - 0.035 * theta[:, 0] - 5 * (name == "image")).square()

    space = lf.Space(BOUNDS, ["height"])
    print(lf.calibrate(pull, space, simulator=globals()[name], budget=int(budget)).verdict)


def main(job, name, *rest):
    if job == "train":
        bounds = json.dumps(BOUNDS, separators=",:").replace('"', "")
        task = ["experiment=simulator", f"task.function={__file__}:{name}", f"task.bounds={bounds}"]
        command = [ROOT / "train.py", *task, "run_dir=run", *rest]
    else:
        command = ["-c", f"import runpy; runpy.run_path({__file__!r})['calibrate']{(name, *rest)}"]
    with TemporaryDirectory() as folder:
        start = time.perf_counter()
        subprocess.run([sys.executable, *command], cwd=folder, check=True)
        seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        cache = sum(path.stat().st_size for path in Path(folder).glob("simulation_cache/**/*"))
    print(
        f"{seconds:.0f} s, {used.ru_utime + used.ru_stime:.0f} s of processor time, "
        f"{used.ru_maxrss * 1024 / 1e9:.2f} GB of memory, a cache of {cache / 1e6:.0f} MB"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
