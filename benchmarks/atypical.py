"""How often a stellar run flags real spectra as `atypical`, by their catalogue temperature.

    python -m benchmarks.atypical RUN

The catalogue's hot stars have no metallicity, so the run has seen none of them.
"""

import sys
from pathlib import Path

import numpy as np
import yaml
from astropy.io import fits

import lf2i_lightning as lf
from lf2i_lightning.app.building import build

HOT = [(7500, 9000), (9000, 12_000), (12_000, 20_000)]


def flagged(procedure, x):
    """By x alone, as a joint set for each of thousands of stars would take long."""
    ((_, shape, summaries),) = procedure.observe(x).parts
    summaries = summaries[summaries.valid]
    typical = procedure.typicality[shape].holds(summaries, procedure.test_statistic, shape)
    return f"{1 - typical.mean():.2%} of {len(typical):,}"


def main(run):
    procedure = lf.load(run)
    data = yaml.safe_load((Path(run) / "config.yaml").read_bytes())["data"]
    source, stars = build(data), fits.getdata(data["path"], 1)
    held_out = np.concatenate([source.diagnostics().x, source.reserve().x])
    print("held-out stars:", flagged(procedure, held_out))
    for low, high in HOT:
        flux = stars["flux"][(low < stars["teff"]) & (stars["teff"] <= high)]
        print(f"{low:,} to {high:,} K:", flagged(procedure, {"flux": flux}))


if __name__ == "__main__":
    main(sys.argv[1])
