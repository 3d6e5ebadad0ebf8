"""Coverage and widths of 90% sets in a finished sweep of the stars (docs/experiments.md#stars).

python benchmarks/stars.py runs/stars
"""

import json
import sys
from pathlib import Path

import pandas as pd
from omegaconf import OmegaConf


def main(folder):
    coverage, widths = {}, {}
    for path in sorted(Path(folder).glob("*/metrics.json")):
        selection = OmegaConf.load(path.with_name("config.yaml")).data.selection
        metrics = json.loads(path.read_bytes())
        for method, details in metrics["methods"].items():
            figures = details["levels"]["0.9"]
            groups = {name: group["coverage"] for name, group in figures["groups"].items()}
            coverage[selection, method] = {"all": figures["coverage"], **groups}
        widths[selection] = metrics["levels"]["0.9"]["median_widths"]
        counts = {name: group["count"] for name, group in metrics["groups"].items()}
        print(selection, metrics["verdict"], counts, metrics["diagnostic_pairs"])
    print(pd.DataFrame(coverage).T.round(3).to_string())
    print("Median widths", pd.DataFrame(widths).T.round(2), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
