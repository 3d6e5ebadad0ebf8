"""Local coverage of the calibrator, as a Markdown table. Errors and shortfalls are in points."""

import argparse
import importlib
import time

import numpy as np

from benchmarks.coverage import ablation, peer, sampling, truth

COLUMNS = (
    *(
        "problem",
        "parameters",
        "verdict",
        "CPU seconds",
        "error",
        "CatBoost's",
        "ratio",
        "shortfall",
    ),
    *("least at 90%", "mean at 90%", "size at 90%"),
)
NINETY = truth.LEVELS.tolist().index(0.9)
TOLERATED_SHORTFALL = 4


def parse():
    parser = argparse.ArgumentParser("python -m benchmarks.coverage", description=__doc__)
    add = parser.add_argument
    add("suite", choices=["tuning", "reporting"])
    add("names", nargs="*", metavar="NAME")
    add("--kind", choices=["pairs", "hole", "nuisances"])
    add("--simulator", action="store_true", help="holes get a million simulations, not pairs")
    add("--seed", type=int, default=0)
    add("--catboost-only", action="store_true", help="only fill the caches: truth and CatBoost")
    add("--no-catboost-fit", action="store_true", help="leave out figures that aren't on record")
    add(
        "--without", choices=ablation.PARTS, action="append", default=[], help="a part to leave out"
    )
    arguments = parser.parse_intermixed_args()
    suite = importlib.import_module(f"benchmarks.coverage.{arguments.suite}").PROBLEMS
    if unknown := set(arguments.names) - {problem.name for problem in suite}:
        parser.error(f"no such problem: {', '.join(sorted(unknown))}")
    named = [problem for problem in suite if not arguments.names or problem.name in arguments.names]
    return arguments, [problem for problem in named if arguments.kind in (None, problem.kind)]


def fill_caches(problems, seed):
    for problem in problems:
        if sampling.interest(problem) == len(problem.bounds):
            truth.laws(problem)
    for problem in problems:
        if problem.kind == "pairs":
            peer.figures(problem, seed)
            print(f"{problem.name}: on record", flush=True)


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def compare(problems, arguments):
    from benchmarks.coverage import ours  # Late, so that filling the caches needs no torch.

    catboost = peer.recorded if arguments.no_catboost_fit else peer.figures
    ratios, shortfalls = [], []
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    for problem in problems:
        start = time.process_time()
        with ablation.without(arguments.without):
            procedure = ours.calibrate(problem, arguments.seed, arguments.simulator)
        seconds = time.process_time() - start
        figures = ours.figures(problem, procedure)
        shortfalls.append(100 * figures.shortfall.max())
        beside = ["–", "–"]
        if problem.kind == "pairs" and (theirs := catboost(problem, arguments.seed)):
            ratios.append(figures.error / theirs["error"])
            beside = [f"{100 * theirs['error']:.2f}", f"{ratios[-1]:.2f}"]
        interest = sampling.interest(problem)
        nuisances = len(problem.bounds) - interest
        print_row(
            problem.name,
            f"{interest} + {nuisances}" if nuisances else str(interest),
            str(procedure.verdict),
            f"{seconds:.0f}",
            f"{100 * figures.error:.2f}",
            *beside,
            f"{shortfalls[-1]:.1f}",
            *(f"{each[NINETY]:.3f}" for each in (figures.least, figures.mean)),
            f"{figures.size[NINETY]:.3g}",
        )
    summarise(ratios, shortfalls)


def summarise(ratios, shortfalls):
    print()
    if ratios:
        print(
            f"Error over CatBoost's, on {len(ratios)} problems: "
            f"median {np.median(ratios):.2f}, worst {max(ratios):.2f}."
        )
    if shortfalls:
        within = sum(shortfall <= TOLERATED_SHORTFALL for shortfall in shortfalls)
        print(
            f"Shortfall ≤ {TOLERATED_SHORTFALL} points: {within} of {len(shortfalls)} problems "
            f"({within / len(shortfalls):.0%}); the largest is {max(shortfalls):.1f}."
        )


def main():
    arguments, problems = parse()
    if arguments.catboost_only:
        fill_caches(problems, arguments.seed)
    else:
        compare(problems, arguments)


if __name__ == "__main__":
    main()
