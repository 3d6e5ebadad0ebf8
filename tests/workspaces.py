"""Small HistFactory workspaces."""

import json
from pathlib import Path

import pyhf


def modifier(name, kind, data=None):
    return {"name": name, "type": kind, "data": data}


def sample(name, data, *modifiers):
    return {"name": name, "data": data, "modifiers": list(modifiers)}


def workspace(channels, observed, parameters=()):
    return {
        "channels": [{"name": name, "samples": samples} for name, samples in channels.items()],
        "observations": [{"name": name, "data": data} for name, data in observed.items()],
        "measurements": [{"name": "fit", "config": {"poi": "mu", "parameters": list(parameters)}}],
        "version": "1.0.0",
    }


def signal(*counts):
    added = sample("signal", list(counts), modifier("mu", "normfactor"))
    return [{"op": "add", "path": "/channels/0/samples/0", "value": added}]


def one_bin(observed=50):
    error = modifier("error", "normsys", {"hi": 1.1, "lo": 0.9})
    return workspace({"region": [sample("background", [50.0], error)]}, {"region": [observed]})


def every_modifier():
    """Two channels that share a staterror, with a fixed parameter and a lopsided normsys."""
    lumi, free = modifier("lumi", "lumi"), modifier("free", "normfactor")
    shape = modifier("shape", "histosys", {"hi_data": [44.0, 19.0], "lo_data": [38.0, 22.0]})
    channels = {
        "signal_region": [
            sample("top", [40.0, 20.0], lumi, free, shape, modifier("mc", "staterror", [3.0, 2.0])),
            sample(
                "fakes",
                [9.0, 4.0],
                modifier("few", "shapesys", [3.0, 0.0]),
                modifier("shape", "normsys", {"hi": 1.9, "lo": 0.2}),
                modifier("held", "normsys", {"hi": 1.2, "lo": 0.8}),
            ),
        ],
        "control": [
            sample("top", [300.0, 90.0], lumi, free, modifier("mc", "staterror", [9.0, 5.0])),
            sample("other", [5.0, 30.0], modifier("loose", "shapefactor")),
        ],
    }
    parameters = [
        {"name": "lumi", "auxdata": [1], "bounds": [[0.9, 1.1]], "inits": [1], "sigmas": [0.02]},
        {"name": "held", "inits": [0.5], "fixed": True},
    ]
    return workspace(channels, {"signal_region": [46, 29], "control": [310, 125]}, parameters)


def patch_set(background, patches):
    """`patches` are by their values, (mass, width)."""
    return {
        "metadata": {
            "description": "signals",
            "digests": {"sha256": pyhf.utils.digest(background)},
            "labels": ["mass", "width"],
            "references": {"hepdata": "ins0000000"},
        },
        "patches": [
            {
                "metadata": {"name": "m{}_w{}".format(*values), "values": list(values)},
                "patch": patch,
            }
            for values, patch in patches.items()
        ],
        "version": "1.0.0",
    }


def written(path, content):
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))
    return str(path)
