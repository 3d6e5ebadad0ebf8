"""Random HistFactory workspaces with a signal patch: 1 to 10 bins and 60 to 200 parameters."""

import json
from pathlib import Path

import numpy as np


def generate(seed, bins=None, parameters=None):
    """A background-only workspace and a patch, with observed counts drawn from the background.

    Signal bins expect 3 to 300 events. There are normalisations and shapes, some lopsided,
    Monte Carlo errors of both kinds, a luminosity, and from four bins up a control region.
    """
    rng = np.random.default_rng(seed)
    bins = bins or int(rng.integers(1, 11))
    parameters = parameters or int(rng.integers(60, 201))
    sizes = {"signal_region": bins - bins // 4, "control_region": bins // 4}
    sizes = {name: size for name, size in sizes.items() if size}
    systematics = parameters - 2 - 2 * bins - (len(sizes) > 1)
    fewest = np.exp(rng.uniform(np.log(3), np.log(60)))
    channels, observations = [], []
    for name, size in sizes.items():
        total = fewest * np.geomspace(5 if size > 1 else 1, 1, size) * (1 + 9 * ("control" in name))
        shares = rng.dirichlet([6, 3, 2, 1], size).T
        samples = [
            _sample(rng, f"background_{number}", share * total, systematics, name)
            for number, share in enumerate(shares)
        ]
        if len(sizes) > 1:
            samples[0]["modifiers"].append(_modifier("normalisation", "normfactor"))
        errors = 0.3 * np.array(samples[-1]["data"])
        samples[-1]["modifiers"].append(_modifier(f"shape_{name}", "shapesys", errors.tolist()))
        channels.append({"name": name, "samples": samples})
        observations.append({"name": name, "data": rng.poisson(total).astype(float).tolist()})
    lumi = {"auxdata": [1.0], "bounds": [[0.9, 1.1]], "inits": [1.0], "sigmas": [0.02]}
    config = {"poi": "mu", "parameters": [{"name": "lumi", **lumi}]}
    workspace = {
        "channels": channels,
        "observations": observations,
        "measurements": [{"name": "search", "config": config}],
        "version": "1.0.0",
    }
    shape = np.geomspace(0.3, 1, sizes["signal_region"]) * np.sqrt(fewest) * rng.uniform(0.5, 3)
    signal = _sample(rng, "signal", shape, min(systematics, 10), None)
    signal["modifiers"].append(_modifier("mu", "normfactor"))
    return workspace, [{"op": "add", "path": "/channels/0/samples/0", "value": signal}]


def write(folder, seed, **sizes):
    """The paths of a workspace and its patch."""
    paths = Path(folder) / f"workspace_{seed}.json", Path(folder) / f"signal_{seed}.json"
    for path, content in zip(paths, generate(seed, **sizes), strict=True):
        path.write_text(json.dumps(content))
    return paths


def _sample(rng, name, counts, systematics, channel):
    modifiers = [_modifier("lumi", "lumi")]
    if channel:
        errors = counts * rng.uniform(0.03, 0.15, len(counts))
        modifiers.append(_modifier(f"staterror_{channel}", "staterror", errors.tolist()))
    for number in range(systematics):
        if name != "background_0" and rng.uniform() < 0.4:
            continue
        size = 0.2 / (1 + number) ** 0.8 * rng.standard_normal()
        up, down = size * rng.uniform(0.5, 1.5), -size * rng.uniform(-0.3, 1.5)
        if number % 2:
            tilt = 1 + rng.standard_normal(len(counts))
            high, low = (counts * np.exp(tilt * each) for each in (up, down))
            data = {"hi_data": high.tolist(), "lo_data": low.tolist()}
            modifiers.append(_modifier(f"alpha_{number}", "histosys", data))
        else:
            data = {"hi": float(np.exp(up)), "lo": float(np.exp(down))}
            modifiers.append(_modifier(f"alpha_{number}", "normsys", data))
    return {"name": name, "data": counts.tolist(), "modifiers": modifiers}


def _modifier(name, kind, data=None):
    return {"name": name, "type": kind, "data": data}
