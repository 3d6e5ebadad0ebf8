"""CPU seconds of each kind of parameter beside a plain one, and of a measurement's questions."""

import time
from functools import partial

import numpy as np
import torch

import lf2i_lightning as lf
from lf2i_lightning.calibrators.quantile_regression import QuantileRegression

BOUNDS = {"a": (1, 40), "b": (1, 40)}
KINDS = {
    "plain": {},
    "log": {"log": ["a", "b"]},
    "periodic": {"periodic": ["a", "b"]},
    "integer": {"integer": ["a", "b"]},
    "where": {"where": "a >= b"},
    "failing": {},
}


def seconds(job):
    start = time.process_time()
    return job(), time.process_time() - start


def simulate(kind, theta, rng):
    theta = np.asarray(theta)
    mean = (
        theta
        if kind != "periodic"
        else 6 * np.hstack([f(theta * np.pi / 19.5) for f in (np.cos, np.sin)])
    )
    return np.where((theta[:, :1] >= theta[:, 1:]) | (kind != "failing"), rng.normal(mean), np.nan)


def statistic(kind, x, a):
    if kind != "periodic":
        return (x[:, 0] - a[:, 0]).square()
    return -(torch.atan2(x[:, 2], x[:, 0]) - a[:, 0] * np.pi / 19.5).cos()


def main():
    for kind, declared in KINDS.items():
        space = lf.Space(BOUNDS, ["a"], **declared)
        simulator, test = partial(simulate, kind), partial(statistic, kind)
        options = {"simulator": simulator, "budget": 30_000, "calibrator": QuantileRegression(200)}
        procedure, calibration = seconds(partial(lf.calibrate, test, space, **options))
        x = simulator(np.tile([20.0, 18.0], (2000, 1)), np.random.default_rng(0))
        measurement = procedure.measure(x[0], simulator=simulator)
        jobs = {
            "2,000 sets": partial(procedure.confidence_sets, x, 0.9),
            "p-value": partial(measurement.p_value, [18]),
            "set": partial(measurement.confidence_set, 0.9),
            "fit": measurement.goodness_of_fit,
        }
        if kind != "periodic":
            jobs["limit"] = partial(measurement.upper_limit, 0.95, 16)
        times = {"calibration": calibration} | {name: seconds(job)[1] for name, job in jobs.items()}
        print(f"{kind:9}", *(f"{name} {spent:.2f}" for name, spent in times.items()), sep="  ")


if __name__ == "__main__":
    main()
