"""Redshift sets for SDSS BOSS galaxies: coverage by redshift, and by brightness.

    python benchmarks/photoz.py 'DATA/boss_dr10_?.csv' runs/photoz [OVERRIDE ...]

The files are those of examples/data/photoZ/train in github.com/IftachSadeh/ANNZ.
"""

import sys

import numpy as np
import pandas as pd
from omegaconf import OmegaConf

import lf2i_lightning as lf
from lf2i_lightning.app import train
from lf2i_lightning.app.building import build
from lf2i_lightning.inference.calibrate import calibrate_source

LEVEL = 0.9


def by_fifth(procedure, source, quantity):
    """Coverage of unseen rows. Its error counts the noise of the calibration rows too."""
    parts = [source.reserve()] + ([] if procedure.check.repaired else [source.diagnostics()])
    pairs = lf.Pairs(*map(np.concatenate, zip(*((p.theta, p.x) for p in parts), strict=True)))
    sets = procedure.confidence_sets(pairs.x, LEVEL)
    fifths = pd.qcut(quantity(pairs), 5)
    rows = pd.DataFrame(
        {
            "covered": procedure.covered(pairs, [LEVEL])[:, 0],
            "length": sets.size,
            "span": np.nan_to_num(sets.upper - sets.lower)[:, 0],
        }
    )
    table = rows.groupby(fifths).agg(
        count=("covered", "size"),
        coverage=("covered", "mean"),
        length=("length", "median"),
        span=("span", "median"),
    )
    calibrating = pd.cut(quantity(source.calibration()), fifths.categories).value_counts().values
    error = np.sqrt(LEVEL * (1 - LEVEL) * (1 / table["count"] + 1 / calibrating))
    outside = 1 - procedure.space.holds(pairs.theta).mean()
    print(table.assign(errors_from_nominal=(table.coverage - LEVEL) / error).round(3))
    print(
        f"All: coverage {rows.covered.mean():.3f}, median length {rows.length.median():.3f}, "
        f"median upper − lower {rows.span.median():.3f}; {outside:.2%} outside the space; "
        f"{procedure.verdict}\n"
    )


def main(path, folder, *overrides):
    columns = ["data.parameters=[Z]", "data.features=[MAG*]"]
    train.main(
        ["experiment=table", f"data.path='{path}'", *columns, f"run_dir={folder}", *overrides]
    )
    procedure, data = lf.load(folder), OmegaConf.load(f"{folder}/config.yaml").data
    source = build(data)
    magnitude = source.columns.index("MAG_I")
    print("\nBy redshift")
    by_fifth(procedure, source, lambda pairs: pairs.theta[:, 0])
    print("By i magnitude")
    by_fifth(procedure, source, lambda pairs: pairs.x[:, magnitude])
    print("By i magnitude, with data.conditions=[MAG_I]")
    source = build(OmegaConf.merge(data, {"conditions": ["MAG_I"]}))
    conditional = calibrate_source(procedure.test_statistic, source)
    by_fifth(conditional, source, lambda pairs: pairs.x[:, magnitude])


if __name__ == "__main__":
    main(*sys.argv[1:])
