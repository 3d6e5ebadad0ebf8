"""Coverage at fixed θ and set sizes of finished runs, by fresh simulation.

python -m benchmarks.experiments runs/gaussian runs/two_moons
"""

import argparse
from pathlib import Path

import numpy as np
from hydra.utils import instantiate
from omegaconf import OmegaConf
from scipy.stats import norm

import lf2i_lightning as lf
from benchmarks.exact_statistics import exact_mean_size, normal_moments
from lf2i_lightning.core.designs import lattice, place, with_faces
from lf2i_lightning.core.seeds import stream
from lf2i_lightning.data.simulated import landmarks
from lf2i_lightning.priors import as_prior
from lf2i_lightning.simulation.failures import failed_rows
from lf2i_lightning.simulation.simulator import simulate
from lf2i_lightning.tasks.galaxy import Galaxy
from lf2i_lightning.tasks.gaussian import Gaussian
from lf2i_lightning.tasks.gaussian_mixture import GaussianMixture

LEVELS = [0.683, 0.9, 0.95]
SUSPECTS = 4


def observations(task, theta, n, name):
    return simulate(task.simulator(), theta, stream(0, "benchmark", name), n)


def coverage(procedure, task, points, n, draws, name):
    """`(points, levels)`, among the simulations that succeed."""
    rows = []
    for number, point in enumerate(points):
        theta = np.tile(point, (draws, 1))
        x = observations(task, theta, n, f"{name} {number}")
        good = ~failed_rows(x, procedure.test_statistic.accepts_missing())
        rows.append(procedure.covered(lf.Pairs(theta[good], x[good]), LEVELS).mean(0))
    return np.array(rows)


def report_coverage(procedure, task, n, options):
    """The worst of many points is biased by its noise, so the suspects are simulated afresh."""
    space = task.space
    spread = place(space, with_faces(options.points, len(space.names), 1))
    points = np.unique(np.concatenate([landmarks(space, 64, 0), spread]), axis=0)
    errors = coverage(procedure, task, points, n, options.draws, "search") - LEVELS
    suspects = points[np.argsort(errors.min(1))[:SUSPECTS]]
    again = coverage(procedure, task, suspects, n, 5 * options.draws, "again") - LEVELS
    point, level = np.unravel_index(again.argmin(), again.shape)
    error = np.sqrt(LEVELS[level] * (1 - LEVELS[level]) / (5 * options.draws))
    print(
        f"    worst under-coverage {-100 * again.min():.1f} ± {100 * error:.1f} points, at "
        f"{suspects[point].round(2).tolist()} and level {LEVELS[level]}; at 0.9, {len(points)} "
        f"points average {0.9 + errors[:, 1].mean():.3f} and reach {0.9 + errors[:, 1].max():.3f}"
    )


def report_size(procedure, task, prior, n, options):
    x = observations(task, prior.sample(options.sets, seed=7), n, "size")
    sets = procedure.confidence_sets(x, options.level)
    statistic = type(procedure.test_statistic).__name__
    exact = exact_mean_size(task, prior, statistic, options.level, n or 1)
    mean, error = np.nanmean(sets.size), np.nanstd(sets.size) / np.sqrt(len(x))
    print(
        f"    mean size at {options.level} under the prior {mean:.4g} ± {error:.2g}"
        + (f" ({mean / exact:.2f} of the exact statistic's {exact:.4g})" if exact else "")
        + f"; {(sets.pieces > 1).mean():.0%} in several pieces, {(sets.size == 0).mean():.0%} empty"
    )


def report_far_sizes(procedure, task, n, level):
    corners = lattice([np.array([-8.5, 8.5])] * 2)
    x = observations(task, np.repeat(corners, 50, axis=0), n, "far")
    shares = procedure.confidence_sets(x, level).size.reshape(4, -1).mean(1) / 400
    print(f"    share of the box at (±8.5, ±8.5): {shares.round(3).tolist()}")


def report_closed_form(procedure, task, prior, n, level):
    """m ± z √V covers when |w x + (1 − w) mean − θ| ≤ z √V, for w the weight of the data."""
    (mean, sd), noise, z = (
        normal_moments(prior),
        task.sd / np.sqrt(n or 1),
        norm.isf(0.5 - level / 2),
    )
    weight = sd**2 / (sd**2 + noise**2)
    for value in (0, 2, 4, 6):
        theta = np.full((5000, 1), value, dtype=float)
        x = observations(task, theta, n, "closed form")
        law = norm((1 - weight) * (mean - value), weight * noise)
        reach = z * noise * np.sqrt(weight)
        centre, variance = procedure.estimator.moments(x)
        found = {"closed form": np.mean(law.cdf(reach) - law.cdf(-reach))}
        found["prediction"] = np.mean(abs(centre - theta) <= z * np.sqrt(variance[:, 0]))
        if hasattr(procedure.estimator, "sample"):
            draws = procedure.estimator.sample(x[:1000], 500)
            low, high = np.quantile(draws, [0.5 - level / 2, 0.5 + level / 2], axis=1)
            found["credible"] = np.mean((low <= value) & (value <= high))
        found["LF2I"] = procedure.contains(x, theta, level).mean()
        print(f"    θ = {value}: " + ", ".join(f"{key} {v:.3f}" for key, v in found.items()))


def measure(folder, config, options):
    procedure = lf.load(folder)
    task = instantiate(config.task, _convert_="all")
    prior = as_prior(instantiate(config.prior, _convert_="all"), task.space)
    print(f"{folder}: {type(procedure.test_statistic).__name__}, verdict {procedure.verdict}")
    for n in sorted({shape[0] if len(shape) > 1 else None for shape in procedure.shapes}):
        print(f"  n = {n or 1}")
        report_coverage(procedure, task, n, options)
        report_size(procedure, task, prior, n, options)
        if isinstance(task, Gaussian) and (n or 1) == 1:
            report_closed_form(procedure, task, prior, n, options.level)
        if isinstance(task, GaussianMixture):
            report_far_sizes(procedure, task, n, options.level)
        if isinstance(task, Galaxy):
            print("  with three times the usual noise")
            noise = [3 * end for end in config.task.noise]
            target = instantiate(config.task, noise=noise, shallow_share=0, _convert_="all")
            report_coverage(procedure, target, n, options)
            report_size(procedure, target, prior, n, options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--points", type=int, default=64, help="θ beside corners and faces")
    parser.add_argument("--draws", type=int, default=2000, help="simulations at each θ")
    parser.add_argument("--sets", type=int, default=300, help="sets for the mean size")
    parser.add_argument("--level", type=float, default=0.9, help="the level of those sets")
    arguments = parser.parse_args()
    for run in arguments.runs:
        for saved in [run, *sorted(run.glob("alternatives/*"))]:
            measure(saved, OmegaConf.load(run / "config.yaml"), arguments)
