"""Local coverage error of the default calibrator beside CatBoost's, on the same pairs.

python -m benchmarks.calibration [CASE ...] [--pairs 30000] [--seeds 3] [--cache FOLDER]
"""

import argparse
import time

import numpy as np
from joblib import Memory

import lf2i_lightning as lf
from benchmarks.calibration_cases import CASES
from benchmarks.coverage.peer import settings
from benchmarks.coverage.truth import LEVELS


def null_draws(name):
    return np.stack(CASES[name].null_draws())


def catboost_thresholds(name, pairs, seed):
    """Critical values at the probes for each of lf2i's settings: (25, levels, probes)."""
    case = CASES[name]
    theta, x = case.pairs(pairs, seed)
    return np.array(
        [each.T for each in settings(theta, case.evaluate(x, theta), case.probes(), seed)]
    )


def our_thresholds(case, seed, **data):
    procedure = lf.calibrate(case.statistic, case.space, seed=seed, **data)
    probes = case.probes()
    x = case.simulate(probes, np.random.default_rng(0))
    return np.array([procedure.critical_value(x, probes, level) for level in LEVELS]), procedure


def errors(thresholds, draws):
    """Mean |coverage − level| and the worst under-coverage, in points."""
    covered = [np.searchsorted(at, thresholds[:, i], "right") for i, at in enumerate(draws)]
    gap = 100 * (np.array(covered) / draws.shape[1] - LEVELS)
    return abs(gap).mean(), max(0, -gap.min())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--pairs", type=int, default=30_000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cache", help="keeps CatBoost's fits and the true laws between runs")
    parser.add_argument("--simulator", action="store_true", help="ours alone, default budget")
    options = parser.parse_args()
    cached = Memory(options.cache, verbose=0).cache
    print("| case | ours: mean / worst | CatBoost's best | ratio of means | seconds | verdicts |")
    for name in options.cases:
        case, draws = CASES[name], cached(null_draws)(name)
        ours, theirs, seconds, verdicts = [], [], [], []
        for seed in range(options.seeds):
            if options.simulator:
                rng = np.random.default_rng(seed)
                data = {"simulator": lambda at, c=case, rng=rng: c.simulate(np.asarray(at), rng)}
                theirs.append([(np.nan, np.nan)])
            else:
                data = dict(zip(("theta", "x"), case.pairs(options.pairs, seed), strict=True))
                fits = cached(catboost_thresholds)(name, options.pairs, seed)
                theirs.append([errors(setting, draws) for setting in fits])
            start = time.perf_counter()
            thresholds, procedure = our_thresholds(case, seed, **data)
            seconds.append(time.perf_counter() - start)
            ours.append(errors(thresholds, draws))
            verdicts.append(procedure.verdict)
        # CatBoost gets its best setting for each figure and seed, chosen with the truth in hand.
        mine, best = np.mean(ours, 0), np.min(theirs, 1).mean(0)
        print(
            f"| {name} | {mine[0]:.2f} / {mine[1]:.1f} | {best[0]:.2f} / {best[1]:.1f} "
            f"| {mine[0] / best[0]:.2f} | {np.mean(seconds):.0f} | {' '.join(verdicts)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
