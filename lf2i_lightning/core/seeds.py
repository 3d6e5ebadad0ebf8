"""Independent random streams from one seed."""

import random
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

#: Held by a thread while the global generators must be its own.
GLOBAL_GENERATORS = threading.RLock()


def stream(seed: int, *names: str | int) -> int:
    """The seed of the stream called `names`, unrelated to every other stream of `seed`."""
    words = [zlib.crc32(str(word).encode()) for word in (seed, *names)]
    return int(np.random.SeedSequence(words).generate_state(1)[0])


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch, and restore them afterwards."""
    with GLOBAL_GENERATORS:
        # CUDA has none until it is in use.
        kept = [
            (g, g.get_state()) for g in (torch.default_generator, *torch.cuda.default_generators)
        ]
        states = random.getstate(), np.random.get_state()
        random.seed(seed)
        np.random.seed(seed)
        for generator, _ in kept:
            generator.manual_seed(seed)
    try:
        yield
    finally:
        with GLOBAL_GENERATORS:
            random.setstate(states[0])
            np.random.set_state(states[1])
            for generator, state in kept:
                generator.set_state(state)
