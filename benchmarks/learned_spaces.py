"""Coverage at fixed θ where the space is learned from uneven labels, by how thin they are there.

python -m benchmarks.learned_spaces [CASE ...] [--pairs 15000] [--seeds 2]

x is θ plus normal noise, and the statistic is Waldo under the labels' own distribution, which is a
mixture of normals, so it is exact. A wide x hides θ in many columns, which leaves no emulator of x.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree

import lf2i_lightning as lf

LEVEL, PROBES, DRAWS = 0.9, 10_000, 30
SIZE_POINTS, EXACT_DRAWS = 1000, 300
#: Bands of θ, by the share of the labels that are more crowded.
BANDS = {"densest 90%": 0.9, "next 7%": 0.97, "next 2%": 0.99, "thinnest 1%": 1}


@dataclass
class Case:
    """Labels scatter by `width` round `centres`, and x by `noise` round the labels."""

    centres: np.ndarray
    width: float
    noise: float
    padding: int = 0

    def labels(self, count, rng):
        centres = self.centres[rng.integers(len(self.centres), size=count)]
        return rng.normal(centres, self.width)

    def observe(self, theta, rng):
        return np.pad(rng.normal(theta, self.noise), [(0, 0), (0, self.padding)])

    def null(self, theta, draws, rng):
        """T at the true θ: (draws, len(theta))."""
        true = torch.tensor(theta)
        return np.stack(
            [self.waldo(torch.tensor(rng.normal(theta, self.noise)), true) for _ in range(draws)]
        )

    def waldo(self, x, theta):
        centres, total = torch.tensor(self.centres), self.width**2 + self.noise**2
        x, pull = x[:, : centres.shape[1]], self.noise**2 / total
        weights = (-torch.cdist(x, centres).square() / (2 * total)).softmax(1)
        middle = weights @ centres
        spread = torch.einsum("nk,ki,kj->nij", weights, centres, centres)
        spread = spread - middle[:, None] * middle[..., None]
        covariance = pull**2 * spread + pull * self.width**2 * torch.eye(centres.shape[1])
        gap = x + pull * (middle - x) - theta
        return (gap * torch.linalg.solve(covariance, gap)).sum(1)


def arc(dimensions):
    along = np.linspace(-1, 1, 25)
    return np.column_stack([3 * along ** (power + 1) for power in range(dimensions)])


CASES = {
    "blob": Case(np.zeros((1, 2)), 1, 1),
    "arc": Case(arc(2), 0.2, 0.4),
    "arc_wide_x": Case(arc(2), 0.2, 0.4, padding=130),
    "arc_3": Case(arc(3), 0.25, 0.5),
    "arc_3_wide_x": Case(arc(3), 0.25, 0.5, padding=130),
    "arc_5_wide_x": Case(arc(5), 0.3, 0.5, padding=130),
}


def measure(case, pairs, seed):
    """Mean coverage in each band, and the sets' mean size over that of the exact test's."""
    rng = np.random.default_rng(seed)
    theta, names = case.labels(pairs, rng), [f"t{i}" for i in range(case.centres.shape[1])]
    space = lf.Space.from_labels(theta, names)
    procedure = lf.calibrate(case.waldo, space, theta=theta, x=case.observe(theta, rng), seed=seed)
    probes = case.labels(PROBES, rng)
    probes = probes[space.holds(probes)]
    gaps = KDTree(space.to_unit(theta)).query(space.to_unit(probes), [20])[0][:, 0]
    band = np.searchsorted(list(BANDS.values()), gaps.argsort().argsort() / len(gaps), "right")
    x = case.observe(probes, rng)
    critical = procedure.critical_value(x, probes, LEVEL)
    coverage = (case.null(probes, DRAWS, rng) <= critical).mean(0)
    spread = space.from_unit(rng.random((50 * SIZE_POINTS, len(names))))
    spread = spread[space.holds(spread)][:SIZE_POINTS]
    values = np.stack(
        [
            case.waldo(torch.tensor(np.tile(row, (len(spread), 1))), torch.tensor(spread))
            for row in x[:50]
        ]
    )
    exact = np.quantile(case.null(spread, EXACT_DRAWS, rng), LEVEL, axis=0)
    size = (values <= procedure.critical_value(x[0], spread, LEVEL)).sum() / (values <= exact).sum()
    by_band = np.bincount(band, coverage) / np.bincount(band)
    return [*by_band, size], procedure.verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--pairs", type=int, default=15_000)
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    print("| case |", " | ".join(BANDS), "| size over the exact test's | verdicts |")
    for name in options.cases:
        runs = [measure(CASES[name], options.pairs, seed) for seed in range(options.seeds)]
        figures = " | ".join(f"{each:.3f}" for each in np.mean([run[0] for run in runs], 0))
        print(f"| {name} | {figures} | {' '.join(run[1] for run in runs)} |", flush=True)


if __name__ == "__main__":
    main()
