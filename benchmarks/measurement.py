"""One measurement: known answers, coverage over repeated experiments, and workspaces beside pyhf.

python -m benchmarks.measurement known | profile | workspaces | coverage [NAME ...]
python -m benchmarks.measurement timing WORKSPACE PATCH
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage

import numpy as np
import pyhf
import torch
from scipy.optimize import brentq, minimize
from scipy.special import ndtr, xlogy
from scipy.stats import poisson

import lf2i_lightning as lf
from benchmarks import workspaces
from benchmarks.coverage import tuning
from lf2i_lightning.statistics.poisson_ratio import PoissonRatio
from lf2i_lightning.statistics.profile_likelihood import ProfileLikelihood
from lf2i_lightning.tasks.on_off import OnOff
from lf2i_lightning.tasks.workspace import WorkspaceTask

# Workspaces on which nothing was tried while the method was made: seed, bins and parameters.
UNSEEN = [(101, 1, 60), (102, 10, 200), (103, 1, 200), (104, 10, 60)]
UNSEEN += [(seed, None, None) for seed in range(105, 113)]
SEARCH = tuning.search()
SEARCH_SPACE = lf.Space(SEARCH.bounds, ["mu"])


def on_arrays(function):
    return lambda x, theta: function(x.numpy(), theta.numpy())


def known():
    """The worst relative error of each family of answers, with default settings."""

    def report(name, found, exact):
        print(f"{name}: worst error {abs(np.divide(found, exact) - 1).max():.1%}", flush=True)

    def gaussian(x):
        return brentq(lambda mu: ndtr(x - mu) / ndtr(x) - 0.05, 0, 10)

    def counted(n):
        return brentq(lambda mu: poisson.cdf(n, mu + 3) / poisson.cdf(n, 3) - 0.05, 0, 30)

    def counting(n, background, upper, **options):
        space = lf.Space({"mu": (0, upper)})
        simulator = lambda theta, rng: rng.poisson(theta + background)  # noqa: E731
        return lf.measure(
            PoissonRatio(space, background), space, [n], simulator=simulator, **options
        )

    band, space = [-2, -1, 0, 1, 2], lf.Space({"mu": (0, 8)})
    measure = partial(lf.measure, lambda x, theta: (x - theta)[:, 0] ** 2, space)
    noisy = lambda theta, rng: rng.normal(theta)  # noqa: E731
    limits = [measure([x], simulator=noisy, seed=x + 2).upper_limit() for x in band]
    report("Gaussian, observed", [each.observed for each in limits], [*map(gaussian, band)])
    report("Gaussian, expected", [each.expected for each in limits], [*map(gaussian, band)])
    counts = [0, 1, 3, 6, 10]
    limits = [counting(n, 3, 25, seed=n).upper_limit() for n in counts]
    report("Poisson, observed", [each.observed for each in limits], [*map(counted, counts)])
    expected = [*map(counted, poisson.ppf(ndtr(band), 3))]
    report("Poisson, expected", [each.expected for each in limits], expected)
    for n, background in ((16, 3), (156, 100)):

        def log_likelihood(x, theta, background=background):
            return (torch.xlogy(x, theta + background) - theta)[:, 0]

        options = {"log_likelihood": log_likelihood, "budget": 100_000}
        found = [
            counting(n, background, 10 * n, seed=i, **options).significance([0]) for i in range(20)
        ]
        report(f"5σ at n = {n}, 20 seeds", [p.value for p in found], poisson.sf(n - 1, background))
    grid, outcomes = np.arange(0, 16, 0.001)[:, None] + 3, np.arange(60)
    ratio = xlogy(outcomes, outcomes.clip(3) / grid) - outcomes.clip(3) + grid
    for n in range(11):
        inside = grid[(poisson.pmf(outcomes, grid) * (ratio >= ratio[:, [n]])).sum(1) > 0.1] - 3
        sets = counting(n, 3, 25, seed=n).confidence_set(0.9)
        print(
            f"Feldman–Cousins at n = {n}: {sets.lower[0, 0]:.3f} ± {sets.lower_error[0, 0]:.3f} to "
            f"{sets.upper[0, 0]:.3f} ± {sets.upper_error[0, 0]:.3f}; "
            f"exact {inside.min():.3f} to {inside.max():.3f}",
            flush=True,
        )


class _Means:
    """In place of a generator, so that a simulator gives its expected values."""

    poisson = staticmethod(lambda mean: mean)
    standard_normal = staticmethod(np.zeros)


def profile(experiments=12):
    """Limits on `search` with no likelihood, over the profile likelihood's asymptotic ones."""

    def fit(x, mu=None):
        def loss(theta):
            mean = SEARCH.simulate(theta[None], _Means)[0]
            return (mean - x * np.log(mean.clip(1e-9)))[:8].sum() + ((mean - x)[8:] ** 2).sum() / 2

        bounds = [(0, 20) if mu is None else (mu, mu), *[(-3, 3)] * 12]
        return minimize(loss, np.r_[mu or 0, x[8:].clip(-3, 3)], bounds=bounds, tol=1e-12)

    def exact(x):
        best, quiet = fit(x), fit(x, 0)
        asimov = SEARCH.simulate(quiet.x[None], _Means)[0]
        least = fit(asimov, 0).fun

        def cls(mu):
            q, shift = 2 * (fit(x, mu).fun - best.fun), np.sqrt(2 * (fit(asimov, mu).fun - least))
            pull = shift - np.sqrt(max(q, 0)) if q < shift**2 else (shift**2 - q) / (2 * shift)
            return ndtr(pull - shift) / ndtr(pull) - 0.05

        return brentq(cls, best.x[0] + 0.05, 8, xtol=1e-3)

    rng, ratios = np.random.default_rng(0), []
    for seed in range(experiments):
        x = SEARCH.simulate(np.r_[seed % 3, rng.standard_normal(12).clip(-3, 3)][None], rng)[0]
        simulator = lf.Simulator(SEARCH.simulate, arrays="numpy")
        options = {"simulator": simulator, "budget": 200_000, "seed": seed}
        limit = lf.measure(on_arrays(SEARCH.statistic), SEARCH_SPACE, x, **options).upper_limit()
        ratios.append(limit.observed / exact(x))
    print("ratios", np.sort(ratios).round(3), f"mean {np.mean(ratios):.3f}")


def coverage(names):
    """How often the 95% limit is at or above a fixed true μ.

    Each statistic is near χ², so an experiment with T < 1 at the true μ, whose p-value is near
    0.16 or more, counts as covered. Of the others, 250 are measured, evenly spread in T.
    """

    def on_off_statistic(x, theta):
        return (x[:, 0] - x[:, 1] - 15 * theta[:, 0]).clip(max=0) ** 2 / x.sum(1).clip(1)

    def on_off(background, theta):
        task = OnOff(background=background, mu=(0, 12))
        return on_arrays(on_off_statistic), task.space, task.simulator(), None, theta, 100_000

    def search(theta):
        simulator = lf.Simulator(SEARCH.simulate, arrays="numpy")
        return on_arrays(SEARCH.statistic), SEARCH_SPACE, simulator, None, theta, 100_000

    def workspace(seed, bins, parameters, limits, pull):
        with tempfile.TemporaryDirectory() as folder:
            task = WorkspaceTask(*workspaces.write(folder, seed, bins=bins, parameters=parameters))
        likelihood, constraints = task.log_likelihood, task.log_likelihood.profiler.constraints
        whole = likelihood.profiler.initial.copy()
        signs = np.random.default_rng(seed).choice([-1, 1], len(constraints.widths))
        whole[constraints.parameters] += pull * signs * constraints.widths
        theta = whole[likelihood.places]
        theta[0] = limits * task.asymptotics.upper_limits(0.95)[3]
        return ProfileLikelihood(task), task.space, task.simulator(), likelihood, theta, 20_000

    cases = {
        "on_off, mu 4, nu 0.6": partial(on_off, 70, [4, 0.6]),
        "on_off, mu 3, nu 1.4": partial(on_off, 70, [3, 1.4]),
        "on_off of 3 events, mu 1, nu 1": partial(on_off, 3, [1, 1]),
        "search, mu 2, nominal": partial(search, [2] + [0] * 12),
        "search, mu 2, all at -2.5": partial(search, [2] + [-2.5] * 12),
        "search, mu 3, all at 2.5": partial(search, [3] + [2.5] * 12),
        "workspace 101, twice the limit, 2 sigma off": partial(workspace, *UNSEEN[0], 2, 2),
        "workspace 104, twice the limit, 2 sigma off": partial(workspace, *UNSEEN[3], 2, 2),
        "workspace 103, twice the limit, nominal": partial(workspace, *UNSEEN[2], 2, 0),
    }
    for name, case in cases.items():
        if names and not name.startswith(tuple(names)):
            continue
        statistic, space, simulator, likelihood, theta, count = case()
        start, mu, simulator = time.process_time(), theta[0], simulator.steady()
        x = simulator(np.tile(theta, (count, 1)), seed=0)
        at = torch.full((count, 1), mu).double()
        if likelihood:
            summary = statistic.summarize(torch.tensor(x))
            values = statistic.score(summary[:, None], at[:, None])
            values = (values * (statistic.estimate(summary) < mu))[:, 0].numpy()
        else:
            values = statistic(torch.tensor(x), at)
        tail = np.flatnonzero(values >= 1)
        tail, missed = tail[values[tail].argsort()], []
        for row in tail[((np.arange(250) + 0.5) * len(tail) / 250).astype(int)]:
            options = {"simulator": simulator, "log_likelihood": likelihood, "seed": int(row)}
            if likelihood:  # one test at the true μ, as a whole scan of every one takes too long
                measurement = lf.measure(statistic, space, x[row], budget=2000, **options)
                missed.append(measurement.hypotest([mu]).cls[0] <= 0.05)
            else:
                measurement = lf.measure(statistic, space, x[row], budget=12_000, **options)
                missed.append(_limit_or_none(measurement) < mu)
        missed, weight = np.array(missed, float), len(tail) / count / 250
        rate = 1 - weight * missed.sum()
        # Neighbours in T differ only by chance.
        error = np.sqrt(rate * (1 - rate) / count + weight**2 * (np.diff(missed) ** 2).sum() / 2)
        print(
            f"{name}: {rate:.3f} ± {error:.3f} of {count} ({time.process_time() - start:.0f} s)",
            flush=True,
        )


def _limit_or_none(measurement):
    """A limit beyond the range covers. One that the toys can't place counts as a miss."""
    try:
        return measurement.upper_limit().observed
    except lf.InputError as error:
        return np.inf if "beyond the range" in str(error) else -np.inf


def beside_asymptotics():
    """Toys' limits over the asymptotic ones. `timing` compares those with pyhf's own."""
    for seed, bins, parameters in UNSEEN:
        start = time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            task = WorkspaceTask(*workspaces.write(folder, seed, bins=bins, parameters=parameters))
        options = {"simulator": task.simulator(), "log_likelihood": task.log_likelihood}
        measurement = lf.measure(
            ProfileLikelihood(task), task.space, task.observation, budget=80_000, **options
        )
        limit, asymptotic = measurement.upper_limit(), task.asymptotics.upper_limits(0.95)
        counts = task.observation[: task.log_likelihood.profiler.bins]
        print(
            f"{seed}: {len(counts)} bins, fewest events {counts.min():.0f}, "
            f"{len(task.space.names)} parameters; observed {limit.observed / asymptotic[0]:.3f}, "
            f"median {limit.expected[2] / asymptotic[3]:.3f}; {time.process_time() - start:.0f} s",
            flush=True,
        )


def timing(path, patch, toys=8):
    """CPU seconds from file to report, beside pyhf's for 2,000 toys of each kind at 8 values."""
    task = WorkspaceTask(path, patch)
    model, data = task.log_likelihood.model, task.observation
    mu = task.asymptotics.upper_limits(0.95)[0]
    fit = [getattr(model.config, f"suggested_{key}")() for key in ("init", "bounds", "fixed")]
    fit[1][model.config.poi_index] = (0, task.space.upper[0])
    cls = pyhf.infer.hypotest(mu, data, model, *fit)
    print(f"At our asymptotic limit, {mu:.4g}, pyhf's asymptotic CLs is {cls:.4f}")
    theta = np.concatenate([task.log_likelihood.fit(data[None], each) for each in (mu, 0)])
    x = task.simulate(theta.repeat(toys // 2, 0), np.random.default_rng(0))
    start = time.process_time()
    theirs = [pyhf.infer.test_statistics.tmu_tilde(mu, row, model, *fit) for row in x]
    seconds = (time.process_time() - start) / len(x)
    ours = ProfileLikelihood(task)(torch.tensor(x), torch.full((len(x), 1), mu).double())
    print(f"Largest difference in the statistic: {abs(ours.numpy() - theirs).max():.3f}")
    with tempfile.TemporaryDirectory() as folder:
        words = ["experiment=workspace", f"task.path={path}", f"task.patch={patch}"]
        script = Path(__file__).parents[1] / "train.py"
        subprocess.run([sys.executable, script, *words, f"run_dir={folder}"], check=True)
    used = sum(getrusage(RUSAGE_CHILDREN)[:2])
    print(
        f"pyhf: {seconds:.2f} s a toy. Ours: {used:.0f} s, {32_000 * seconds / used:.0f} times less"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["known", "profile", "coverage", "workspaces", "timing"])
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    {
        "known": known,
        "profile": profile,
        "coverage": lambda: coverage(arguments.names),
        "workspaces": beside_asymptotics,
        "timing": lambda: timing(*arguments.names),
    }[arguments.study]()
