"""CatBoost's quantile regression on the same pairs, at the best of lf2i's 25 settings."""

import fcntl
import json
from pathlib import Path

import numpy as np

from benchmarks.coverage import sampling
from benchmarks.coverage.judge import at_probes
from benchmarks.coverage.truth import LEVELS

DEPTHS = (1, 3, 5, 7, 10)
ITERATIONS = (100, 300, 500, 700, 1000)
RECORD = Path(__file__).with_name("catboost.json")


def settings(theta, values, probes, seed):
    """Yields the thresholds at the probes, (probes, levels), for each setting."""
    from catboost import CatBoostRegressor

    for depth in DEPTHS:
        models = [
            CatBoostRegressor(
                loss_function=f"Quantile:alpha={level}",
                depth=depth,
                iterations=max(ITERATIONS),
                random_seed=seed,
                thread_count=1,
                silent=True,
                allow_writing_files=False,
            ).fit(theta, values)
            for level in LEVELS
        ]
        for trees in ITERATIONS:
            yield np.stack([m.predict(probes, ntree_end=trees, thread_count=1) for m in models], 1)


def recorded(problem, seed):
    """The `error` and `shortfall` on record, as fractions; None if missing or out of date."""
    if not RECORD.exists():
        return None
    with RECORD.open() as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        entry = json.loads(file.read() or "{}").get(f"{problem.name}/{seed}")
    return entry if entry and entry["fingerprint"] == sampling.fingerprint(problem) else None


def figures(problem, seed):
    """As `recorded`, but fits CatBoost where needed, which takes minutes."""
    if entry := recorded(problem, seed):
        return entry
    theta, x = sampling.pairs(problem, seed)
    fits = settings(theta, sampling.evaluate(problem, x, theta), sampling.probes(problem), seed)
    # Each figure gets its own best setting, chosen with the truth in hand.
    error, shortfall = np.min([at_probes(problem, each) for each in fits], 0)
    entry = {
        "error": round(float(error), 6),
        "shortfall": round(float(shortfall), 6),
        "fingerprint": sampling.fingerprint(problem),
    }
    with RECORD.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        record = json.loads(file.read() or "{}") | {f"{problem.name}/{seed}": entry}
        file.truncate(0)
        file.write(json.dumps(record, indent=1, sort_keys=True) + "\n")
    return entry
