"""The adaptive search for joint sets beside a dense grid, for runs with 2 or 3 parameters.

python -m benchmarks.joint_sets RUN [--resolution 1001] [--count 3]

At the default resolution the grid places limits as finely as the search does, to 0.1% of the range.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from hydra.utils import instantiate
from omegaconf import OmegaConf
from scipy import ndimage

import lf2i_lightning as lf
from lf2i_lightning.simulator import simulate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--resolution", type=int, default=1001)
    parser.add_argument("--count", type=int, default=3)
    options = parser.parse_args()
    procedure = lf.load(options.run)
    task = instantiate(OmegaConf.load(options.run / "config.yaml").task, _convert_="all")
    space, rng = procedure.space, np.random.default_rng(0)
    x = simulate(task.simulate, space.from_unit(rng.random((options.count, len(space.names)))), 0)
    procedure.confidence_sets(x[:1], 0.9)  # the first call builds the look-up tables
    start = time.perf_counter()
    sets = procedure.confidence_sets(x, 0.9)
    searched = time.perf_counter()
    grids = [procedure.region(row, 0.9, options.resolution) for row in x]
    print(f"ratio {(time.perf_counter() - searched) / (searched - start):.0f}×")
    for i, (axes, inside) in enumerate(grids):
        pieces = ndimage.label(inside, np.ones((3,) * inside.ndim))[1]
        points = np.column_stack([a[at] for a, at in zip(axes, inside.nonzero(), strict=True)])
        slack = 1e-3 * (space.of_interest.upper - space.of_interest.lower)
        low, high = sets.intervals(i)[:, 0] - slack, sets.intervals(i)[:, 1] + slack
        found = ((points[:, None] >= low) & (points[:, None] <= high)).all(2).any(1)
        size = inside.sum() * np.prod([axis[1] - axis[0] for axis in axes])
        print(
            f"pieces {sets.pieces[i]} (grid {pieces}), size over the grid's "
            f"{sets.size[i] / size:.3f}, grid points outside our pieces {(~found).sum()}"
        )


if __name__ == "__main__":
    main()
