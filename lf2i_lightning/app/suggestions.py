"""What a user meant by a key that the composed config lacks."""

from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

import yaml

from lf2i_lightning.app.settings import flatten

# Keys that exist only once an experiment has chosen these files.
_BROUGHT_BY = {
    "data/table": "experiment=table",
    "task/function": "experiment=simulator",
    "data/muon": "experiment=muon",
}


def suggestion(key: str, configs: Path, config_name: str) -> str | None:
    known = dict(_keys(configs, config_name))
    if known.get(key):
        twin = key.replace("task.", "data.", 1)
        if known.get(twin) and twin != key:
            return f"{key} belongs to {known[key]}: add that, or for a table use {twin}."
        return f"{key} belongs to {known[key]}: add that to the command."
    close = [name for name in known if name.endswith(f".{key}")]
    close = close or get_close_matches(key, [name for name in known if name != key], 1, 0.8)
    return f"There is no key {key}: did you mean {close[0]}?" if close else None


def _keys(configs: Path, config_name: str) -> Iterator[tuple[str, str | None]]:
    """Each key, and the override that it needs. Later entries take precedence."""

    def read(name: str) -> dict[str, object]:
        return flatten(yaml.safe_load((configs / f"{name}.yaml").read_bytes()))

    if config_name == "train":
        for name, needed in [*reversed(_BROUGHT_BY.items()), ("data/simulated", None)]:
            yield from ((f"{name.partition('/')[0]}.{key}", needed) for key in read(name))
        yield from ((key, None) for key in read("estimator/flow"))
    yield from ((key, None) for key in read(config_name))
