"""Coverage summed over all counts, where that is possible: On/Off and Feldman–Cousins.

python -m benchmarks.exact_coverage on_off [RUN]     # without RUN, Waldo of the exact posterior
python -m benchmarks.exact_coverage feldman_cousins [RUN]
"""

import argparse

import numpy as np
import torch
from scipy.stats import poisson

import lf2i_lightning as lf
from benchmarks import calibration_cases as cases
from lf2i_lightning.core.designs import lattice

BACKGROUND = 3


def on_off(procedure, level=0.9):
    """Coverage and expected length on a 21 × 11 grid of (μ, ν), edges included."""
    grid = lattice([np.linspace(0, 5, 21), np.linspace(0.6, 1.4, 11)])
    on, off = cases.count_probabilities(grid)
    counts = np.argwhere(on.T @ off > 1e-7)
    weights = on[:, counts[:, 0]] * off[:, counts[:, 1]]
    observed = procedure.observe(counts)
    inside = np.stack([procedure.contains(observed, [mu], level) for mu in grid[::11, 0]])
    coverage = (weights * inside.repeat(11, 0)).sum(1)
    return coverage, weights @ procedure.confidence_sets(observed, level).size


def likelihood_ratio(x, theta):
    n, rate = x[:, 0], theta[:, 0] + BACKGROUND
    best = n.clamp(min=BACKGROUND)
    return 2 * (torch.xlogy(n, best / rate) - best + rate)


def exact_limits(level):
    """Feldman–Cousins limits for n = 0 to 10, by enumeration."""
    mu, n = np.linspace(0, 20, 4001), np.arange(70)
    pairs = torch.from_numpy(lattice([mu, n]))
    ratio = likelihood_ratio(pairs[:, 1:], pairs[:, :1]).reshape(len(mu), -1).numpy()
    mass = poisson.pmf(n, mu[:, None] + BACKGROUND)
    inside = ((ratio[:, None] < ratio[..., None] - 1e-9) * mass[:, None]).sum(2) < level
    return np.array([mu[inside[:, count]][[0, -1]] for count in range(11)])


def feldman_cousins(procedure):
    """The 90% limits, how far they stray from between the 89% and 91% ones, and the coverage."""
    sets = procedure.confidence_sets(np.arange(11)[:, None], 0.9)
    limits, (low, high) = np.hstack([sets.lower, sets.upper]), map(exact_limits, (0.89, 0.91))
    stray = abs(limits - limits.clip(np.minimum(low, high), np.maximum(low, high)))
    mu, n = np.linspace(0, procedure.space.upper[0], 3001), np.arange(80)
    pairs = lattice([mu, n])
    inside = procedure.contains(pairs[:, 1:], pairs[:, :1], 0.9).reshape(len(mu), -1)
    return limits, stray, (inside * poisson.pmf(n, mu[:, None] + BACKGROUND)).sum(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem", choices=["on_off", "feldman_cousins"])
    parser.add_argument("run", nargs="?")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    procedure = options.run and lf.load(options.run)
    if options.problem == "on_off":
        theta, x = cases.CASES["on_off_mu"].pairs(30_000, options.seed)
        space = lf.Space(cases.ON_OFF, interest=["mu"])
        procedure = procedure or lf.calibrate(cases.on_off_waldo, space, theta=theta, x=x)
        coverage, length = on_off(procedure)
        print(f"mean length {length.mean():.3f}")
    else:
        procedure = procedure or lf.calibrate(
            likelihood_ratio,
            lf.Space({"mu": (0, 20)}),
            simulator=lambda theta: torch.poisson(theta + BACKGROUND),
            budget=1_000_000,
            seed=options.seed,
        )
        limits, stray, coverage = feldman_cousins(procedure)
        print(f"limits\n{limits.T.round(2)}\nfurthest from the 89–91% band {stray.max():.2f}")
    print(f"coverage {coverage.min():.4f} to {coverage.max():.4f}; verdict {procedure.verdict}")


if __name__ == "__main__":
    main()
