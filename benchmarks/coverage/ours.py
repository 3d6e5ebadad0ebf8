"""Calibrates a problem with lf2i_lightning, and hands the procedure to the judge."""

import numpy as np
import torch

import lf2i_lightning as lf
from benchmarks.coverage import sampling
from benchmarks.coverage.judge import judge, judge_thresholds
from benchmarks.coverage.truth import LEVELS

BUDGETS = {"hole": 1_000_000, "nuisances": 300_000}


def calibrate(problem, seed, simulator):
    """`simulator` matters to holes only: the other kinds have one source of data each."""

    def statistic(x, theta):
        return torch.as_tensor(sampling.evaluate(problem, x.numpy(), np.asarray(theta, float)))

    if problem.kind == "nuisances" or (problem.kind == "hole" and simulator):
        arguments = {
            "simulator": lambda theta, rng: problem.simulate(np.asarray(theta, float), rng),
            "budget": BUDGETS[problem.kind],
        }
    else:
        arguments = dict(zip(("theta", "x"), sampling.pairs(problem, seed), strict=True))
    space = lf.Space(problem.bounds, interest=list(problem.bounds)[: sampling.interest(problem)])
    return lf.calibrate(statistic, space, seed=seed, **arguments)


def figures(problem, procedure):
    levels = LEVELS.tolist()

    def accepts(x, theta):
        observed = procedure.observe(x)
        return np.stack([procedure.contains(observed, theta, level) for level in levels], 1)

    if sampling.interest(problem) < len(problem.bounds):
        return judge(problem, accepts)

    # Without nuisances the thresholds don't depend on x, so any valid row will do.
    rng = sampling.stream(problem, "any row")
    row = problem.simulate(sampling.design(problem, 1, rng), rng)

    def critical(theta):
        return np.stack([procedure.critical_value(row, theta, level) for level in levels], 1)

    return judge_thresholds(problem, critical)
