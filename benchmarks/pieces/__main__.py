"""Limits beside `contains`.

python -m benchmarks.pieces tuning [--sets 1000 500 300 100] [--only NAME]

Each row counts the true θ that the test accepts and that lie outside the set's limits, or outside
the box of every piece. Extra width is over the hull of accepted points that a population finds,
starting from the problem's known modes.
"""

import argparse
import importlib
import time

import numpy as np

import lf2i_lightning as lf
from lf2i_lightning.calibrators.quantile_regression import QuantileRegression

LEVEL, PAIRS = 0.9, 5000
REFERENCE_SETS, TEAM, STEPS = 8, 12, 100


def reference_widths(procedure, x, modes, rng):
    """For one observation: a team for each mode and limit climbs outwards within the set."""
    space, size = procedure.space, modes.shape[1]
    observed, ranges = procedure.observe(x[None]), space.upper - space.lower

    def accepted(theta):
        inside = procedure.contains(observed, theta.reshape(-1, size), LEVEL)
        return inside.reshape(theta.shape[:-1])

    def jittered(theta, scale):
        noise = rng.normal(size=theta.shape) * 10 ** rng.uniform(-3, 0, (*theta.shape[:-1], 1))
        return (theta + scale * ranges * noise).clip(space.lower, space.upper)

    near = jittered(modes[:, None].repeat(2000, 1), 0.1)
    clouds = [*near, rng.uniform(space.lower, space.upper, (30_000, size))]
    if not (clouds := [own for cloud in clouds if len(own := cloud[accepted(cloud)])]):
        return np.full(size, np.nan)
    ways = np.r_[-np.eye(size), np.eye(size)][:, None]
    leaders = np.arange(TEAM)
    teams = np.array(
        [own[np.argsort(-ways[:, 0] @ own.T)[:, leaders % len(own)]] for own in clouds]
    )
    for step in range(STEPS):
        first, second = rng.permutation(TEAM), rng.permutation(TEAM)
        moves = rng.uniform(0, 1.2, (TEAM, 1)) * (teams[:, :, first] - teams[:, :, second])
        both = np.concatenate([teams, jittered(teams + moves, 0.03 * 0.97**step)], 2)
        reach = (both * ways).sum(3)
        reach[..., TEAM:][~accepted(both[:, :, TEAM:])] = -np.inf
        teams = np.take_along_axis(both, np.argsort(-reach)[..., :TEAM, None], 2)
    return np.ptp(teams.reshape(-1, size), axis=0)


def measure(problem, count, references):
    space = lf.Space({f"t{i}": bound for i, bound in enumerate(problem.bounds)})
    rng = np.random.default_rng(0)
    theta = rng.uniform(space.lower, space.upper, (PAIRS + count, len(space.names)))
    x = problem.simulate(theta, rng)
    pairs = {"theta": theta[count:], "x": x[count:]}
    procedure = lf.calibrate(problem.statistic, space, **pairs, calibrator=QuantileRegression(300))
    theta, x = theta[:count], x[:count]
    accepted, start = procedure.contains(x, theta, LEVEL), time.process_time()
    sets = procedure.confidence_sets(x, LEVEL)
    each = 1e3 * (time.process_time() - start) / count
    in_limits = ((sets.lower <= theta) & (theta <= sets.upper)).all(1)
    own = theta[sets.owner]
    in_box = ((sets.boxes[:, 0] <= own) & (own <= sets.boxes[:, 1])).all(1)
    in_piece = np.bincount(sets.owner, in_box, count) > 0
    modes = problem.modes(x, theta)
    rows = np.flatnonzero(accepted)[:references]
    exact = np.array([reference_widths(procedure, x[row], modes[row], rng) for row in rows])
    ratios = (sets.upper - sets.lower)[rows] / exact.reshape(len(rows), len(space.names))
    return [
        *(problem.name, len(space.names), count, f"{sets.pieces.mean():.1f}"),
        *((accepted & ~held).sum() for held in (in_limits, in_piece)),
        f"{np.nanmedian(ratios) - 1:+.1%}" if references else "",
        f"{each:.2g}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("half", choices=["tuning", "reporting"])
    counts = "sets for one, two, three, and four or more parameters"
    parser.add_argument("--sets", type=int, nargs=4, default=[2000, 1000, 1000, 500], help=counts)
    parser.add_argument("--references", type=int, default=REFERENCE_SETS)
    parser.add_argument("--only", nargs="+", type=int, help="numbers of problems, from 0")
    options = parser.parse_args()
    problems = importlib.import_module(f"benchmarks.pieces.{options.half}").PROBLEMS
    print(
        "| problem | parameters | sets | pieces | outside the limits | outside the pieces ", end=""
    )
    print("| extra width | CPU ms a set |")
    for number in options.only or range(len(problems)):
        problem = problems[number]
        count = options.sets[min(len(problem.bounds), 4) - 1]
        print("|", " | ".join(map(str, measure(problem, count, options.references))), "|")


if __name__ == "__main__":
    main()
