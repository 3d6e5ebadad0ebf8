"""One of the further ranks of a DDP run, started on the run's saved config."""

import os
import sys

import yaml

from lf2i_lightning.app.failures import explain
from lf2i_lightning.app.stages import Stages
from lf2i_lightning.app.train.folder import RunFolder
from lf2i_lightning.app.train.run import run

if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as file:
        settings = yaml.safe_load(file)
    try:
        run(settings, RunFolder(settings["run_dir"], {}, overwrite=False), Stages())
    except Exception as error:
        if (line := explain(error)) is None:
            raise
        sys.exit(f"error in rank {os.environ['LOCAL_RANK']}: {line}")
