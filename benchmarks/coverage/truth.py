"""The true law of T at the probes, cached on disk."""

import os
from pathlib import Path

import numpy as np

from benchmarks.coverage import sampling

LEVELS = np.array([0.683, 0.9, 0.95])
DRAWS = 20_000
#: Every fifth order statistic is kept. They are values of T, so ties stay exact.
THINNING = 5


def cache_folder():
    default = Path(__file__).parents[2] / ".lf2i_cache" / "coverage"
    folder = Path(os.environ.get("LF2I_BENCHMARK_CACHE") or default)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def null_values(problem, points, draws, purpose):
    """T at the true θ: (points, draws)."""
    batches = sampling.simulations(problem, points, draws, purpose)
    values = [sampling.evaluate(problem, x, theta) for x, theta in batches]
    return np.concatenate(values).reshape(len(points), draws)


def laws(problem):
    """Sorted values of T at each probe: (probes, quantiles)."""
    path = cache_folder() / f"{problem.name}-{sampling.fingerprint(problem)}.npy"
    if not path.exists():
        values = np.sort(null_values(problem, sampling.probes(problem), DRAWS, "truth"))
        # Renamed once whole, so that a run beside this one never reads half a file.
        partial = path.with_suffix(f".{os.getpid()}.npy")
        np.save(partial, values[:, THINNING // 2 :: THINNING])
        partial.replace(path)
    return np.load(path)


def coverage(ordered, thresholds):
    """The share of each sorted row that is at most each of its thresholds: (points, levels)."""
    counts = [np.searchsorted(*row, "right") for row in zip(ordered, thresholds, strict=True)]
    return np.where(np.isnan(thresholds), 0, counts) / ordered.shape[1]


def reference(ordered):
    """The coverage of the exact test: the level, unless T's quantile is an atom.

    Quantile and coverage come from the same draws. Without ties this gives the level itself, so
    noise can't raise it; on an atom, a method that finds the atom shares the noise.
    """
    ranks = np.ceil(LEVELS * ordered.shape[1] - 1e-6).astype(int)
    return coverage(ordered, ordered[:, ranks - 1])
