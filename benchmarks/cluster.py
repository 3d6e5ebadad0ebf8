"""Rows a second on 1 and on 16 Dask workers, for a simulator that sleeps 10 ms a row.

    python -m benchmarks.cluster [ROWS ...]

The scheduler and the workers are processes of this machine. Every timed call is made by a new
`Simulator` at its default settings, so it includes sending and trying the function.
"""

import asyncio
import logging
import multiprocessing
import sys
import time
from tempfile import TemporaryDirectory

import dask
import numpy as np
from distributed import Client, Scheduler, Worker

import lf2i_lightning.simulation.simulator as simulation

SECONDS_A_ROW, WORKERS, ROWS_ALONE = 0.01, 16, 600
# Or 17 idle workers take most of a core to watch themselves.
UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.worker.memory.monitor-interval": "10s",
}


def sleepy(theta, rng):
    time.sleep(SECONDS_A_ROW * len(theta))
    return rng.normal(theta)


def serve(kind, file, **options):
    async def until_ended():
        local = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
        async with kind(scheduler_file=file, **local, **options) as server:
            await server.finished()

    logging.disable(logging.INFO)
    asyncio.run(until_ended())


def rate(file, workers, rows, batched):
    with Client(scheduler_file=file, set_as_default=False) as client:
        client.wait_for_workers(workers)
        start = time.perf_counter()
        simulation.Simulator(sleepy, batched, scheduler=client)(np.zeros((rows, 1)), 0)
        return rows / (time.perf_counter() - start)


def main(counts):
    dask.config.set(UNWATCHED)
    fork = multiprocessing.get_context("fork")  # so that torch is imported once

    def start(kind, file, **options):
        process = fork.Process(target=serve, args=(kind, file), kwargs=options, daemon=True)
        process.start()
        return process

    with TemporaryDirectory() as folder:
        files = {workers: f"{folder}/{workers}.json" for workers in (1, WORKERS)}
        servers = [start(Scheduler, file, port=0) for file in files.values()]
        for workers, file in files.items():
            servers += [
                start(Worker, file, nthreads=1, local_directory=folder) for _ in range(workers)
            ]
        for batched in (True, False):
            alone = rate(files[1], 1, ROWS_ALONE, batched)
            print(f"batched={batched}: one worker, {alone:.1f} rows a second")
            for rows in counts:
                many = rate(files[WORKERS], WORKERS, rows, batched)
                print(
                    f"  {rows:,} rows on {WORKERS}: {many:.0f} a second, {many / alone:.1f} times"
                )
        for server in servers:
            server.kill()


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or [3200, 20_000])
