"""A run of `experiment=unbinned` against the exact extended likelihood, at fixed θ.

    python -m benchmarks.unbinned RUN

The exact intervals are those of the profile likelihood ratio, cut at χ²'s quantile.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import yaml
from hydra.utils import instantiate
from scipy.stats import chi2

import lf2i_lightning as lf

LEVEL, COVERED, MEASURED = 0.9, 4000, 500


def exact_length(task, mass):
    (mu_low, nu_low), (mu_high, nu_high) = task.space.lower, task.space.upper
    signal, background = (task.densities(mass[:, 0]) * task.yields).T
    edges = np.linspace(mu_low, mu_high, 401)
    mu = (edges[1:] + edges[:-1])[:, None] / 2
    nu = np.full_like(mu, nu_low)
    for _ in range(6):  # Newton's steps from below never overshoot
        shares = background / (mu * signal + nu * background)
        slope = shares.sum(1, keepdims=True) - task.yields[1]
        nu = (nu + slope / ((shares**2).sum(1, keepdims=True) + 1e-9)).clip(nu_low, nu_high)
    profile = np.log(mu * signal + nu * background).sum(1) - np.hstack([mu, nu]) @ task.yields
    return (2 * (profile.max() - profile) <= chi2.ppf(LEVEL, 1)).mean() * (mu_high - mu_low)


def main(run):
    procedure, rng = lf.load(run), np.random.default_rng(2024)
    task = instantiate(yaml.safe_load((Path(run) / "config.yaml").read_bytes())["task"])
    print("    mu    nu  events  coverage  length   exact  ratio")
    for unit in product([0, 0.1, 0.4, 1], [0, 0.5, 1]):
        theta = task.space.from_unit(np.array([unit])).repeat(COVERED, 0)
        x = task.simulate(theta, rng)
        coverage = procedure.contains(x, theta[:, :1], LEVEL).mean()
        ours = procedure.confidence_sets(x[:MEASURED], LEVEL).size.mean()
        exact = np.mean([exact_length(task, mass) for mass in x[:MEASURED]])
        print(
            f"{theta[0, 0]:6.2f}{theta[0, 1]:6.2f}{x.sizes.mean():8.1f}{coverage:10.3f}"
            f"{ours:8.3f}{exact:8.3f}{ours / exact:7.2f}"
        )


if __name__ == "__main__":
    main(sys.argv[1])
