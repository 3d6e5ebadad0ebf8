"""One of the further ranks of a DDP run, given the run's folder and the first rank's process id."""

import json
import os
import sys
from pathlib import Path

import yaml

from lf2i_lightning.core.processes import end_with

if __name__ == "__main__":
    end_with(int(sys.argv[2]))  # before the slow imports

    from lf2i_lightning.app.failures import explain
    from lf2i_lightning.app.stages import Stages
    from lf2i_lightning.app.train.folder import RunFolder
    from lf2i_lightning.app.train.run import run

    path = Path(sys.argv[1])
    identity = json.loads((path / "provenance.json").read_bytes())["config"]
    folder = RunFolder(path, identity, overwrite=False)
    try:
        run(yaml.safe_load(folder.config.read_bytes()), folder, Stages())
    except Exception as error:
        if (line := explain(error)) is None:
            raise
        sys.exit(f"error in rank {os.environ['LOCAL_RANK']}: {line}")
