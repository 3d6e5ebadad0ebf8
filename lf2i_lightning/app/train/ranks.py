"""The processes of a run: those that a cluster started, or else those that we start.

Lightning would run the command line again, which in a sweep or under a launcher is not this job.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch.distributed as distributed

from lf2i_lightning.app.failures import Resuming
from lf2i_lightning.app.train.folder import RunFolder
from lf2i_lightning.app.train.trainer import build_trainer
from lf2i_lightning.core.errors import InputError, RunError
from lf2i_lightning.core.processes import end_now

_WORKER = "lf2i_lightning.app.train.rank_worker"
#: Seconds to end in after a failure. A wait for a rank that has died may never return.
_GRACE = 10


def is_first(options: dict[str, Any], folder: RunFolder) -> bool:
    """Whether this is rank 0, for a Trainer of `options` that suits the way it was launched."""
    # The command restores the environment after each job.
    tasks = _slurm_tasks() or ("LOCAL_RANK" in os.environ and int(os.getenv("WORLD_SIZE", 0)))
    trainer = build_trainer(options | {"check_val_every_n_epoch": 1}, [], [], folder)
    if tasks and tasks != (devices := trainer.num_devices * trainer.num_nodes):
        raise InputError(
            f"{tasks} processes were started where the trainer has {devices}: start one for "
            "each device, and give trainer=ddp trainer.devices=PER_NODE trainer.num_nodes=NODES."
        )
    cluster = getattr(trainer.strategy, "cluster_environment", None)
    launched = (cluster and cluster.creates_processes_externally) or "NODE_RANK" in os.environ
    if trainer.num_nodes > 1 and not launched:
        raise InputError(
            f"trainer.num_nodes={trainer.num_nodes} needs a process for each device: start the "
            f"command with srun --ntasks-per-node={trainer.num_devices}, or with torchrun."
        )
    return trainer.is_global_zero


def _slurm_tasks() -> int:
    """How many copies of the command `srun` started, or 0 if it stands alone.

    Lightning takes the tasks that a job reserved for those, so we tell it which holds.
    """
    if "SLURM_NTASKS" not in os.environ:
        return 0
    tasks = int(os.getenv("SLURM_STEP_NUM_TASKS", 1))
    if tasks == 1 or "SLURM_PTY_PORT" in os.environ or "TORCHELASTIC_RUN_ID" in os.environ:
        os.environ["SLURM_JOB_NAME"] = "interactive"
        return 0
    nodes = int(os.environ["SLURM_STEP_NUM_NODES"])
    os.environ.update(SLURM_JOB_NAME="lf2i", SLURM_NTASKS=str(tasks), SLURM_NNODES=str(nodes))
    os.environ["SLURM_NTASKS_PER_NODE"] = str(tasks // nodes)
    return tasks


def requeue(*signal: Any) -> None:
    """SLURM's warning that time is short. It then stops the job, and later starts it again."""
    if os.getenv("SLURM_PROCID", "0") == os.getenv("LOCAL_RANK", "0") == "0":
        job, task = os.getenv("SLURM_ARRAY_JOB_ID"), os.getenv("SLURM_ARRAY_TASK_ID")
        name = f"{job}_{task}" if job else os.environ["SLURM_JOB_ID"]
        subprocess.run(["scontrol", "requeue", name], check=False)


@contextmanager
def launched(trainer: Any, folder: RunFolder) -> Iterator[None]:
    """Start any further ranks on the run's saved config. All end if one does."""
    cluster, ranks = getattr(trainer.strategy, "cluster_environment", None), []
    had_group, over = _has_group(), threading.Event()
    try:
        if cluster is not None and not cluster.creates_processes_externally:
            os.environ.update(
                MASTER_ADDR=cluster.main_address,
                MASTER_PORT=str(cluster.main_port),
                WORLD_SIZE=str(trainer.world_size),
                LOCAL_RANK="0",
            )
            for rank in range(1, trainer.num_devices):
                variables = {"LOCAL_RANK": str(rank), "PYTHONPATH": os.pathsep.join(sys.path)}
                command = [sys.executable, "-m", _WORKER, str(folder.path), str(os.getpid())]
                ranks.append(subprocess.Popen(command, env=os.environ | variables))
                threading.Thread(target=_watch, args=(ranks[-1], over), daemon=True).start()
        yield
    except RuntimeError:  # as torch reports a lost connection
        for process in ranks:
            with suppress(subprocess.TimeoutExpired):
                if process.wait(1):
                    raise RunError(_death(process)) from None
        raise
    finally:
        over.set()
        for process in ranks:
            process.kill()  # each has handed over its last share, or waits for us in vain
            process.wait()
        if not had_group and _has_group():
            _leave_group(failed=sys.exception() is not None)


def _has_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def _leave_group(failed: bool) -> None:
    deadline = threading.Timer(_GRACE, _give_up, [f"The ranks lost each other. {Resuming.advice}"])
    if failed:
        deadline.start()
    try:
        distributed.destroy_process_group()
    finally:
        deadline.cancel()


def _watch(process: subprocess.Popen[bytes], over: threading.Event) -> None:
    if process.wait() and not over.wait(_GRACE):
        _give_up(_death(process))


def _death(process: subprocess.Popen[bytes]) -> str:
    return f"Another rank of this run ended with status {process.returncode}. {Resuming.advice}"


def _give_up(cause: str) -> None:
    print(f"error: {cause}", file=sys.stderr, flush=True)
    end_now(1)
