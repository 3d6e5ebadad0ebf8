import subprocess
import sys
import time

import psutil

SCRIPT = """
import os, subprocess, sys
import numpy as np
import lf2i_lightning as lf

def stuck(theta, rng, parent=os.getpid()):
    if os.getpid() != parent:
        subprocess.run([sys.executable, "-c", "import time; print(flush=True); time.sleep(600)"])
    return rng.normal(theta)

lf.Simulator(stuck, workers=2, cache="cache")(np.zeros((200, 1)), 0)
"""


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_workers_and_their_programs_end_when_the_run_is_killed(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, stdout=subprocess.PIPE
    ) as run:
        assert run.stdout.readline() == run.stdout.readline() != b""  # both are in a call
        left = psutil.Process(run.pid).children(recursive=True)
        run.kill()
    assert len(left) >= 4
    for _ in range(600):
        if not (left := [process for process in left if is_alive(process)]):
            break
        time.sleep(0.1)
    for process in left:
        process.kill()
    assert not left
