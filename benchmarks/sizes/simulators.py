"""The problems by name, as `task.function` needs them."""

import importlib


def problems(suite):
    return {each.name: each for each in importlib.import_module(f"{__package__}.{suite}").PROBLEMS}


def simulate(theta, rng, suite, name):
    return problems(suite)[name].simulate(theta, rng)
