"""More observations than fit in memory, simulated a part at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lf2i_lightning.core.batching import large_chunks, progress
from lf2i_lightning.core.events import Events
from lf2i_lightning.core.limits import require_disk
from lf2i_lightning.core.pairs import StoredRows
from lf2i_lightning.core.scratch import MAX_IN_MEMORY, Scratch, narrowed
from lf2i_lightning.core.seeds import stream
from lf2i_lightning.simulation.failures import failed_rows
from lf2i_lightning.simulation.simulator import Simulator, simulate

VALUES_AT_ONCE = 2**23


def simulate_bulk(
    simulator: Simulator,
    theta: np.ndarray,
    seed: int,
    n: int | None,
    width: int,
    missing: Sequence[int] = (),
) -> tuple[Any, np.ndarray]:
    """`simulate`'s x, on disk if it is large, and which rows failed.

    `width` is about the number of values in one of the simulator's observations.
    """
    width *= n or 1
    if len(theta) * width <= MAX_IN_MEMORY:
        x = simulate(simulator, theta, seed, n)
        return x, failed_rows(x, missing)
    store, failed, sizes = None, [], []
    for rows in progress(
        large_chunks(len(theta), VALUES_AT_ONCE // width), "Simulating", unit=" parts"
    ):
        x = simulate(simulator, theta[rows], stream(seed, "part", rows.start), n)
        failed.append(failed_rows(x, missing))
        if isinstance(x, Events):
            sizes.append(x.sizes)
            x = x.flat()
        store = Scratch(x.shape[1:]) if store is None else store
        store.append(x)
    stored: Any = store
    x = (
        Events(stored, np.concatenate(sizes))
        if sizes
        else StoredRows(stored, np.arange(len(theta)))
    )
    return x, np.concatenate(failed)


def require_room(example: Any, counts: Sequence[float], remedy: str) -> None:
    """For `simulate_bulk` of each of `counts` observations, like the rows of `example`."""
    width = example.size / len(example)
    each = narrowed(example.flat() if isinstance(example, Events) else example).itemsize
    values = sum(count * width for count in counts if count * width > MAX_IN_MEMORY)
    require_disk(values * each, "These simulations", remedy)
