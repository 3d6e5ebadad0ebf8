"""Save small runs in the current format, for the test that every later release still opens them.

Run it once, after raising `storage.FORMAT_VERSION`: python -m tools.save_format_runs
"""

import json
import tempfile
from pathlib import Path

import numpy as np

import lf2i_lightning as lf
from lf2i_lightning.app.train import main as train
from lf2i_lightning.storage import FORMAT_VERSION

FOLDER = Path(__file__).parents[1] / "tests" / "runs" / f"format_{FORMAT_VERSION}"
SIMULATED = ["data.train=3000", "data.calibration=4000", "data.diagnostics=1000"]
QUICK = ["logger=none", "optimizer.steps=150", "measured_sets=20"]


def write_table(path: Path) -> None:
    rng = np.random.default_rng(0)
    kind, size = rng.integers(2, size=3000), rng.gamma(3, size=3000)
    rows = zip(kind, size, rng.normal(kind, 0.5), rng.normal(size, 0.5), strict=True)
    lines = [f"{'ab'[kind]},{size},{u},{v}" for kind, size, u, v in rows]
    path.write_text("\n".join(["kind,size,u,v", *lines]))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_table(table := Path(scratch) / "table.csv")
        columns = [f"data.path={table}", "data.parameters=[kind,size]", "data.features=[u,v]"]
        gaussian = ["experiment=gaussian", *SIMULATED]
        runs = {
            "on_off": (SIMULATED, [[93, 81], [120, 70]], [[2.0], [2.0]]),
            "table": (["experiment=table", *columns], [[0, 2], [1, 4]], [[0, 2.5], [1, 3.5]]),
            "mlp": ([*gaussian, "estimator=mlp"], [[0.5], [3]], [[1.5], [1.5]]),
            "odds": ([*gaussian, "estimator=odds", "statistic=bff"], [[0.5], [3]], [[1.5], [1.5]]),
        }
        for name, (overrides, x, theta) in runs.items():
            train([*overrides, *QUICK, f"run_dir={scratch}/{name}"])
            procedure = lf.load(Path(scratch) / name)
            procedure.save(FOLDER / name)
            expected = {
                "x": x,
                "theta": theta,
                "verdict": procedure.verdict,
                "p_value": procedure.p_value(x, theta).tolist(),
                "size": procedure.confidence_sets(x, 0.9).size.tolist(),
            }
            (FOLDER / name / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main()
