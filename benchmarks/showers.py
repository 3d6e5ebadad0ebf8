"""Label sets for the MAGIC showers: each class's coverage, under two class balances.

    python benchmarks/showers.py DATA/magic04.data runs/showers [OVERRIDE ...]

The data: Bock, R. (2004), MAGIC Gamma Telescope, UCI ML Repository, doi:10.24432/C52C8B.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import lf2i_lightning as lf
from lf2i_lightning.app import train
from lf2i_lightning.data.catalogue.splits import select

LEVEL, HELD_OUT = 0.9, 6000
NAMES = "length width size conc conc1 asym m3long m3trans alpha dist kind"


def main(path, folder, *overrides):
    showers = (
        pd.read_csv(path, names=NAMES.split()).drop_duplicates().sample(frac=1, random_state=0)
    )
    unseen, labelled = showers[:HELD_OUT], showers[HELD_OUT:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    results = []
    for share in (0.9, 0.2):
        run = Path(folder) / f"gamma_{share}"
        table = run.with_name(f"{run.name}.csv")
        labelled.iloc[select((labelled.kind == "g").to_numpy(), share, 0)].to_csv(
            table, index=False
        )
        columns = ["data.parameters=[kind]", "data.features=[*]", f"levels=[{LEVEL}]"]
        train.main(
            ["experiment=table", f"data.path={table}", *columns, f"run_dir={run}", *overrides]
        )
        procedure = lf.load(run)
        held = procedure.confidence_sets(unseen, LEVEL).labels["kind"]
        for index, kind in enumerate(procedure.space.categories["kind"]):
            own = (unseen.kind == kind).to_numpy()
            best = procedure.estimator.log_prob(
                np.full((own.sum(), 1), index), unseen[own].iloc[:, :-1]
            )
            results.append(
                {
                    "gamma share": share,
                    "class": kind,
                    "count": own.sum(),
                    "coverage": held[own, index].mean(),
                    "labels in a set": held[own].sum(1).mean(),
                    "likeliest class right": (best > np.log(0.5)).mean(),
                }
            )
    print(pd.DataFrame(results).round(3).to_string(index=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
