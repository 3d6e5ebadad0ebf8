"""The adaptive search for joint sets beside a dense grid, for runs with 2 or 3 parameters.

python -m benchmarks.joint_sets RUN [--resolution N] [--count 3]

The search places limits to 0.1% of the range, as a grid of 1,001 points along each axis would. In
three dimensions that is a billion points, so the grid has 161, and its time is also scaled up.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from hydra.utils import instantiate
from omegaconf import OmegaConf
from scipy import ndimage

import lf2i_lightning as lf

FINEST = 1001


def compare(sets, row, axes, inside):
    labels, pieces = ndimage.label(inside, np.ones((3,) * inside.ndim))
    points = np.column_stack([a[at] for a, at in zip(axes, inside.nonzero(), strict=True)])
    slack = (sets.space.upper - sets.space.lower) / (FINEST - 1)
    low, high = sets.intervals(row)[:, 0] - slack, sets.intervals(row)[:, 1] + slack
    found = ((points[:, None] >= low) & (points[:, None] <= high)).all(2).any(1)
    size = inside.astype(np.float32)
    for axis in reversed(axes):
        size = np.trapezoid(size, axis)
    return (
        f"pieces {sets.pieces[row]} (grid {pieces}, of which we miss "
        f"{pieces - len(np.unique(labels[inside][found]))}), size over the grid's "
        f"{sets.size[row] / size:.3f}, points outside our pieces {(~found).sum()} of {len(found)}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--resolution", type=int)
    parser.add_argument("--count", type=int, default=3)
    options = parser.parse_args()
    procedure = lf.load(options.run)
    dimensions = len(procedure.space.interest)
    resolution = options.resolution or {2: FINEST, 3: 161}[dimensions]
    source = instantiate(OmegaConf.load(options.run / "config.yaml").data, _convert_="all")
    x = source.reserve().x[np.arange(options.count)]
    procedure.confidence_sets(x[:1], 0.9)  # the first call builds the look-up tables
    start = time.perf_counter()
    sets = procedure.confidence_sets(x, 0.9)
    searched = time.perf_counter()
    grids = [procedure.region(row, 0.9, resolution) for row in x]
    ratio = (time.perf_counter() - searched) / (searched - start)
    scaled = ratio * (FINEST / resolution) ** dimensions
    print(f"ratio {ratio:,.0f}× at {resolution} points an axis, so {scaled:,.0f}× at {FINEST}")
    for row, grid in enumerate(grids):
        print(compare(sets, row, *grid))


if __name__ == "__main__":
    main()
