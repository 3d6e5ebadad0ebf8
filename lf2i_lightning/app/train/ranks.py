"""The other processes of a DDP run on one machine, where no cluster has started them.

Lightning would run the command line again, which in a sweep or under a launcher is not this job.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch.distributed as distributed

from lf2i_lightning.app.train.folder import RunFolder

_WORKER = "lf2i_lightning.app.train.rank_worker"


@contextmanager
def launched(trainer: Any, folder: RunFolder) -> Iterator[None]:
    """Start the ranks on the run's saved config, and leave none of them behind."""
    cluster, ranks = getattr(trainer.strategy, "cluster_environment", None), []
    had_group = distributed.is_available() and distributed.is_initialized()
    try:
        if cluster is not None and not cluster.creates_processes_externally:
            # The command restores the environment after each job.
            os.environ.update(
                MASTER_ADDR=cluster.main_address,
                MASTER_PORT=str(cluster.main_port),
                WORLD_SIZE=str(trainer.world_size),
                LOCAL_RANK="0",
            )
            for rank in range(1, trainer.num_devices):
                variables = {"LOCAL_RANK": str(rank), "PYTHONPATH": os.pathsep.join(sys.path)}
                command = [sys.executable, "-m", _WORKER, str(folder.config)]
                ranks.append(subprocess.Popen(command, env=os.environ | variables))
        yield
    finally:
        for process in ranks:
            process.kill()  # each has handed over its last share, or waits for us in vain
            process.wait()
        if not had_group and distributed.is_available() and distributed.is_initialized():
            distributed.destroy_process_group()
