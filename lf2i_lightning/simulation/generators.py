"""The random generators that a function keeps: seeded for each call, and then put back."""

import random
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.random import BitGenerator, Generator, RandomState, SeedSequence

GENERATORS = (Generator, BitGenerator, SeedSequence, RandomState, random.Random, torch.Generator)


def reseed(generator: Any, seed: int) -> None:
    match generator:
        case Generator():
            reseed(generator.bit_generator, seed)
        case BitGenerator():
            generator.state = type(generator)(seed).state
            if isinstance(generator.seed_seq, SeedSequence):  # `spawn` draws on it
                reseed(generator.seed_seq, seed)
        case SeedSequence():
            # Its fields are read-only.
            SeedSequence.__init__(generator, [seed, 1], pool_size=generator.pool_size)
        case torch.Generator():
            generator.manual_seed(seed)
        case _:
            generator.seed(seed)


def restorers(generator: Any) -> list[Callable[[], Any]]:
    """The calls that put `generator` back as it is now."""
    match generator:
        case Generator():
            return restorers(generator.bit_generator)
        case BitGenerator():
            own = partial(setattr, generator, "state", generator.state)
            return [own, *restorers(generator.seed_seq)]
        case SeedSequence():
            return [partial(SeedSequence.__init__, generator, **generator.state)]
        case random.Random():
            return [partial(generator.setstate, generator.getstate())]
        case RandomState():
            return [partial(generator.set_state, generator.get_state(legacy=False))]
        case torch.Generator():
            return [partial(generator.set_state, generator.get_state())]
    return []


def seed_all(kept: list[Any], seed: int) -> None:
    """The global generators and the `kept` ones, each with a stream of its own."""
    random.seed(seed)
    np.random.seed([seed, 0])  # a list, or torch's generator would give the same bits
    torch.default_generator.manual_seed(seed)
    if _has_cuda():  # which the function may be about to start
        torch.cuda.manual_seed_all(seed)
    # Left alone, each worker's copy of these would repeat the others' noise.
    for number, generator in enumerate(kept, 1):
        reseed(generator, int(SeedSequence([seed, number]).generate_state(1)[0]))


@cache
def _has_cuda() -> bool:
    return torch.cuda.device_count() > 0
